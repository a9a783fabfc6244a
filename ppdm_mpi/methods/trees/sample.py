"""One site's rows in the trees of a round, as they move down level by level to the leaves."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain, pairwise

import numpy as np

from ppdm_mpi.methods.trees.growing import ABREAST, Level
from ppdm_mpi.methods.trees.loops import LANES, STRIP, TRIES, Codes, Int32s, Terms, loops, padded
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.numerics.threads import map_tiles, thread_count

#: Fewer rows are not worth a thread.
_TILE_ROWS = 1 << 15


class Sample:
    """Each tree's rows, with the columns that it tries. They are copied, to be read in order."""

    def __init__(
        self, codes: Sequence[Codes], terms: Sequence[Terms], rows: Sequence[Ints], columns: Int32s
    ) -> None:
        """`codes` and `terms` are each fit's, and `rows` and `columns` each tree's."""
        sizes, gather = [len(own) for own in rows], loops().gather
        parts = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
        self._term_count = len(terms[0])
        self._codes = np.zeros((sum(sizes), padded(columns.shape[1], STRIP)), np.uint8)
        self._terms = np.zeros((sum(sizes), padded(self._term_count, LANES)), np.int16)
        self._places = np.arange(len(rows), dtype=np.int32).repeat(sizes)
        self._threads = min(thread_count(), 1 + sum(sizes) // _TILE_ROWS) if sum(sizes) >= _TILE_ROWS else 1

        def copy(start: int, stop: int) -> None:
            for tree in range(start, stop):
                fit, part = tree // ABREAST, parts[tree]
                gather(
                    codes[fit], terms[fit], rows[tree], columns[tree], self._codes[part], self._terms[part]
                )

        list(map_tiles(copy, len(rows), -(-len(rows) // self._threads)))

    def descend(self, level: Level) -> Int32s:
        """Move the rows to the level's open nodes, and sum them in those nodes' cells."""
        turns, cuts, descend = level.turns, level.cuts, loops().descend
        shape = (self._term_count, TRIES + 1, len(cuts), level.columns.shape[1])

        def of_tile(start: int, stop: int) -> Int32s:
            rows, cells = slice(start, stop), np.empty(shape, np.int32)
            descend(self._codes[rows], self._terms[rows], turns, cuts, self._places[rows], cells)
            return cells

        count = max(len(self._places), 1)
        tiles = map_tiles(of_tile, count, -(-count // self._threads))
        return sum(tiles, next(tiles))


def leaf_sums(codes: Sequence[Codes], terms: Sequence[Terms], last: Level) -> Ints:
    """(terms, leaves), over all rows of each fit.

    A cut is chosen for what it gains on the sample, chance included. On the sample alone, the leaves of a
    large table would mostly learn that chance.
    """
    sum_leaves, shape = loops().sum_leaves, (len(last.links), len(terms[0]))

    def of_tile(fit: int, start: int, stop: int) -> Ints:
        roots, sums = np.arange(ABREAST, dtype=np.int32) + fit * ABREAST, np.zeros(shape, np.int64)
        own = np.ascontiguousarray(terms[fit][:, start:stop])
        sum_leaves(codes[fit][start:stop], roots, last.links, own, sums, last.depth)
        return sums

    tiles = (map_tiles(partial(of_tile, fit), len(own), _TILE_ROWS) for fit, own in enumerate(codes))
    return sum(chain.from_iterable(tiles), np.zeros(shape, np.int64))[last.leaves].T
