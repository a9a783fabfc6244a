"""One site's rows in the trees of a round, as they move down level by level."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ppdm_mpi.methods.trees.growing import ABREAST, Level, staying
from ppdm_mpi.methods.trees.loops import LANES, STRIP, TOP, TRIES, Codes, Int32s, Terms, loops, padded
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
        return self._sums(level.turns, level.cuts, level.columns.shape[1])

    def leaf_sums(self, last: Level) -> Int32s:
        """(terms, leaves), once no node is open. They are the cells of a level of all nodes, without cuts."""
        self.descend(last)
        np.invert(self._places, out=self._places)
        uncut = np.full((len(last.links), *last.cuts.shape[1:]), TOP, np.uint8)
        return self._sums(staying(np.arange(len(uncut))), uncut, 1)[:, 0, last.leaves, 0]

    def _sums(self, turns: Int32s, cuts: Codes, tried: int) -> Int32s:
        shape, descend = (self._term_count, TRIES + 1, len(cuts), tried), loops().descend

        def of_tile(start: int, stop: int) -> Int32s:
            rows, cells = slice(start, stop), np.empty(shape, np.int32)
            descend(self._codes[rows], self._terms[rows], turns, cuts, self._places[rows], cells)
            return cells

        count = max(len(self._places), 1)
        tiles = map_tiles(of_tile, count, -(-count // self._threads))
        return sum(tiles, next(tiles))
