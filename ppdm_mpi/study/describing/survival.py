"""Survival curves on common intervals of time, and the log-rank test stratified by site.

Of the n rows at risk as an interval begins, d have the event in it and c are censored. The curve is that of
Kaplan and Meier for times that are known only by their interval: it falls by the factor 1 - d / (n - w·c),
where w is the share of the interval's events that a censored row misses. The band is Greenwood's, on the
log-log scale. All sites learn d, c and w for each group and interval.

Intervals are merged until d is none or enough. Merging them for c too would leave few, so a few censored rows
are summed with those of a nearby interval instead, and the curve takes them to be half of enough.

The test needs only each site's observed less expected events and their covariance, at its own exact times.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.outcomes.survival import intervals
from ppdm_mpi.outcomes.survival.follow_up import events, times
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.describing.groups import Groups
from ppdm_mpi.study.describing.small_cells import withheld_groups

LIFE_TABLE = Release(
    "life table",
    "All sites learned the federation's events and censored rows in each group and common interval of time, "
    "and how early in an interval rows are censored. Small counts were joined first.",
    rows="min-rows",
)
LOG_RANK = Release(
    "log-rank sums",
    "All sites learned each group's observed less expected events, and their covariance, summed over the "
    "sites.",
    rows="min-rows",
)
RELEASES = (LIFE_TABLE, LOG_RANK, *intervals.RELEASES)

#: The name of the one curve of a run without groups.
ALL = "all"
_CENSORED, _EVENTS = range(2)
_Z = float(special.ndtri(0.975))


async def describe_survival(fed: Federation, y: Floats, groups: Groups | None) -> dict[str, Any]:
    """The `curves` by group, of which a withheld one is None, and with groups the `log_rank` test."""
    names, codes = groups[1:] if groups else ((ALL,), np.zeros(len(y), np.int64))
    sizes = await fed.sum_counts(LIFE_TABLE, np.bincount(codes, minlength=len(names)))
    kinds = _table(y, codes, len(names), np.zeros(0))[..., 0]
    withheld, uncounted = await withheld_groups(fed, [kinds[:, [_EVENTS]], kinds], sizes)
    # The withheld groups count as one, since the others' sums could be taken from those of all rows.
    joined = np.where(withheld[codes], len(names), codes)
    ends = await intervals.agree_on_intervals(fed, y)
    ends = await _merge_intervals(fed, ends, _table(y, joined, len(names) + 1, ends))
    own = _table(y, joined, len(names) + 1, ends)[:-1]
    # A group's events in all would show its few censored rows, so those after the last end pass for censored.
    own[uncounted, _CENSORED, -1] += own[uncounted, _EVENTS, -1]
    own[uncounted, _EVENTS, -1] = 0
    own[:, _CENSORED], moved = await _join_censored(fed, own[:, _CENSORED])
    table = await fed.sum_counts(LIFE_TABLE, own)
    missed, fewest = await _share_missed(fed, y, codes, len(names), ends), limits.fewest_rows(fed)
    curves: dict[str, Any] = dict.fromkeys(names)
    for k in np.flatnonzero(~withheld):
        curves[names[k]] = _curve(ends, table[k], moved[:, k], missed[k], fewest)
        curves[names[k]]["all_events"] = None if uncounted[k] else int(table[k, _EVENTS].sum())
    return {"curves": curves, "log_rank": groups and await _log_rank(fed, y, codes, len(names))}


def _table(y: Floats, codes: Ints, groups: int, ends: Floats) -> Ints:
    """(groups, 2, intervals): the rows that are censored there, and the events."""
    table = np.zeros((groups, 2, len(ends) + 1), np.int64)
    np.add.at(table, (codes, np.where(events(y), _EVENTS, _CENSORED), np.searchsorted(ends, times(y))), 1)
    return table


async def _merge_intervals(fed: Federation, ends: Floats, own: Ints) -> Floats:
    """Those of the ends with none or enough of each group's events between them. `own` is a `_table`.

    The ends are a Cox model's on the same rows, so no difference of the two has a thinner interval.
    """
    kept, start, happened, censored = [], 0, own[:, _EVENTS], own[:, _CENSORED].sum(axis=1)
    for end in range(1, len(ends) + 1):
        within, later = happened[:, start:end].sum(axis=1), happened[:, end:].sum(axis=1)
        if (await limits.none_or_enough(fed, [within, later, later + censored])).all():
            kept.append(ends[end - 1])
            start = end
    return np.array(kept)


async def _join_censored(fed: Federation, own: Ints) -> tuple[Ints, Flags]:
    """This site's censored rows (groups, intervals), without any that are too few for their interval.

    Those wait for an interval in which they may be summed, or failing that go back to the last such one. All
    sites also get (2, groups, intervals): whether any rows were moved on past its start, and any back.
    """
    joined, waiting = np.zeros_like(own), np.zeros(len(own), np.int64)
    last_allowed = np.full(len(own), own.shape[1] - 1)
    for place, rows in enumerate(own.T):
        waiting = waiting + rows
        allowed = (await limits.vote_on_groups(fed, waiting)).own | (not fed.limited)
        joined[allowed, place], waiting[allowed], last_allowed[allowed] = waiting[allowed], 0, place
    joined[np.arange(len(own)), last_allowed] += waiting
    added = _from_here_on(joined - own)
    return joined, await fed.any(LIFE_TABLE, [added > 0, added < 0])


def _from_here_on(counts: Ints) -> Ints:
    return np.flip(np.flip(counts, -1).cumsum(axis=-1), -1)


async def _share_missed(fed: Federation, y: Floats, codes: Ints, groups: int, ends: Floats) -> Floats:
    """(groups, intervals): the share of an interval's events that come after a row that is censored in it.

    A site counts where it has enough of both. Without any such site it is a half.
    """
    place, pairs = np.searchsorted(ends, times(y)), np.zeros((2, groups, len(ends)))
    fewest = limits.fewest_rows(fed)
    for k in range(len(ends)):
        happened = times(y)[(place == k) & events(y)]
        censored = np.flatnonzero((place == k) & ~events(y))
        later = 1 - np.sort(happened).searchsorted(times(y)[censored], "right") / max(len(happened), 1)
        for group in range(groups if len(happened) >= fewest else 0):
            if len(own := later[codes[censored] == group]) >= fewest:
                pairs[:, group, k] = own.sum(), len(own)
    missed, counted = await fed.sum(LIFE_TABLE, pairs)
    overall = (missed.sum(axis=0) + 0.5) / (counted.sum(axis=0) + 1)
    return np.asarray((missed + overall) / (counted + 1))


@np.errstate(divide="ignore", invalid="ignore")
def _curve(ends: Floats, counts: Ints, moved: Flags, missed: Floats, fewest: int) -> dict[str, Any]:
    """It has a point at time 0, and one at the end of each interval that enough rows have entered."""
    moved_on, moved_back = moved * (fewest // 2 + 1)
    at_risk = _from_here_on(counts.sum(axis=0)) - moved_on + moved_back
    at_risk = np.maximum(at_risk, _from_here_on(counts[_EVENTS]))
    steps = min(int(np.count_nonzero(at_risk >= fewest)), len(ends))
    d = counts[_EVENTS, :steps]
    n = at_risk[:steps] - missed[:steps] * (-np.diff(at_risk)[:steps] - d).clip(0)
    survival = np.cumprod(1 - d / n)
    spread = np.nan_to_num(_Z * np.sqrt(np.cumsum(d / (n * (n - d)))) / -np.log(survival))
    columns = {
        "survival": survival,
        "lower": survival ** np.exp(spread),
        "upper": survival ** np.exp(-spread),
    }
    time = [0.0, *ends[:steps].tolist()]
    return {
        "time": time,
        **{name: [1.0, *values.tolist()] for name, values in columns.items()},
        "at_risk": at_risk[: steps + 1].tolist(),
        "at_risk_is_exact": ((moved_on + moved_back)[: steps + 1] == 0).tolist(),
        "events": [0, *d.tolist()],
        "median": _median(time, [1.0, *survival]),
    }


def _median(time: Sequence[float], survival: Sequence[float]) -> float | None:
    return float(np.interp(-0.5, np.negative(survival), time)) if survival[-1] <= 0.5 else None


async def _log_rank(fed: Federation, y: Floats, codes: Ints, groups: int) -> dict[str, Any]:
    moments, place = np.unique(times(y)[events(y)], return_inverse=True)
    happened = np.zeros((len(moments), groups))
    np.add.at(happened, (place, codes[events(y)]), 1)
    followed = (np.sort(times(y)[codes == group]) for group in range(groups))
    at_risk = np.column_stack([len(each) - each.searchsorted(moments) for each in followed])
    d, n = happened.sum(axis=1), at_risk.sum(axis=1)
    shares = at_risk / n[:, None]
    weighted = shares * (d * (n - d) / np.maximum(n - 1, 1))[:, None]
    own = np.vstack([happened.sum(axis=0) - d @ shares, np.diag(weighted.sum(axis=0)) - weighted.T @ shares])

    # Only an event with two groups at risk at its site counts, and a few would show in the sums.
    counting = int(d[np.count_nonzero(at_risk, axis=1) > 1].sum())
    if (await limits.none_or_enough(fed, [counting]))[0]:
        excess, *covariance = await fed.sum(LOG_RANK, own)
        values, vectors = np.linalg.eigh(covariance)
        if freedom := int((used := values > 1e-9 * max(values[-1], 1)).sum()):
            statistic = float(((excess @ vectors[:, used]) ** 2 / values[used]).sum())
            return {
                "statistic": statistic,
                "p_value": float(special.chdtrc(freedom, statistic)),
                "df": freedom,
            }
    return dict.fromkeys(("statistic", "p_value", "df"))
