"""The schema file, in which the sites fix columns, categories and classes beforehand."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ppdm_mpi.data.cells import clean, fold, listing, quote
from ppdm_mpi.data.codes import mixes_words_and_fractions, share_a_value, spelling
from ppdm_mpi.data.limits import MAX_CATEGORIES, MAX_MAGNITUDE
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import InputError

VERSION = 1

_KEYS = ("version", "label", "classes", "columns", "missing", "format", "note")
_COLUMN_KEYS = ("type", "min", "max", "missing")


class Bounds(NamedTuple):
    """The least and the greatest value that a number can sensibly have."""

    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Declared:
    """What a schema file says. Whatever it leaves out is found from the data."""

    label: str | None = None
    classes: Vocabulary | None = None
    #: The features, each "number", "category", its categories, or None if the data is to show its kind.
    #: Empty if the file lists none. A label that is a number may stand here too.
    columns: Mapping[str, str | Vocabulary | None] = field(default_factory=dict)
    #: For the numbers that have a "min" or a "max".
    bounds: Mapping[str, Bounds] = field(default_factory=dict)
    #: By column, the codes for a missing value.
    missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def bounds_of(self, names: Iterable[str]) -> dict[str, Bounds]:
        """The bounds of those of the files' columns that have any, whatever case the schema file uses."""
        folded = {fold(name): bounds for name, bounds in self.bounds.items()}
        found = {n: self.bounds.get(n) if n in self.columns else folded.get(fold(n)) for n in names}
        return {name: bounds for name, bounds in found.items() if bounds}


def read_declared(source: str | os.PathLike[str] | Mapping[str, Any] | None) -> Declared:
    """Read and check a schema file, or a dictionary with the same contents, if there is one."""
    if source is None:
        return Declared()
    path = None if isinstance(source, Mapping) else source
    try:
        text = json.dumps(source, default=_plain) if path is None else Path(path).read_bytes()
        return _parse(json.loads(text, object_pairs_hook=_without_repeats))
    except OSError as error:
        raise InputError(f"cannot read the schema file: {error.strerror}", file=path) from None
    except json.JSONDecodeError as error:
        raise InputError(f"the schema file is not JSON: {error.msg}", file=path, line=error.lineno) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"the schema file is not valid: {error}", file=path) from None


def _plain(value: Any) -> Any:
    """A NumPy value, or a mapping that is no dict, as JSON can hold it."""
    return value.tolist() if hasattr(value, "tolist") else dict(value)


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
    if value.get("version", VERSION) != VERSION:
        raise ValueError(f"only version {VERSION} can be read")
    label, columns = value.get("label"), value.get("columns", {})
    if not isinstance(label, str | int | None):
        raise ValueError('"label" must be a column\'s name or position')
    if not isinstance(columns, dict):
        raise ValueError('"columns" must map each name to "number", "category" or its categories')
    if not isinstance(codes := value.get("missing", {}), dict):
        raise ValueError('"missing" must map the name of a column to its codes for a missing value')
    missing = {name: _codes(given, name) for name, given in codes.items()}
    kinds, bounds = {}, {}
    for name, entry in columns.items():
        details = _details(entry, name)
        kinds[name] = _kind(details, name)
        if details.keys() & {"min", "max"}:
            bounds[name] = _bounds(details, name)
        if "missing" in details:
            missing[name] = (*missing.get(name, ()), *_codes(details["missing"], name))
    classes = _vocabulary(value["classes"], '"classes"') if "classes" in value else None
    return Declared(None if label is None else str(label), classes, kinds, bounds, missing)


def _details(entry: Any, name: str) -> dict[str, Any]:
    """A column's entry in its long form. An object of lists alone maps categories to their spellings."""
    if not isinstance(entry, dict):
        return {"type": entry}
    if all(isinstance(item, list) for item in entry.values()) and not entry.keys() <= {"type", "missing"}:
        return {"type": entry}
    if unknown := [key for key in entry if key not in _COLUMN_KEYS]:
        raise ValueError(
            f"column {quote(name)} has the key {listing(unknown)}; it takes {listing(_COLUMN_KEYS)}, or "
            "maps each category to a list of its other spellings"
        )
    return entry


def _kind(details: Mapping[str, Any], name: str) -> str | Vocabulary | None:
    if details.keys() & {"min", "max"}:
        if details.get("type", "number") != "number":
            raise ValueError(f'column {quote(name)} has a "min" or a "max", so it must be a number')
        return "number"
    if "type" not in details or details["type"] in ("number", "category"):
        return details.get("type")
    return _vocabulary(details["type"], f'column {quote(name)}, unless it is "number" or "category",')


def _bounds(details: Mapping[str, Any], name: str) -> Bounds:
    given = {
        end: details[key] for end, key in (("low", "min"), ("high", "max")) if details.get(key) is not None
    }
    if not all(type(value) in (int, float) and abs(value) <= MAX_MAGNITUDE for value in given.values()):
        raise ValueError(f'the "min" and "max" of column {quote(name)} must be finite numbers')
    bounds = Bounds(**{end: float(value) for end, value in given.items()})
    if not bounds.low < bounds.high:
        raise ValueError(f'the "min" of column {quote(name)} must be below its "max"')
    return bounds


def _codes(given: Any, name: str) -> tuple[str, ...]:
    codes = given if isinstance(given, list) else [given]
    if not all(isinstance(code, str | int | float) for code in codes):
        raise ValueError(f'the "missing" codes of column {quote(name)} may be only text and numbers')
    return tuple(map(spelling, codes))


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
    aliases = {word: levels[code] for word, code in owner.items() if word != levels[code]}
    return Vocabulary(levels, aliases, share_a_value(levels) or mixes_words_and_fractions(levels))
