"""The jobs behind the commands, which api.pyi lists.

Each is imported on first use, so that a command loads only what it runs.
"""

import sys
from typing import Any

import lazy_loader

_find, __dir__, __all__ = lazy_loader.attach_stub("ppdm_mpi", __file__)


def __getattr__(name: str) -> Any:
    found = _find(name)
    # The loader keeps what it finds on the package, where the job `report` would hide the subpackage.
    package = vars(sys.modules["ppdm_mpi"])
    package.pop(name, None)
    if hidden := sys.modules.get(f"ppdm_mpi.{name}"):
        package[name] = hidden
    return found
