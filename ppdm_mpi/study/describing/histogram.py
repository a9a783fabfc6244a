"""A column's distribution from counts alone, by a histogram that is refined where the rows are.

Each round cuts the crowded cells into equal parts, and asks how many rows lie below each new edge. A cell
with few rows is never cut, so a lone value is located no better than to its cell. No edge is a row's value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppdm_mpi.numerics.arrays import Floats, Ints

#: The most new edges that a round gives a column.
EDGES = 192
QUARTILES = (0.25, 0.5, 0.75)
#: Moves the first edges off round numbers of deviations, where rounding would decide a value's side.
_OFF_CENTRE = 0.0371


@dataclass(frozen=True)
class Histogram:
    """Increasing edges, and the rows below each. All rows lie between the first edge and the last."""

    edges: Floats
    below: Ints
    #: Cells are cut so as to hold about this many rows each, and are merged until they do.
    fewest: int

    @classmethod
    def around(cls, mean: float, deviation: float, all_rows: int, rows: int, min_rows: int) -> Histogram:
        """One cell for `rows` values out of `all_rows`, none of which is beyond √all_rows deviations."""
        reach = deviation * (np.sqrt(all_rows) + 1)
        edges = np.array([mean - reach, mean + reach * (1 + _OFF_CENTRE)])
        return cls(edges, np.array([0, rows]), max(min_rows, 4, rows // EDGES))

    def cuts(self, least: int = 0, shares: Sequence[float] = (), finest: int = 0) -> Floats:
        """The next round's new edges, for cells of about `least` rows if that is more than `fewest`.

        The cells that hold the quantiles at these `shares` are still halved, down to `fewest` rows, and
        those of the quartiles down to `finest` if that is given.
        """
        counts = np.diff(self.below)
        parts = counts // max(self.fewest, least)
        for share in filter(self.resolves, shares):
            cell = self.below.searchsorted(share * self.below[-1]) - 1
            rows = finest if finest and share in QUARTILES else self.fewest
            parts[cell] = max(parts[cell], min(counts[cell] // rows, 2))
        added = np.maximum(parts - 1, 0)
        cell = np.repeat(np.arange(len(parts)), added)
        step = np.arange(len(cell)) - np.repeat(added.cumsum() - added, added) + 1
        return self.edges[cell] + np.diff(self.edges)[cell] * step / parts[cell]

    def resolves(self, share: float) -> bool:
        """Whether a cell's worth of rows lies beyond this quantile."""
        return bool(min(share, 1 - share) * self.below[-1] >= self.fewest - 1e-9)

    def refined(self, cuts: Floats, below: Ints) -> Histogram:
        """With the new edges, less any between two empty cells."""
        edges, first = np.unique(np.r_[self.edges, cuts], return_index=True)
        below = np.r_[self.below, below][first]
        filled = np.diff(below) > 0
        kept = np.r_[filled, False] | np.r_[False, filled]
        return replace(self, edges=edges[kept], below=below[kept])

    def crowded_cell(self, least: int = 0) -> tuple[float, float] | None:
        """The bounds of the fullest cell, if it holds so many rows that it needs cutting again."""
        counts = np.diff(self.below)
        cell = int(counts.argmax())
        low, high = self.edges[cell : cell + 2]
        crowded = counts[cell] > max(3 * self.fewest, 2 * least, self.below[-1] / 8)
        return (low, high) if crowded and high - low > 1e-13 * abs(high) else None

    def groups(self, least: int) -> tuple[Floats, Ints]:
        """The centre and the size of each run of cells with about `fewest` rows, and never under `least`.

        A centre is the middle of the cell that holds the run's median, so a wild value does not move it.
        """
        counts, ends, gathered = np.diff(self.below).tolist(), [0], 0
        for cell, count in enumerate(counts):
            # A cell that stays this full is one repeated value, and stands alone.
            if count >= 2 * self.fewest and gathered >= least:
                ends.append(cell)
                gathered = 0
            gathered += count
            if gathered >= self.fewest:
                ends.append(cell + 1)
                gathered = 0
        if len(ends) == 1 or gathered >= least:
            ends.append(len(counts))
        ends[-1] = len(counts)
        totals = self.below[ends]
        median = np.searchsorted(self.below, (totals[:-1] + totals[1:]) / 2) - 1
        return self.edges[median] / 2 + self.edges[median + 1] / 2, np.diff(totals)
