"""A column of dates as those of its parts that bear on the label: trend, month, weekday and hour.

The sites sum the normal equations of one regression of the outcomes on all parts, with a cubic for the trend.
A part stays if an F test finds that the fit is worse without it. Rows that are close in time are often alike,
which a slow part could learn by heart. So the sites also sum the residuals in blocks of time, and where those
vary more than chance would have it, a slow part must stand out against them.

All sites learn roughly where the dates begin and end, these sums, and the rows behind them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from ppdm_mpi.data.column import CYCLES, TREND, TREND_STEPS, Calendar, Column, indicators
from ppdm_mpi.data.dates import YEAR
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.data.time_order import HOUR
from ppdm_mpi.data.vocabulary import ABSENT, Vocabulary
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints, row_chunks
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.deriving.outcomes import CHOICES, Outcomes, sums_by

#: The chance that a part without any effect stays.
_LEVEL = 0.003
#: The terms of the cubic, the constant among them.
_CUBIC = 4
_ROWS_PER_BLOCK = 15

_SENTENCE = (
    "For a column of dates, all sites learned roughly when they begin and end, and the rows and sums of "
    "outcomes by period, month, weekday and hour."
)
DATE_COUNTS = Release("rows by date", _SENTENCE)
DATE_SUMS = Release("outcomes by date", _SENTENCE, rows="min-rows", detailed=True)
RELEASES = (DATE_COUNTS, DATE_SUMS)


class Groups(NamedTuple):
    """This site's rows in some groups, or ABSENT; and the federation's rows in each."""

    codes: Ints
    counts: Ints


async def sorts_labels(fed: Federation, years: Floats, data: SiteData) -> bool:
    """Whether the dates put some site's labels in order, as the stamps on a sorted export do."""
    assert data.y is not None
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(years)))  # ties in no order
    y = data.y[rows[years[rows].argsort(kind="stable")]]
    steps = np.diff(y.astype(np.float64))
    if data.schema.classes:
        counts = np.bincount(y)
        by_chance, changes = len(y) - counts @ counts / max(len(y), 1), np.count_nonzero(steps)
        in_order = changes < 2 * np.count_nonzero(counts) and by_chance > 4 * changes + 12
    else:
        fewer, more = sorted([np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)])
        in_order = fewer <= 1 and (more > 15 or len(y) > 20 * more > 20)
    return bool(await fed.any(DATE_COUNTS, in_order))


async def calendar_columns(
    fed: Federation, column: Column, years: Floats, outcomes: Outcomes, untested: bool
) -> list[tuple[Column, Floats]]:
    """A column for each part that stays, with its values in this site's rows."""
    assert isinstance(column.derived, Calendar)
    start, end = period = await _period(fed, column, years)
    span, isolable = (end - start) * YEAR, min(outcomes.isolable, fed.ceiling)
    room = limits.most_features(isolable) - _CUBIC
    if span < HOUR or room < 0:
        return []
    calendars = {part: replace(column.derived, part=part, period=period) for part in (TREND, *CYCLES)}
    steps, cycles = calendars[TREND].codes(years), {}
    for part, cycle in CYCLES.items():
        if span > 0.9 * cycle.seconds:
            groups = await _groups(fed, calendars[part].codes(years), len(cycle.levels))
            if 1 < np.count_nonzero(groups.counts) <= room:
                cycles[part], room = groups, room - int(np.count_nonzero(groups.counts))
    parts = [TREND, *cycles]
    if not untested:
        parts = await _parts_that_matter(fed, steps, cycles, outcomes, span, isolable)

    made = []
    for part in parts:
        codes, categories, width = steps, None, 1
        if part != TREND:
            codes, levels = cycles[part].codes, tuple(compress(CYCLES[part].levels, cycles[part].counts))
            categories, width = Vocabulary(levels), len(levels[indicators(len(levels))])
        new = Column(f"{column.name} ({part})", (0.0,) * width, categories, derived=calendars[part])
        made.append((new, new.of_codes(codes)))
    return made


async def _period(fed: Federation, column: Column, years: Floats) -> tuple[float, float]:
    """The furthest points of a public grid that have enough dates beyond them."""
    reach = (column.spread or 0.0) * np.arange(1, 65) / 16
    ordered = np.sort(years[~np.isnan(years)]) - column.fill[0]
    beyond = [ordered.searchsorted(-reach), len(ordered) - ordered.searchsorted(reach, "right")]
    before, after = (await limits.vote_on_groups(fed, beyond)).kept.sum(axis=1).clip(max=len(reach) - 1)
    return float(column.fill[0] - reach[before]), float(column.fill[0] + reach[after])


async def _groups(fed: Federation, codes: Ints, count: int) -> Groups:
    """Rows of a small group count as gaps. Gaps that are a small group themselves join the largest."""
    may_count = (await limits.vote_on_groups(fed, np.bincount(codes + 1, minlength=count + 1)[1:])).own
    codes = np.where(may_count[codes], codes, ABSENT)
    counts = await fed.sum_counts(DATE_COUNTS, np.bincount(codes + 1, minlength=count + 1))
    if counts[1:].any() and not (await limits.none_or_enough(fed, [np.count_nonzero(codes < 0)])).all():
        codes[codes < 0] = largest = counts[1:].argmax()
        counts[1 + largest] += counts[0]
    return Groups(codes, counts[1:])


async def _parts_that_matter(
    fed: Federation, steps: Ints, cycles: Mapping[str, Groups], outcomes: Outcomes, span: float, isolable: int
) -> list[str]:
    Y, rows = outcomes.values / np.sqrt(outcomes.variances), outcomes.rows
    owners = ["", TREND, "bend", "bend"]
    owners += [part for part, groups in cycles.items() for _ in np.flatnonzero(groups.counts)]

    def tiles() -> Iterator[tuple[slice, Floats]]:
        for tile in row_chunks(len(Y), 64 * len(owners)):
            place = np.where(steps[tile] < 0, 0, (2 * steps[tile] + 1) / TREND_STEPS - 1)
            marks = [each.codes[tile, None] == np.flatnonzero(each.counts) for each in cycles.values()]
            yield tile, np.hstack([np.vander(place, _CUBIC, increasing=True), *marks, Y[tile]])

    size, release = len(owners), DATE_SUMS.at(len(owners), isolable)
    sums = await fed.sum(release, sum((Z.T @ Z for _, Z in tiles()), np.zeros((size + Y.shape[1],) * 2)))

    def fit(without: set[str]) -> tuple[NDArray[Any], float, int]:
        """The coefficients, the sum of squared residuals, and the degrees of freedom that they take."""
        used = np.flatnonzero([owner not in without for owner in owners])
        B, _, rank, _ = np.linalg.lstsq(sums[np.ix_(used, used)], sums[used, size:], rcond=1e-10)
        return B, float(np.trace(sums[size:, size:]) - np.sum(B * sums[used, size:])), int(rank)

    B, squares, rank = fit(set())
    count = max(min(TREND_STEPS, isolable // _ROWS_PER_BLOCK, rows // _ROWS_PER_BLOCK), _CUBIC + 1)
    blocks = await _groups(fed, np.where(steps < 0, ABSENT, steps * count // TREND_STEPS), count)
    own = np.zeros((count, Y.shape[1]))
    for tile, Z in tiles():
        own += sums_by(blocks.codes[tile], Z[:, size:] - Z[:, :size] @ B, count)
    filled = np.flatnonzero(blocks.counts)
    residuals = await fed.sum(release, own[filled])

    # The variance of a residual with its degrees of freedom: among rows, and among blocks.
    by_row = by_block = max(squares, 1e-9) / max(rows - rank, 1), max(rows - rank, 1.0)
    resolved = [min(len(CYCLES[p].levels) - 1, len(filled) * CYCLES[p].seconds / span) for p in cycles]
    if (free := len(filled) - _CUBIC - sum(resolved)) >= 1:
        between = float(np.square(residuals).sum(axis=1) @ (1 / blocks.counts[filled])) / free
        by_block = (between, free) if fdtrc(free, by_row[1], between / by_row[0]) < 0.05 else by_row

    def matters(left_out: set[str], tested: set[str], is_slow: bool) -> bool:
        (_, less, terms), (_, more, fewer) = fit(left_out), fit(left_out | tested)
        (variance, freedom), k = by_block if is_slow else by_row, Y.shape[1]
        ratio = max(more - less, 0) / max(terms - fewer, 1) / variance
        return bool(terms > fewer and fdtrc(k * (terms - fewer), k * freedom, ratio) < _LEVEL)

    idle: set[str] = set()
    for part in reversed(list(cycles)):
        if not matters(idle | {"bend"}, {part}, span < TREND_STEPS * CYCLES[part].seconds):
            idle.add(part)
    if len(filled) <= _CUBIC or not matters(idle, {TREND, "bend"}, True):
        idle.add(TREND)
    return list(await fed.broadcast(CHOICES, [part for part in (TREND, *cycles) if part not in idle]))
