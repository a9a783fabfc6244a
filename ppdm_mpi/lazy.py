"""Names that are imported on first use, and that editors and type checkers can still see."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable
from typing import Any


def exports(module: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A module's `__getattr__`, `__dir__` and `__all__`, from the imports in the stub beside its `file`."""
    with open(f"{file}i", encoding="utf-8") as stub:
        imports = [line for line in ast.parse(stub.read()).body if isinstance(line, ast.ImportFrom)]
    homes = {alias.name: str(line.module) for line in imports for alias in line.names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    return find, lambda: list(homes), list(homes)
