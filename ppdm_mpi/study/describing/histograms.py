"""Federation-wide histograms of columns, for their quantiles.

All sites learn how many rows lie below each of some hundred edges a column. The edges come from the column's
moments and from earlier counts. A cell is cut only if it has rows for at least two parts of `min_rows`.

A record makes its own cell a little fuller in every column, and over many fine columns that shows whether it
took part. So under the limits on detail, the more columns there are, the more isolable rows a cell has.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np

from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.numerics.threads import map_tiles
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.describing.histogram import EDGES, Histogram

#: The rounds of refinement. Each narrows a cell some hundred times, so only wild values need more than a few.
FEWEST_ROUNDS, MOST_ROUNDS = 3, 40
#: Under the limits, a round narrows a cell only a few times.
FEWEST_LIMITED_ROUNDS = 10
#: Under the limits a cell has so many isolable rows for each column, unless that leaves too few cells.
ROWS_PER_COLUMN, FEWEST_CELLS = 3, 5
#: With fewer isolable rows for each column, even a quantile's cell is only half as full as the others.
SCARCE_ROWS = 15
#: With fewer than the limits want for a feature, Table 1 halves only the quartiles' cells, down to a quarter.
_QUARTERS = 4
_TILE_VALUES = 1 << 17

HISTOGRAMS = Release(
    "column histograms",
    "All sites learned a histogram of each column, whose cells were cut only where they held at least twice "
    "--min-rows rows. A cell in a tail may hold a single row.",
)


async def column_histograms(
    fed: Federation,
    X: Floats,
    features: Ints,
    moments: Moments,
    rows: int,
    shares: Sequence[float] = (),
    fine: bool = False,
) -> dict[int, Histogram]:
    """The histograms of these columns of X, in which a gap is NaN. A column with too few values gets none.

    X may be a sample of the federation's `rows` rows, which have these `moments`. The quantiles at `shares`
    get fine cells even under the limits. If `fine`, the quartiles get the finest that the rows can bear.
    """
    columns = _sorted_columns(X, features)
    counts = await fed.sum_counts(HISTOGRAMS, [column.searchsorted(np.nan) for column in columns])
    enough = counts >= max(2 * fed.min_rows, 8)
    ordered, features, counts = list(compress(columns, enough)), features[enough], counts[enough]
    isolable, least, finest = await _cell_rows(fed, len(X), counts)
    # A flag's histogram says no more than its mean.
    flags = moments.are_of_flags[features]
    if fine and limits.most_features(isolable) < np.count_nonzero(~flags):
        least, finest, fine = counts, np.maximum(counts // _QUARTERS, limits.fewest_rows(fed)), False
    fewest = np.maximum(finest * bool(shares), fed.min_rows).tolist()
    histograms = fed.site.once(
        lambda: [
            Histogram.around(moments.mean[j], moments.std[j], rows, count, each)
            for j, count, each in zip(features, counts, fewest, strict=True)
        ]
    )
    rounds = FEWEST_LIMITED_ROUNDS if least.any() else FEWEST_ROUNDS
    for finished in range(MOST_ROUNDS if histograms else 0):
        cuts, crowds = fed.site.once(
            partial(_questions, histograms, least, shares, fine * limits.fewest_rows(fed))
        )
        below = [column.searchsorted(own) for column, own in zip(ordered, cuts, strict=True)]
        varied = any(_varies(ordered[k], low, high) for k, low, high in crowds)
        totals = await fed.sum_counts(HISTOGRAMS, np.concatenate([*below, [varied]]))
        histograms = fed.site.once(partial(_refined, histograms, cuts, totals[:-1]))
        if finished + 1 >= rounds and not totals[-1]:
            break
    return dict(zip(features.tolist(), histograms, strict=True))


async def _cell_rows(fed: Federation, own: int, counts: Ints) -> tuple[int, Ints, Ints]:
    """The isolable rows; and the rows that the limits want in a cell, and in one that holds a quantile."""
    if not fed.limited:
        return UNLIMITED, 0 * counts, 0 * counts
    rows = int(await fed.sum_counts(HISTOGRAMS, own))
    isolable = max(int(await limits.isolable_rows(fed, own, rows)), 1)
    wanted = np.minimum(ROWS_PER_COLUMN * len(counts) * rows // isolable, counts // FEWEST_CELLS)
    is_scarce = isolable < SCARCE_ROWS * len(counts)
    return isolable, wanted * (wanted > counts // EDGES), wanted // 2 * is_scarce


def _sorted_columns(X: Floats, features: Ints) -> Floats:
    """A row for each of these columns, with its values in order and its gaps last."""
    columns = np.empty((len(features), len(X)), X.dtype)

    def copy(start: int, stop: int) -> None:
        columns[:, start:stop] = X[start:stop, features].T

    def sort(start: int, stop: int) -> None:
        columns[start:stop].sort(axis=1)

    # Transposing is several times as quick in tiles that stay in the cache.
    for work, (count, length) in ((copy, X.shape), (sort, columns.shape)):
        for _ in map_tiles(work, count, max(1, _TILE_VALUES // max(length, 1))):
            pass
    return columns


def _questions(
    histograms: list[Histogram], least: Ints, shares: Sequence[float], finest: int
) -> tuple[list[Floats], list[tuple[int, float, float]]]:
    """Each column's new edges; and the column and bounds of each cell that may still hide many values."""
    crowds = [(k, *crowd) for k, each in enumerate(histograms) if (crowd := each.crowded_cell(least[k]))]
    return [each.cuts(least[k], shares, finest) for k, each in enumerate(histograms)], crowds


def _varies(ordered: Floats, low: float, high: float) -> bool:
    """Whether the middle half of the values in this range are not all the same."""
    first, last = ordered.searchsorted([low, high])
    quarter = (last - first) // 4
    return bool(last > first and ordered[first + quarter] < ordered[last - 1 - quarter])


def _refined(histograms: list[Histogram], cuts: list[Floats], below: Ints) -> list[Histogram]:
    parts = np.split(below, np.cumsum([len(own) for own in cuts])[:-1])
    return [each.refined(own, part) for each, own, part in zip(histograms, cuts, parts, strict=True)]
