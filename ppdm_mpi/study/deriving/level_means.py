"""A category of many levels as each level's mean outcome, drawn towards that of all rows:

    mean + Σ (y - mean) / (n + σ²/τ²),   where τ² is the variance between the levels' true means.

No row's own label may be in its value. So the rows form three parts: the first fold, which is held out for
the printed figure, and two halves of the others. Each half gets the other's means, the first fold gets those
of both, and new rows get those of all three. τ² is the covariance of the halves' means. A column in which it
may be 0 is left out.

All sites learn the rows and the sum of outcomes of each level in each part, where the `limits` allow that. If
a level's halves are too small, they are summed as one, and serve only the first fold and new rows.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import compress

import numpy as np

from ppdm_mpi.data.column import Column, LevelMeans
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.deriving.outcomes import CHOICES, Outcomes, sums_by

#: τ² must be so many standard errors above 0, among so many levels that have both halves.
_EVIDENCE, _FEWEST_LEVELS = 3.0, 3
#: In the estimate of τ², a level with more rows than about this in each half gets no further weight.
_ENOUGH_ROWS = 20

LEVEL_OUTCOMES = Release(
    "outcomes by level",
    "For a category of many levels, all sites learned each common level's rows and their sum of outcomes, in "
    "three parts. The model holds the levels' means.",
    rows="min-rows",
)
RELEASES = (LEVEL_OUTCOMES,)


async def mean_columns(
    fed: Federation, column: Column, values: Floats, outcomes: Outcomes, folds: Ints
) -> list[tuple[Column, Floats]]:
    """A column for each outcome that differs between the levels, with its values in this site's rows."""
    assert column.categories
    size = len(column.categories.levels)
    levels = np.where(values < size, values, -1).astype(np.int64)
    parts = np.where(folds == 0, 0, 1 + folds % 2)
    cells, counts = await _cells(fed, levels, parts, size, outcomes.rows)
    sums = await fed.sum(LEVEL_OUTCOMES, sums_by(cells, outcomes.values, 3 * size), bound=4 * outcomes.rows)
    sums = sums.reshape(3, size, -1)
    centres = sums[1:].sum(axis=(0, 1)) / max(counts[1:].sum(), 1)
    sums -= counts[..., None] * centres
    priors = [_prior_rows(sums[1:, :, k], counts[1:]) for k in range(len(outcomes.names))]
    priors = await fed.broadcast(CHOICES, priors)

    known = counts.sum(axis=0) > 0
    vocabulary = column.categories.restricted(set(compress(column.categories.levels, known)))
    # For each part and then for new rows, the parts whose sums it gets.
    uses = np.array([[0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 1, 1]])
    parts = np.where((parts == 2) & (counts[2, levels] == 0), 1, parts)
    made = []
    for k, prior in enumerate(priors):
        if prior is not None:
            means = np.where(known, centres[k] + uses @ sums[..., k] / (uses @ counts + prior), np.nan)
            derived = LevelMeans(column.name, vocabulary, tuple(means[-1, known].round(6).tolist()))
            name = f"{column.name} ({outcomes.names[k]})"
            own = np.where(levels < 0, np.nan, means[parts, levels])[:, None]
            made.append((replace(column, name=name, categories=None, derived=derived), own))
    return made


async def _cells(fed: Federation, levels: Ints, parts: Ints, size: int, rows: int) -> tuple[Ints, Ints]:
    """Each row's cell, or -1 if it is not summed; and the federation's rows in the cells, (3, size)."""
    fewest = limits.fewest_rows(fed)
    if fed.limited and not fed.sites_apart:  # other totals may subtract to a share of each level's two halves
        fewest *= math.ceil(rows / fed.ceiling / 2)

    def count(cells: Ints) -> Ints:
        return np.bincount(cells[cells >= 0], minlength=3 * size)

    cells = np.where(levels < 0, -1, parts * size + levels)
    first, second = (await limits.vote_on_groups(fed, count(cells)[size:], fewest)).kept.reshape(2, -1)
    halved = first & second
    cells -= size * ((cells >= 2 * size) & ~halved[levels])
    cells[~(await limits.vote_on_groups(fed, count(cells), fewest)).own[cells]] = -1
    counts = (await fed.sum_counts(LEVEL_OUTCOMES, count(cells))).reshape(3, size)

    # Each fold's total is known, and so is that of its rows in no cell. If they are few, a level joins them.
    apart = (cells < 0) | ((parts > 0) & ~halved[levels])
    rest = [*np.bincount(parts[apart], minlength=3), np.count_nonzero((cells < 0) & (parts > 0))]
    if not (await limits.none_or_enough(fed, rest)).all():
        joining = np.lexsort([counts.sum(axis=0), -np.count_nonzero(counts, axis=0)])[0]
        cells[levels == joining], counts[:, joining] = -1, 0
    return cells, counts


def _prior_rows(sums: Floats, counts: Ints) -> float | None:
    """σ²/τ², from the halves' centred sums and rows (2, levels). None if the levels may not differ.

    σ² follows from the differences between the halves, and so allows for copies and groups.
    """
    both = counts.all(axis=0)
    if np.count_nonzero(both) < _FEWEST_LEVELS:
        return None
    means, counts = sums[:, both] / counts[:, both], counts[:, both]
    variance = np.mean(np.square(means[0] - means[1]) / (1 / counts).sum(axis=0))
    weights = (counts / (counts + _ENOUGH_ROWS)).prod(axis=0)
    covariance = weights @ means.prod(axis=0)
    if covariance <= _EVIDENCE * variance * math.sqrt(weights**2 @ (1 / counts.prod(axis=0))):
        return None
    return max(float(variance * weights.sum() / covariance), 0.1)
