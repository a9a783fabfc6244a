"""The inner loops of the trees: compiled in _loops.c, or else in NumPy. Both give the same bits.

A row is its `codes`, one byte for each column. It goes right at a node if its code is above the node's cut.
"""

from __future__ import annotations

import importlib
import os
import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, Ints

try:
    compiled: Any = importlib.import_module("ppdm_mpi.methods.trees._loops")
except ImportError:
    compiled = None

Codes = NDArray[np.uint8]
Int32s = NDArray[np.int32]

#: The cuts of a column that a node tries. _loops.c has the same number.
TRIES = 3
#: No code is above this cut.
TOP = 255


class NumPyLoops:
    """`rows` and `places` list rows, each with the place of a node that it is in. A row may come often."""

    @staticmethod
    def cell_sums(
        codes: Codes, terms: Int32s, rows: Int32s, places: Int32s, columns: Int32s, cuts: Codes, cells: Ints
    ) -> None:
        """Add each row's terms to `cells` (nodes, columns, TRIES + 1, terms), between its node's `cuts`."""
        own, (nodes, tried, parts, _) = terms[rows].T.astype(np.float64), cells.shape
        for j in range(tried):
            code = codes[rows, columns[places, j]]
            cell = places * parts + sum(code > cuts[places, j, each] for each in range(TRIES))
            for k, term in enumerate(own):
                cells[:, j, :, k] += (
                    np.bincount(cell, term, nodes * parts).astype(np.int64).reshape(-1, parts)
                )

    @staticmethod
    def route(codes: Codes, turns: Int32s, rows: Int32s, places: Int32s) -> int:
        """Move the rows a level down, in place, and say how many go on.

        A node's `turns` are its column, its cut, and its children's places, or -1 for a leaf.
        """
        below = turns[places, 2 + (codes[rows, turns[places, 0]] > turns[places, 1])]
        kept = np.flatnonzero(below >= 0)
        rows[: len(kept)], places[: len(kept)] = rows[kept], below[kept]
        return len(kept)

    @staticmethod
    def add_leaves(
        codes: Codes, roots: Int32s, links: Int32s, values: Floats, scores: Floats, depth: int
    ) -> None:
        """Add to each row's scores the value of its leaf, one tree after another. See `Forest`."""
        rows, (column, cut, left) = np.arange(len(codes)), links.T
        for root in roots:
            at = np.full(len(codes), root)
            for _ in range(depth):
                at = left[at] + (codes[rows, column[at]] > cut[at])
            scores += values[at]


def loops() -> Any:
    """The quicker twin."""
    return compiled if compiled and os.environ.get("PPDM_FUSED") != "0" and _is_right() else NumPyLoops


@cache
def _is_right() -> bool:
    """Whether each loop of this build gives what NumPy gives. It is asked once, before the first use."""
    for terms in (2, 3, 7):
        if not all(map(np.array_equal, trial(compiled, 50, terms), trial(NumPyLoops, 50, terms))):
            sys.stderr.write(
                "Warning: NumPy computes the trees, since their loops were miscompiled; reinstall with "
                "another CC or CFLAGS for more speed\n"
            )
            return False
    return True


def trial(twin: Any, count: int, terms: int) -> list[NDArray[Any]]:
    """What the three loops make of so many random rows."""
    rng, nodes, width = np.random.default_rng(0), 6, 5

    def draw(low: Any, high: Any, *shape: int) -> Int32s:
        return rng.integers(low, high, shape, np.int32)

    codes = draw(0, TOP + 1, count, width).astype(np.uint8)
    rows, places = draw(0, count, 2 * count), draw(0, nodes, 2 * count)
    cells, scores = np.zeros((nodes, 4, TRIES + 1, terms), np.int64), np.zeros((count, terms))
    cuts = draw(0, TOP + 1, nodes, 4, TRIES).astype(np.uint8)
    twin.cell_sums(
        codes, draw(-9999, 9999, count, terms), rows, places, draw(0, width, nodes, 4), cuts, cells
    )
    kept = twin.route(codes, draw([0, 0, -1, -1], [width, TOP, 3, 3], nodes, 4), rows, places)
    links, values = draw(0, [width, TOP, nodes - 1], nodes, 3), rng.normal(size=(nodes, terms))
    twin.add_leaves(codes, draw(0, nodes, 4), links, values, scores, 3)
    return [cells, rows[:kept], places[:kept], scores]
