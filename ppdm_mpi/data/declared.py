"""The schema file, in which the sites fix columns, categories and classes beforehand."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppdm_mpi.data.cells import clean, listing, quote, spelling
from ppdm_mpi.data.limits import MAX_CATEGORIES
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import InputError

_VERSION = 1
_KEYS = ("version", "label", "classes", "columns")


@dataclass(frozen=True)
class Declared:
    """What a schema file says. Whatever it leaves out is found from the data."""

    label: str | None = None
    classes: Vocabulary | None = None
    #: The features, each "number", "category" or its categories. Empty if the file lists none.
    columns: Mapping[str, str | Vocabulary] = field(default_factory=dict)


def read_declared(path: str | os.PathLike[str] | None) -> Declared:
    """Read and check a schema file, if there is one."""
    if path is None:
        return Declared()
    try:
        return _parse(json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats))
    except OSError as error:
        raise InputError(f"cannot read the schema file: {error.strerror}", file=path) from None
    except json.JSONDecodeError as error:
        raise InputError(f"the schema file is not JSON: {error.msg}", file=path, line=error.lineno) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the schema file is not valid: {error}", file=path) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if clean(key) in result:
            raise ValueError(f"{quote(key)} is given twice")
        result[clean(key)] = value
    return result


def _parse(value: Any) -> Declared:
    if not isinstance(value, dict):
        raise ValueError(f"it must be an object with any of the keys {listing(_KEYS)}")
    if unknown := [key for key in value if key not in _KEYS]:
        raise ValueError(f"it has the key {listing(unknown)}, but only {listing(_KEYS)} are known")
    if value.get("version", _VERSION) != _VERSION:
        raise ValueError(f"only version {_VERSION} can be read")
    label, columns = value.get("label"), value.get("columns", {})
    if not isinstance(label, str | int | None):
        raise ValueError('"label" must be a column\'s name or position')
    if not isinstance(columns, dict):
        raise ValueError('"columns" must map each name to "number", "category" or its categories')
    return Declared(
        None if label is None else str(label),
        _vocabulary(value["classes"], '"classes"') if "classes" in value else None,
        {
            name: kind
            if kind in ("number", "category")
            else _vocabulary(kind, f'column {quote(name)}, unless it is "number" or "category",')
            for name, kind in columns.items()
        },
    )


def _vocabulary(value: Any, what: str) -> Vocabulary:
    entries = [(level, []) for level in value] if isinstance(value, list) else value
    if isinstance(value, dict):
        entries = list(value.items())
    if not isinstance(value, list | dict) or not all(isinstance(others, list) for _, others in entries):
        raise ValueError(
            f"{what} must be a list of values, or map each value to a list of its other spellings"
        )
    if not 0 < len(entries) <= MAX_CATEGORIES:
        raise ValueError(f"{what} must have between 1 and {MAX_CATEGORIES:,} values")
    owner: dict[str, int] = {}
    for code, (level, others) in enumerate(entries):
        for word in (level, *others):
            if not isinstance(word, str | int | float):
                raise ValueError(f"{what} may hold only text and numbers")
            if owner.setdefault(spelling(word), code) != code:
                raise ValueError(f"{what} gives {quote(spelling(word))} twice")
    levels = tuple(spelling(level) for level, _ in entries)
    return Vocabulary(levels, {word: levels[code] for word, code in owner.items() if word != levels[code]})
