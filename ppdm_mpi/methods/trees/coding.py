"""From encoded rows to the trees' columns, in which each value is one byte."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppdm_mpi.methods.trees.loops import TOP, Codes
from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray
from ppdm_mpi.numerics.threads import map_tiles

_TILE_ROWS = 1 << 12


class Column(NamedTuple):
    """A number in the bins between some edges, or a category with its levels in some order."""

    #: The encoded feature; for a category, the first of its indicators.
    feature: int
    #: A category's indicators, and 0 for a number.
    levels: int
    edges: Floats
    #: The code of each bin or level, and last that of a gap.
    codes: Codes

    def slots(self, X: Floats) -> Ints:
        """Each row's bin or level. A gap comes after them all."""
        if self.levels:
            marked = X[:, self.feature : self.feature + self.levels] == 1
            return np.where(marked.any(axis=1), marked.argmax(axis=1), self.levels)
        values = X[:, self.feature]
        return np.where(np.isnan(values), len(self.edges) + 1, self.edges.searchsorted(values, "right"))


@dataclass(frozen=True)
class Coding:
    columns: tuple[Column, ...]
    features: int

    def codes(self, X: Floats) -> Codes:
        codes = np.empty((len(X), len(self.columns)), np.uint8)

        def fill(start: int, stop: int) -> None:
            for j, column in enumerate(self.columns):
                codes[start:stop, j] = column.codes[column.slots(X[start:stop])]

        list(map_tiles(fill, len(X), _TILE_ROWS))
        return codes

    @cached_property
    def ranges(self) -> Ints:
        """(columns, 2): the lowest code and the highest."""
        return np.array([(column.codes.min(), column.codes.max()) for column in self.columns], np.int64)

    def stored(self) -> dict[str, NDArray[Any]]:
        return {
            "columns": np.array([(each.feature, each.levels, len(each.edges)) for each in self.columns]),
            "edges": np.concatenate([each.edges for each in self.columns]),
            "codes": np.concatenate([each.codes for each in self.columns]),
        }

    @classmethod
    def restored(cls, array: ReadArray, features: int) -> Coding:
        firsts, levels, counts = whole_numbers(array("columns", (None, 3)), [features, features + 1, TOP]).T
        slots = np.where(levels > 0, levels + 1, counts + 2)
        edges = np.split(array("edges", (int(counts.sum()),)).astype(np.float64), counts.cumsum()[:-1])
        codes = whole_numbers(array("codes", (int(slots.sum()),)), TOP + 1).astype(np.uint8)
        if (firsts + levels).max() > features or any((np.diff(each) < 0).any() for each in edges):
            raise ValueError("its trees' columns do not fit its features")
        columns = map(Column, firsts.tolist(), levels.tolist(), edges, np.split(codes, slots.cumsum()[:-1]))
        return cls(tuple(columns), features)


def whole_numbers(array: NDArray[Any], below: ArrayLike) -> Ints:
    """A stored array of indices, which must be whole, not negative, and below these bounds."""
    if array.dtype.kind not in "iu" or (array < 0).any() or (array >= np.asarray(below)).any():
        raise ValueError("its trees hold an index that is out of range")
    return array.astype(np.int64)
