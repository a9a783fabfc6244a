"""Labels in the caller's own type. The protocols know a class only by its name, which is text."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from ppdm_mpi.data.cells import clean, listing
from ppdm_mpi.data.codes import spelling
from ppdm_mpi.data.header import TARGET
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.spelling import unite
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.errors import InputError

_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_FLOATS = ("float16", "float32", "float64")
_TYPES = ("bool", *_INTEGERS, *_FLOATS, "str", "object")


@dataclass(frozen=True)
class Labels:
    """One process's labels."""

    column: str
    cells: TextCells
    #: One of _TYPES, where "object" stands for Python's own strings.
    type: str
    #: By class name, the labels that it does not spell, such as "7.0" for the class 7.
    irregular: dict[str, str | int]

    @classmethod
    def of(cls, y: Any) -> Labels:
        values, codes = _distinct(y)
        kind = "str" if values.dtype.kind == "U" else values.dtype.name
        if kind not in _TYPES:
            raise InputError(f"Unknown label type: {kind}. y must hold strings, whole numbers or booleans")
        by_name: dict[str, Any] = {}
        spelled = list(map(spelling, values.tolist()))
        if "" in spelled:
            raise InputError("y holds an empty label; leave out the rows that have none")
        classes, _ = unite([dict.fromkeys(spelled)], "the labels", one_source=True)
        for value, word in zip(values.tolist(), spelled, strict=True):
            name = classes.levels[classes.code(word)]
            if by_name.setdefault(name, value) != value:
                twins = listing(map(str, (by_name[name], value)))
                raise InputError(
                    f"the labels {twins} would be one class in a file; make them equal or rename one"
                )
        irregular = {name: value for name, value in by_name.items() if not _spells(name, value, kind)}
        column = clean(y.name) if isinstance(getattr(y, "name", None), str) else ""
        return cls(column or TARGET, TextCells(codes.astype(np.int32), list(by_name)), kind, irregular)

    def appended_to(self, table: Table) -> Table:
        """A copy of the table, with these labels as its last column."""
        if len(self.cells.codes) != len(table):
            raise InputError(f"X has {len(table):,} rows, but y has {len(self.cells.codes):,} labels")
        numbers = np.hstack([table.numbers, np.full((len(table), 1), np.nan)])
        words = {**table.words, len(table.header.names): self.cells}
        return replace(table, header=table.header.with_target(self.column), numbers=numbers, words=words)


def _distinct(y: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The different labels, and each row's place among them."""
    if y is None:
        raise InputError("a classifier requires y to be passed, but the target y is None")
    labels = column_or_1d(y if np.ma.isMaskedArray(y) else np.asarray(y), warn=True)
    if labels.dtype.kind == "O" and not all(isinstance(label, str) for label in labels):
        if not all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
            raise InputError("Unknown label type: y must hold all strings or all numbers, with none missing")
        labels = np.array(labels.tolist())
    if np.ma.is_masked(y) or (labels.dtype.kind == "f" and not np.isfinite(labels).all()):
        raise InputError("Input y contains NaN or infinity; leave out the rows that have no label")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise InputError("Unknown label type: continuous. y holds fractions, but must hold classes")
    return np.unique(labels, return_inverse=True)


def typed_classes(schema: Schema) -> NDArray[Any]:
    """The classes as labels. Those from a file are integers, floats or booleans if they all look so."""
    for kind in [schema.label_type] if schema.label_type in _TYPES else ["int64", "float64", "bool"]:
        with suppress(ValueError, OverflowError):
            values = [schema.label_values.get(name) or _value(name, str(kind)) for name in schema.classes]
            classes = np.array(list(map(str, values)) if kind == "object" else values, dtype=kind)
            if len(set(classes.tolist())) == len(classes):
                return classes
    return np.array(schema.classes, dtype=object)


def _value(name: str, kind: str) -> Any:
    """The label of this type that a class's name spells. Raises ValueError if there is none."""
    if kind == "bool":
        return bool(("False", "True").index(name))
    if kind in _INTEGERS or kind in _FLOATS:
        number = int(name) if kind in _INTEGERS else float(name)
        if spelling(number) not in (name, name.removesuffix(".0")) or number != number:
            raise ValueError(name)
        return number
    return name


def _spells(name: str, value: Any, kind: str) -> bool:
    with suppress(ValueError):
        return bool(_value(name, kind) == value)
    return False
