"""Summing each class's histogram of predicted probabilities, and the figures that follow from it.

Without limits a bin is one cell of a fine grid. Whoever knows a row's features could then find its cell, and
read its label. So under the limits on detail:

1. The sites vote on bins that hold enough rows outside every site. Labels play no part in that.
2. Each site counts about one row in eight in another bin nearby, and keeps to itself which. Any labels that
   fit the confusion matrix could thus have given the histogram.
3. A figure f of the total S is corrected for both. Site s puts its own rows back where they truly lie, which
   gives S_s, and the figure is f(S) + Σ_s [f(S_s) - f(S)]. Each site's term has noise of half as much as one
   of its rows changes f by moving within its bin.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics import special
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes import confusion
from ppdm_mpi.outcomes.predictions import Predictions, Totals

_SENTENCE = "All sites learned the federation's histogram of each class's predicted probabilities."
BIN_SIZES = Release("bin sizes", _SENTENCE)
HISTOGRAMS = Release("score histograms", _SENTENCE)
CORRECTIONS = Release("corrections for the bins", _SENTENCE)
RELEASES = (BIN_SIZES, HISTOGRAMS, CORRECTIONS)

#: The fewest rows of a bin outside any site.
BIN_ROWS = 9
#: A bin is crowded with so many rows of one site.
CROWDED = 50
#: The relative noise on a site's part of a standard error.
ERROR_NOISE = 0.05
#: A range is halved at most so often, and each time takes a vote.
MOST_HALVINGS = 10
#: The scale of the Laplace noise on a row's bin.
STRAYING = 0.24
#: A row's place within its bin is told in so many steps.
PLACES = 32

#: A figure, and how far a row in each cell of the histogram (2, cells) moves it.
Figure = tuple[float, Floats]


@dataclass(frozen=True)
class Histogram:
    """One class's histogram, as one site holds it."""

    #: The cells of the grid at which the bins begin, and then the number of cells.
    edges: Ints
    #: The mean cell of each bin's rows.
    centres: Ints
    #: The federation's rows of the other classes and of this one in each bin, (2, bins).
    counts: Ints
    #: For each of this site's rows: whether it is of this class, its cell, its bin, and where it was counted.
    is_own: Ints
    cells: Ints
    bins: Ints
    counted: Ints

    @property
    def summed(self) -> bool:
        return bool(self.counts.any())

    @property
    def crowded(self) -> bool:
        """Whether this site's rows are so many that the bins are too coarse to tell their variance."""
        return len(self.cells) >= CROWDED * len(self.centres)

    def mirrored(self) -> Histogram:
        """With two classes, the other's."""
        size, last = self.edges[-1], len(self.centres) - 1
        grid = size - self.edges[::-1], size - 1 - self.centres[::-1], self.counts[::-1, ::-1]
        return Histogram(*grid, 1 - self.is_own, size - 1 - self.cells, last - self.bins, last - self.counted)

    def probabilities(self, bins: Ints) -> Floats:
        return np.asarray(special.expit(confusion.log_odds_at(self.centres[bins] + 0.5, self.edges[-1])))

    def on_grid(self, cells: Ints) -> Ints:
        """The counts (2, cells), with each bin's rows in one given cell."""
        grid = np.zeros((2, self.edges[-1]), np.int64)
        grid[:, cells] = self.counts
        return grid

    def spread(self, counts: Ints) -> Floats:
        """Counts by bin on the grid, each spread evenly around its centre as far as the nearer edge."""
        reach = np.minimum(self.centres - self.edges[:-1], self.edges[1:] - 1 - self.centres)
        of_cell = np.repeat(np.arange(len(reach)), np.diff(self.edges))
        covered = np.abs(np.arange(len(of_cell)) - self.centres[of_cell]) <= reach[of_cell]
        return np.asarray((counts / (2 * reach + 1))[:, of_cell] * covered)

    def restored(self) -> Floats:
        """The spread counts, with this site's rows in their true cells."""
        others = self.counts - confusion.histogram(self.is_own, self.counted, len(self.centres))
        return self.spread(others) + confusion.histogram(self.is_own, self.cells, self.edges[-1])


async def sum_histograms(totals: Totals, own: Predictions, wanted: np.ndarray) -> list[Histogram]:
    """Each class's histogram. That of a class that is not `wanted` has bins, but no labels are summed."""
    size = confusion.grid_size(len(own.classes))
    classes = np.arange(len(own.classes)) if own.positive is None else np.array([own.positive])
    # The classes' grids are laid end to end, so that one sum serves all.
    starts, cells = size * np.arange(len(classes)), confusion.bin_of(own.probabilities[:, classes], size)
    edges = np.arange(size * len(classes) + 1)
    centres, bins = edges[:-1], cells + starts
    counted, first = bins, np.append(starts, edges[-1])
    if totals.secret:
        edges = await cut_points(totals, cells, size, max(totals.fewest, BIN_ROWS) if totals.fed else None)
        bins, first = np.searchsorted(edges, cells + starts, "right") - 1, np.searchsorted(edges, first)
        centres = await _centres(totals, edges, bins.ravel(), (cells + starts).ravel())
        # The histogram behind a site's own figures stays there.
        steps = np.rint(totals.secret.laplace(0, STRAYING if totals.fed else 0, bins.shape))
        counted = (bins + steps.astype(np.int64)).clip(first[:-1], first[1:] - 1)
    is_own, kept = (own.y[:, None] == classes).astype(np.int64), wanted[classes]
    own_counts = confusion.histogram(is_own[:, kept].ravel(), counted[:, kept].ravel(), len(centres))
    counts = await totals.counts(HISTOGRAMS, own_counts)
    found = [
        Histogram(
            edges[low : high + 1] - start,
            centres[low:high] - start,
            counts[:, low:high],
            is_own[:, c],
            cells[:, c],
            bins[:, c] - low,
            counted[:, c] - low,
        )
        for c, (start, low, high) in enumerate(zip(starts, first[:-1], first[1:], strict=True))
    ]
    if own.positive is not None:
        found.insert(1 - own.positive, found[0].mirrored())
    return found


async def cut_points(totals: Totals, cells: Ints, size: int, fewest: int | None = None) -> Ints:
    """The edges of bins with enough rows each, for the columns of `cells` (n, k) laid end to end.

    A bin is cut in the middle of its window if both parts are large enough. If only one is, the window
    shrinks to its half on that side.
    """
    edges = size * np.arange(cells.shape[1] + 1)
    ordered, low, high = np.sort((cells + edges[:-1]).ravel()), edges[:-1], edges[1:]
    for _ in range(MOST_HALVINGS):
        low, high = low[high - low > 1], high[high - low > 1]
        if not len(low):
            break
        middle = (low + high) // 2
        after = np.searchsorted(edges, middle)
        rows = np.diff(np.searchsorted(ordered, [edges[after - 1], middle, edges[after]]), axis=0)
        left, right = await totals.large_enough(rows, fewest)
        edges = np.union1d(edges, middle[left & right])
        low, high = np.r_[low[left], middle[right]], np.r_[middle[left], high[right]]
    return edges


async def _centres(totals: Totals, edges: Ints, bins: Ints, cells: Ints) -> Ints:
    widths = np.diff(edges)
    places = (cells - edges[bins]) * PLACES // widths[bins]
    own = [np.bincount(bins, weights, len(widths)).astype(np.int64) for weights in (None, places)]
    rows, total = await totals.counts(BIN_SIZES, own)
    return np.asarray(edges[:-1] + (2 * total + rows) * widths // (2 * PLACES * np.maximum(rows, 1)))


async def figures(
    totals: Totals, histograms: Sequence[Histogram], of: Callable[[Floats], Figure | None]
) -> list[Figure | None]:
    """A figure `of` each histogram, with the influence of each of this site's rows. None if there is none."""
    found, terms = [], np.zeros((len(histograms), 2))
    for each, term in zip(histograms, terms, strict=True):
        figure = of(each.spread(each.counts))
        found.append(figure and (figure[0], figure[1][each.is_own, each.centres[each.bins]]))
        if not totals.secret:
            continue
        if figure and (restored := of(each.restored())):
            by_bin = figure[1][each.is_own, each.centres[each.bins]]
            term[0] = restored[0] - figure[0] + noise(totals, figure[1][each.is_own, each.cells] - by_bin)
            found[-1] = (
                figure[0],
                rescaled(totals, restored[1][each.is_own, each.cells] if each.crowded else by_bin),
            )
        else:
            term[1] = 1
    if totals.secret:
        terms = await totals.values(CORRECTIONS, terms)
    return [
        (float(figure[0] + correction), figure[1]) if figure and not failed else None
        for figure, (correction, failed) in zip(found, terms, strict=True)
    ]


def noise(totals: Totals, changes: Floats) -> float:
    """Noise that hides where in its bin a row lies, given how much that changes a figure for each row."""
    return float(totals.noise(np.abs(changes).max(initial=0) / 2))


def rescaled(totals: Totals, influences: Floats) -> Floats:
    """The influences with a secret factor near 1, so that a variance does not give the bins' true counts."""
    return np.asarray(influences * np.exp(totals.noise(ERROR_NOISE)))
