"""The columns that a formula gives, as data that a model file can hold.

An expression is a number, ["feature", j] for an encoded feature, ["site", s] for a site's indicator, or
[operation, *expressions]. Knots and centres stand in it as numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.limits import MAX_MAGNITUDE
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats

OPERATIONS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "max": np.maximum,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
}
DEEPEST = 100

#: Makes the error for a cause in a row.
Blame = Callable[[str, int], InputError]


class Column(NamedTuple):
    name: str
    #: The formula's term, which may have several columns.
    term: str
    expression: Any


@dataclass(frozen=True)
class Design:
    columns: tuple[Column, ...]
    #: Each site's share of the training rows, which stands in for its indicator in a new row.
    site_shares: tuple[float, ...] = ()

    def values(self, X: Floats, site: int | None = None, blame: Blame | None = None) -> Floats:
        """(n, columns), for encoded rows without gaps."""
        sites = np.array(self.site_shares) if site is None else np.arange(len(self.site_shares)) == site
        found = np.empty((len(X), len(self.columns)))
        for j, column in enumerate(self.columns):
            found[:, j] = defined(column.term, evaluate(column.expression, X, sites), blame)
        return found

    def to_json(self) -> dict[str, Any]:
        return {"columns": [each._asdict() for each in self.columns], "site_shares": list(self.site_shares)}

    @classmethod
    def from_json(cls, value: Any, features: int) -> Design:
        """Raises KeyError, IndexError, TypeError or ValueError for what `to_json` cannot have written."""
        shares = tuple(map(float, value["site_shares"]))
        columns = tuple(Column(str(c["name"]), str(c["term"]), c["expression"]) for c in value["columns"])
        if not all(is_sound(c.expression, {"feature": features, "site": len(shares)}) for c in columns):
            raise ValueError("a term of its formula is not one that ppdm knows")
        return cls(columns, shares)


@np.errstate(all="ignore")
def evaluate(expression: Any, X: Floats, sites: np.ndarray) -> Floats:
    """Its value in each row, which may be NaN or infinite. `sites` holds each site's indicator."""
    if isinstance(expression, float):
        return np.full(len(X), expression)
    name, *parts = expression
    if name == "feature":
        return X[:, parts[0]]
    if name == "site":
        return np.full(len(X), sites[parts[0]], np.float64)
    return np.asarray(OPERATIONS[name](*(evaluate(part, X, sites) for part in parts)), np.float64)


def defined(term: str, values: Floats, blame: Blame | None = None) -> Floats:
    if (wrong := np.flatnonzero(~(np.abs(values) <= MAX_MAGNITUDE))).size:
        cause = f"the term {quote(term)} has no finite value in a row, as with the logarithm of 0 or less"
        raise blame(cause, int(wrong[0])) if blame else InputError(cause)
    return values


def features_of(expression: Any) -> set[int]:
    if isinstance(expression, float) or expression[0] == "site":
        return set()
    return {expression[1]} if expression[0] == "feature" else set().union(*map(features_of, expression[1:]))


def is_sound(expression: Any, sizes: dict[str, int], depth: int = 0) -> bool:
    """`sizes` has the numbers of features and of sites."""
    if isinstance(expression, float):
        return math.isfinite(expression)
    name, *parts = expression
    if name in sizes:
        return len(parts) == 1 and type(parts[0]) is int and 0 <= parts[0] < sizes[name]
    fits = name in OPERATIONS and len(parts) == OPERATIONS[name].nin and depth < DEEPEST
    return fits and all(is_sound(part, sizes, depth + 1) for part in parts)
