"""How each column behaves at one site: its spread, its steps from row to row, its drift and its pauses.

None of this is ever sent.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.monitoring.alarms.runs import longest_run
from ppdm_mpi.numerics.arrays import Flags, Floats

BLOCKS = 4  # of time, for finding drift and for calibrating
DRIFT_SHARE = 0.3  # a column drifts if the blocks' means explain this share of its variance
FEWEST_ROWS = 40  # with fewer, the blocks' means differ that much by chance
DRIFT_ROOM = 400.0  # a drifting column may wander √400 = 20 times as far as it has so far
JUMP = 25.0  # a step whose square is this many times the mean may be a change of regime, which is no drift


@dataclass(frozen=True)
class Habits:
    """Each array is (d,), in the data's own units. A pause of 0 means that the column is not watched."""

    mean: Floats
    variance: Floats
    step: Floats  # the mean square of the change from one row to the next
    drift: Floats  # the variance of the blocks' means, or 0 if the column does not drift
    longest_still: Floats  # the most rows in a row with the same value
    longest_gap: Floats  # one more than the most rows in a row with no value
    longest_frozen: float  # the most rows in a row that were the same in every column

    @classmethod
    def of(cls, X: Floats, restarts: Flags | None) -> Habits:
        """From a site's normal rows (n, d). `restarts` (n,) is None if they are in no particular order."""
        found, frozen, varied = np.zeros((6, X.shape[1])), np.ones(len(X), bool), False
        for j in range(X.shape[1]):
            column = np.ascontiguousarray(X[:, j])
            missing = np.isnan(column)
            if missing.all():
                continue
            values = column[~missing] if missing.any() else column
            still, known = np.r_[False, column[1:] == column[:-1]], np.empty(0)
            if restarts is not None:
                steps = np.diff(column, prepend=np.nan)
                still, known = still & ~restarts, steps[~(np.isnan(steps) | restarts)]
            frozen &= still | missing
            longest, distinct = longest_run(still) + 1, len(np.unique(values[:2000]))
            varied |= distinct >= 20
            # Only a lively column can be stuck. Shuffled rows hide long pauses, so it must seldom repeat.
            if restarts is None:
                lively = longest <= 3 and distinct >= max(min(len(values), 2000) / 2, 20)
            else:
                lively = len(known) >= 20 and still.sum() < 0.7 * len(known)
            step = float(np.mean(known**2)) if len(known) else 0.0
            variance = values.var() if distinct > 1 or np.ptp(values) else 0.0
            drift = _drift(values, step) if step else 0.0
            found[:, j] = values.mean(), variance, step, drift, longest * lively, longest_run(missing) + 1
        longest = longest_run(frozen) + 1
        # Coarse rows repeat by chance, so whole rows can freeze only if some column is varied.
        watched = varied and (restarts is not None or longest <= 3)
        return cls(found[0], found[1], found[2], found[3], found[4], found[5], float(longest * watched))

    @property
    def room(self) -> Floats:
        """The variance that a drifting column is allowed on top of an atom's own."""
        return DRIFT_ROOM * self.drift

    def merged(self, later: Habits, share: float) -> Habits:
        """These habits and those of later rows, which make up `share` of the result."""
        old, new = self.longest_gap > 0, later.longest_gap > 0  # the columns that had any value
        shares = np.where(old, share * new, 1.0)

        def mixed(before: Floats, after: Floats) -> Floats:
            return (1 - shares) * before + shares * after

        return Habits(
            mixed(self.mean, later.mean),
            mixed(self.variance, later.variance) + shares * (1 - shares) * (self.mean - later.mean) ** 2,
            mixed(self.step, later.step),
            np.maximum(self.drift, later.drift),
            _longer(self.longest_still, later.longest_still),
            _longer(self.longest_gap, later.longest_gap),
            float(_longer(np.array(self.longest_frozen), np.array(later.longest_frozen))),
        )


def _longer(before: Floats, after: Floats) -> Floats:
    """The longer pause. What is no longer watched in the later rows stays unwatched."""
    return np.where(after > 0, np.maximum(before, after), 0.0)


def _drift(values: Floats, step: float) -> float:
    """The variance of the blocks' means, if it is large. Each stretch between two jumps is centred first."""
    if len(values) < FEWEST_ROWS:
        return 0.0
    variance = values.var()
    stretch = np.cumsum(np.diff(values, prepend=values[0]) ** 2 > max(JUMP * step, variance / 4))
    centred = values - (np.bincount(stretch, values) / np.bincount(stretch))[stretch]
    between = float(np.var([block.mean() for block in np.array_split(centred, BLOCKS)]))
    return between if between > DRIFT_SHARE * variance else 0.0
