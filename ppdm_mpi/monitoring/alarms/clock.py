"""Gaps in time. A *restart* is a row with no usable row before it: the first, or one after a gap."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ppdm_mpi.data.time_order import elapsed
from ppdm_mpi.numerics.arrays import Flags, Floats

GAP = 5.0  # usual intervals without a row
PACE_ROWS = 20  # the last intervals, which tell the rows' own pace
OTHER_UNIT = 500.0  # a history that is this much slower than the rows counted its time in another unit


def longest_interval(times: Floats) -> float:
    """The longest time between two rows that is no gap. 0 if the times do not tell."""
    intervals = np.diff(times[~np.isnan(times)])
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return 0.0
    return float(max(GAP * np.median(intervals), 2 * np.quantile(intervals, 0.9)))


class Clock:
    """Finds the restarts in consecutive batches of rows. A row without a time follows the one before it.

    A gap is long both for the history and for the rows just before it, which may come at another rate.
    """

    CARRIED = ("last", "started", "recent")

    def __init__(self, longest: float) -> None:
        self.longest, self.last, self.started = longest, np.nan, False
        self.recent = np.full(PACE_ROWS, np.nan)

    def restarts(self, rows: int, times: Floats | None) -> Flags:
        found = np.zeros(rows, bool)
        if times is not None and len(timed := np.flatnonzero(~np.isnan(times))):
            intervals = np.abs(elapsed(times[timed], self.last))
            moved = intervals > 0
            found[timed[moved]] = intervals[moved] > self._limits(intervals[moved])
            self.last = times[timed[-1]]
        if rows and not self.started:
            found[0] = self.started = True
        return found

    def _limits(self, intervals: Floats) -> Floats:
        """`longest_interval` of the few before each. NaN for the very first, which is no gap."""
        padded = np.append(self.recent, intervals)
        self.recent = padded[-PACE_ROWS:].copy()
        before = np.sort(sliding_window_view(padded, PACE_ROWS)[:-1], axis=1)
        top, rows = np.maximum((~np.isnan(before)).sum(axis=1) - 1, 0), np.arange(len(before))
        own = np.maximum(GAP * before[rows, top // 2], 2 * before[rows, 9 * top // 10])
        return np.where(self.longest > OTHER_UNIT * own, own, np.maximum(own, self.longest))
