"""Agreeing on common intervals of time, each with enough events, so that no event's own time leaves its site.

The sites sum the mean and the deviation of the events' times. Round quantiles of the gamma distribution with
those are the only cuts ever asked about, and lie so far apart that a cell can expect a group's worth of
events. The sites then vote on which cuts leave enough events on either side.
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.federation import moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import special
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.survival.follow_up import events, times
from ppdm_mpi.privacy import limits

MOST_INTERVALS = 64

CUTS = Release(
    "cuts in time",
    "All sites learned the mean and the deviation of the events' times, and common intervals of time that "
    "hold enough events each.",
    "public",
    rows="min-rows",
)
RELEASES = (CUTS, *moments.RELEASES, *limits.RELEASES)


async def agree_on_intervals(
    fed: Federation, y: Floats, groups: Ints | None = None, count: int = 1
) -> Floats:
    """The ascending ends of all intervals but the last, which is open. An interval includes its end.

    `np.searchsorted(ends, times(y))` gives each row's. With a code in `groups` for each row, from 0 to
    `count` - 1, every group's events in an interval are none or enough too.
    """
    happened, fewest = events(y), limits.fewest_rows(fed)
    found = await moments.column_moments(fed, times(y)[happened, None])
    cells = min(int(found.count[0]) // fewest, MOST_INTERVALS)
    proposed = _round_quantiles(found.mean[0], found.std[0], cells) if fed.site.index == 0 else None
    cuts = np.array(await fed.broadcast(CUTS, proposed))

    before = np.zeros((len(cuts) + 2, count), np.int64)
    codes = np.zeros(happened.sum(), np.int64) if groups is None else groups[happened]
    np.add.at(before, (1 + np.searchsorted(cuts, times(y)[happened]), codes), 1)
    before = before.cumsum(axis=0)
    # An interval is cut in the middle of its window. If one part is too thin, the window leaves that side.
    edges = np.array([0, len(cuts) + 1])
    low, high = edges[:-1], edges[1:]
    while (wide := high - low > 1).any():
        low, high = low[wide], high[wide]
        middle = (low + high) // 2
        after = np.searchsorted(edges, middle)
        own = np.diff(before[np.array([edges[after - 1], middle, edges[after]])], axis=0)
        enough = (await limits.vote_on_groups(fed, own.sum(axis=2))).kept
        left, right = enough & (await limits.none_or_enough(fed, own)).all(axis=2)
        edges = np.union1d(edges, middle[left & right])
        low, high = np.r_[low[left], middle[right]], np.r_[middle[left], high[right]]
    return cuts[edges[1:-1] - 1]


def _round_quantiles(mean: float, deviation: float, cells: int) -> list[float]:
    """Each is rounded to the power of ten below its distance from the one before."""
    if cells < 2 or not deviation > 0:
        return []
    shape = (mean / deviation) ** 2
    exact = np.unique(special.gammaincinv(shape, np.arange(cells) / cells) * mean / shape)
    digits = -np.floor(np.log10(np.diff(exact))).astype(int)
    return sorted(set(map(round, exact[1:].tolist(), digits.tolist())))
