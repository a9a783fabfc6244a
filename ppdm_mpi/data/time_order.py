"""Putting rows in the order of their times, which are seconds or plain numbers, with NaN for none."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.numerics.arrays import Floats, Ints

HOUR, DAY = 3600.0, 86400.0
_SUNDAY = 3  # days after the start of the epoch


def elapsed(times: Floats, before: float = np.nan) -> Floats:
    """The time since the row before, less the hour by which local clocks change early on a Sunday."""
    intervals = np.diff(times, prepend=before)
    for row in np.flatnonzero((intervals < 0) | (intervals > HOUR)).tolist():
        rest = intervals[row] - np.sign(intervals[row]) * HOUR
        if (times[row] - _SUNDAY * DAY) % (7 * DAY) < 5 * HOUR and times[row] % HOUR < rest < HOUR:
            intervals[row] = rest
    return intervals


def mostly_rises(times: Floats) -> bool:
    intervals = np.diff(times[~np.isnan(times)])
    return bool((intervals < 0).sum() <= max(np.count_nonzero(intervals) / 4, 1))


def oldest_first(times: Floats) -> Ints | None:
    """The rows in time order, or None if they stand so. A row without a time stays beside its neighbour."""
    timed = ~np.isnan(times)
    if not (elapsed(times[timed]) < 0).any():
        return None
    rows = np.arange(len(times))
    if np.sign(np.diff(times[timed])).sum() < 0:
        rows = rows[::-1]
    known = times[rows][timed[rows]]
    if mostly_rises(known):
        intervals = elapsed(known)[1:]
        known = known[0] + np.append(0, np.cumsum(intervals))
        # Runs whose clocks each start again overlap, and sorting would shuffle them together.
        distinct = np.append(True, intervals != 0)
        if np.quantile(np.diff(np.sort(known[distinct])), 0.25) < 0.6 * _short(intervals):
            known = np.zeros(len(known))
    order = rows[np.argsort(known[np.maximum(np.cumsum(timed[rows]) - 1, 0)], kind="stable")]
    return None if (np.diff(order) > 0).all() else order


def _short(intervals: Floats) -> float:
    return float(np.quantile(intervals[intervals > 0], 0.25)) if (intervals > 0).any() else 0.0
