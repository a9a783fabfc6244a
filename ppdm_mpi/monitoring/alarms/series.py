"""The three signals of rows in time order, and the one score that they give.

    level_t   how unusual row t is under the site's density, on the scale of `calibration`
    step_t    the mean over columns of (x_t - x_t-1)² / that column's usual square
    trend_t   Σ_i w_i·(level + min(step, 25)) at row t - i, with weights that fall linearly over 12 rows

The level catches a sharp fault, the step a jump that the level forgives in a drifting column, and the trend
a faint fault that lasts. Each signal is calibrated to a rarity, -log p, and gets a share of the false alarms:

    score_t = max over signals of (rarity + log share)
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.monitoring.alarms.runs import run_lengths, running_maxima
from ppdm_mpi.numerics.arrays import Flags, Floats

#: The shares of level, step and trend. They add up to more than 1, because the signals often alarm together.
SHARES = np.array([0.4, 0.4, 0.6])
WINDOW = 12
WEIGHTS = np.arange(WINDOW, 0, -1) / (WINDOW * (WINDOW + 1) / 2)
LARGEST_STEP = 25.0  # in the trend, so that normal changes of regime do not raise its threshold
CALM_ROWS = 30  # without an alarm, after which an event closes and drift is taken as normal again
USUAL = 1.0  # the mean of a level, and of a step; it stands in for what is not known
SEVERE_ROWS, SETTLING_ROWS = 25, 200  # for which a fault must keep a level, and then counts
LEFT_BEHIND, MOST_FORGIVEN = 0.01, 10.0  # as a share of that level, and in all
PLATEAU_ROWS, PLATEAU_RATE, PLATEAU_FORGIVEN = 50, 0.02, 0.5  # see `Plateau`
FARTHEST = 1e100  # usual steps; the square of a longer one could overflow


class Steps:
    """The change from each row to the next, in consecutive batches. It is NaN at a restart."""

    CARRIED = ("last",)

    def __init__(self, dimension: int) -> None:
        self.last = np.full((1, dimension), np.nan)

    def __call__(self, X: Floats, restarts: Flags) -> Floats:
        with np.errstate(over="ignore"):
            steps = np.diff(X, axis=0, prepend=self.last)
        steps[restarts] = np.nan
        self.last = X[-1:].copy()
        return steps


class Smoother:
    """The weighted mean of the last WINDOW rows, in consecutive batches. Before a restart all are `usual`."""

    CARRIED = ("recent", "age")

    def __init__(self, usual: float) -> None:
        self.usual, self.age = usual, 0
        self.recent: Floats | None = None

    def __call__(self, values: Floats, restarts: Flags) -> Floats:
        if self.recent is None:
            self.recent = np.zeros((WINDOW - 1, *values.shape[1:]))
        ages = run_lengths(~restarts, self.age)
        padded, total = np.concatenate([self.recent, values]), np.zeros(values.shape)
        for lag, weight in enumerate(WEIGHTS):
            terms = weight * padded[WINDOW - 1 - lag : len(padded) - lag]
            terms[ages < lag] = weight * self.usual
            total += terms
        self.recent, self.age = padded[1 - WINDOW :].copy(), ages[-1]
        return total


class Settling:
    """Levels less what a severe fault leaves behind, in consecutive batches.

    A machine that has been far from normal for a while comes most of the way back at once, and then settles
    slowly, as it cools. So for some time a small share of the fault's level is forgiven.
    """

    CARRIED = ("levels", "sustained")

    def __init__(self) -> None:
        self.levels, self.sustained = np.zeros(SEVERE_ROWS), np.zeros(SETTLING_ROWS)

    def __call__(self, levels: Floats, restarts: Flags) -> Floats:
        found = []
        for number, part in enumerate(np.split(levels, np.flatnonzero(restarts))):
            if number:
                self.levels, self.sustained = np.zeros(SEVERE_ROWS), np.zeros(SETTLING_ROWS)
            found.append(self._stretch(part))
        return np.concatenate(found)

    def _stretch(self, levels: Floats) -> Floats:
        padded = np.append(self.levels, levels)
        sustained = np.append(self.sustained, -running_maxima(-padded, SEVERE_ROWS)[1:])
        worst = running_maxima(sustained, SETTLING_ROWS)[1:]
        self.levels, self.sustained = padded[-SEVERE_ROWS:].copy(), sustained[-SETTLING_ROWS:].copy()
        return np.maximum(levels - np.minimum(LEFT_BEHIND * worst, MOST_FORGIVEN), np.minimum(levels, USUAL))


class Plateau:
    """Levels less what a spell of mildly unusual rows accounts for, in consecutive batches.

    A busy day keeps every row just beyond the limit, though it is one rare thing and not hundreds. So the
    more of the last rows were beyond it, the more of a level is forgiven: at most half the limit, and never
    to below it. The spell's start still alarms, and so does a fault inside it.
    """

    CARRIED = ("beyond", "age")

    def __init__(self, limit: float) -> None:
        """`limit` is the level that PLATEAU_RATE of normal rows pass."""
        self.limit, self.beyond, self.age = limit, np.zeros(PLATEAU_ROWS, bool), 0

    def __call__(self, levels: Floats, restarts: Flags) -> Floats:
        beyond, ages = np.append(self.beyond, levels > self.limit), run_lengths(~restarts, self.age)
        counts, rows = np.append(0, np.cumsum(beyond)), PLATEAU_ROWS + np.arange(len(levels))
        share = (counts[rows] - counts[rows - np.minimum(ages, PLATEAU_ROWS)]) / PLATEAU_ROWS
        self.beyond, self.age = beyond[-PLATEAU_ROWS:].copy(), ages[-1]
        return np.maximum(levels - PLATEAU_FORGIVEN * self.limit * share, np.minimum(levels, self.limit))


class Anchors:
    """For each row, the last calm row before it, in consecutive batches. A restart is its own anchor."""

    CARRIED = ("last", "calm_rows")

    def __init__(self, dimension: int) -> None:
        self.last, self.calm_rows = np.full((1, dimension), np.nan), CALM_ROWS

    def __call__(self, X: Floats, alarm: Flags, restarts: Flags) -> Floats:
        calm_rows, rows = run_lengths(~alarm, self.calm_rows), np.arange(1, len(X) + 1)
        padded = np.concatenate([self.last, X])
        latest = np.maximum.accumulate(np.where((calm_rows >= CALM_ROWS) | restarts, rows, 0))
        self.last, self.calm_rows = padded[latest[-1:]], calm_rows[-1]
        return padded[np.where(restarts, rows, np.append(0, latest[:-1]))]


def relative_squares(steps: Floats, usual: Floats) -> Floats:
    """(n, d): each step's square over its column's usual one. NaN for a column that never moved."""
    with np.errstate(over="ignore"):
        return np.minimum(np.abs(steps) / np.sqrt(np.where(usual > 0, usual, np.nan)), FARTHEST) ** 2


def signals(levels: Floats, squares: Floats, restarts: Flags, smoother: Smoother | None = None) -> Floats:
    """(3, n): level, step and trend. The `smoother` carries the trend over from the previous batch."""
    known = (~np.isnan(squares)).sum(axis=1)
    step = np.where(known > 0, np.nansum(squares, axis=1) / np.maximum(known, 1), USUAL)
    trend = (smoother or trend_smoother())(levels + np.minimum(step, LARGEST_STEP), restarts)
    return np.stack([levels, step, trend])


def trend_smoother() -> Smoother:
    return Smoother(2 * USUAL)
