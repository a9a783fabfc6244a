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
Terms = NDArray[np.int16]
Int32s = NDArray[np.int32]

#: _loops.c has the same four numbers. These are the cuts of a column that a node tries.
TRIES = 3
#: No code is above this cut.
TOP = 255
#: A sample has room for a multiple of so many columns, and of so many terms.
STRIP, LANES = 16, 4


class NumPyLoops:
    @staticmethod
    def gather(
        codes: Codes, terms: Terms, rows: Ints, columns: Int32s, sampled_codes: Codes, sampled_terms: Terms
    ) -> None:
        """Copy these columns of these rows into a sample, with the rows' `terms` (terms, all rows)."""
        sampled_codes[:, : len(columns)] = codes[rows][:, columns]
        sampled_terms[:, : len(terms)] = terms[:, rows].T

    @staticmethod
    def descend(
        codes: Codes, terms: Terms, turns: Int32s, cuts: Codes, places: Int32s, cells: Int32s
    ) -> None:
        """Move a sample's rows a level down, and sum their terms between the `cuts` of their new nodes.

        A row's place is that of its node among the open ones, or ~node once it is in a leaf. An upper node's
        `turns` are its column, its cut and its children's places. `cuts` is (nodes, TRIES, columns), and
        `cells` is (terms, TRIES + 1, nodes, columns tried).
        """
        rows = np.flatnonzero(places >= 0)
        turn = turns[places[rows]]
        places[rows] = np.where(codes[rows, turn[:, 0]] > turn[:, 1], turn[:, 3], turn[:, 2])
        rows, (count, parts, nodes, tried) = np.flatnonzero(places >= 0), cells.shape
        own, node = terms[rows, :count].T.astype(np.float64), places[rows]
        for j in range(tried):
            cell = nodes * sum(codes[rows, j] > cuts[node, each, j] for each in range(TRIES)) + node
            for k, term in enumerate(own):
                cells[k, :, :, j] = np.bincount(cell, term, parts * nodes).reshape(parts, nodes)

    @staticmethod
    def sum_leaves(codes: Codes, roots: Int32s, links: Int32s, terms: Terms, sums: Ints, depth: int) -> None:
        """Add each row's `terms` (terms, rows) to the `sums` (nodes, terms) of its leaf in every tree."""
        for root in roots:
            at = _leaves_reached(codes, root, links, depth)
            sums += np.array([np.bincount(at, term, len(links)) for term in terms], np.int64).T

    @staticmethod
    def add_leaves(
        codes: Codes, roots: Int32s, links: Int32s, values: Floats, scores: Floats, depth: int
    ) -> None:
        """Add to each row's scores the value of its leaf, one tree after another. See `Forest`."""
        for root in roots:
            scores += values[_leaves_reached(codes, root, links, depth)]


def _leaves_reached(codes: Codes, root: int, links: Int32s, depth: int) -> Ints:
    rows, at, (column, cut, left) = np.arange(len(codes)), np.full(len(codes), root), links.T
    for _ in range(depth):
        at = left[at] + (codes[rows, column[at]] > cut[at])
    return at


def loops() -> Any:
    """The quicker twin."""
    return compiled if compiled and os.environ.get("PPDM_FUSED") != "0" and _is_right() else NumPyLoops


@cache
def _is_right() -> bool:
    """Whether each loop of this build gives what NumPy gives. It is asked once, before the first use."""
    for size in ((550, 1), (50, 7), (50, 9), (50, 13)):
        if not all(map(np.array_equal, trial(compiled, *size), trial(NumPyLoops, *size))):
            sys.stderr.write(
                "Warning: NumPy computes the trees, since their loops were miscompiled; reinstall with "
                "another CC or CFLAGS for more speed\n"
            )
            return False
    return True


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def trial(twin: Any, count: int, terms: int) -> list[NDArray[Any]]:
    """What the four loops make of so many random rows."""
    rng, nodes, width, tried = np.random.default_rng(0), 6, 25, STRIP + 3

    def draw(low: Any, high: Any, *shape: int, kind: Any = np.int32) -> NDArray[Any]:
        return rng.integers(low, high, shape, kind)

    codes, own = draw(0, TOP + 1, count, width, kind=np.uint8), draw(-999, 999, terms, count, kind=np.int16)
    sample = np.zeros((count, 2 * STRIP), np.uint8), np.zeros((count, padded(terms, LANES)), np.int16)
    twin.gather(codes, own, draw(0, max(count, 1), count, kind=np.int64), draw(0, width, tried), *sample)
    turns, places = draw([0, 0, -1, -1], [tried, TOP, nodes, nodes], 3, 4), draw(-1, 3, count)
    cells, scores = np.empty((terms, TRIES + 1, nodes, tried), np.int32), np.zeros((count, terms))
    twin.descend(*sample, turns, draw(0, TOP + 1, nodes, TRIES, 2 * STRIP, kind=np.uint8), places, cells)
    links, values = draw(0, [width, TOP, nodes - 1], nodes, 3), rng.normal(size=(nodes, terms))
    roots, sums = draw(0, nodes, width), np.zeros((nodes, terms), np.int64)
    twin.sum_leaves(codes, roots, links, own, sums, 3)
    twin.add_leaves(codes, roots, links, values, scores, 3)
    return [*sample, places, cells, sums, scores]
