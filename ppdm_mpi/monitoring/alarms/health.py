"""Dead and stuck sensors. A density cannot see them: it integrates gaps out, and likes a typical value.

A sensor is dead, or stuck, once it has had no value, or the same one, for several times as long as it ever
did in the site's normal rows. A row with no value at all is dead at once.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.monitoring.alarms.habits import Habits
from ppdm_mpi.monitoring.alarms.runs import run_lengths
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

STATES = ("", "dead", "stuck")
DEAD, STUCK = 1, 2
SHORTEST_PAUSE = 10  # rows; a single sensor that pauses for fewer is never reported
# A pause is reported at this many times the longest in the normal rows:
STILL, GAP, FROZEN = 6, 3, 3


class Health:
    """Follows consecutive batches of rows."""

    CARRIED = ("still", "gaps", "frozen")

    def __init__(self, habits: Habits) -> None:
        self.habits = habits
        self.still: Ints = np.zeros(len(habits.mean), np.int64)
        self.gaps: Ints = np.zeros(len(habits.mean), np.int64)
        self.frozen = 0

    def check(self, X: Floats, steps: Floats, restarts: Flags) -> tuple[NDArray[np.int8], Flags]:
        """Each value's state (n, d), and the rows (n,) in which no sensor is alive."""
        habits, missing, same = self.habits, np.isnan(X), steps == 0
        empty = np.asarray(missing.all(axis=1))
        still = run_lengths(same, self.still)
        gaps = run_lengths(missing & ~restarts[:, None], self.gaps)
        frozen = run_lengths((same | missing).all(axis=1) & ~empty, self.frozen)
        self.still, self.gaps, self.frozen = still[-1], gaps[-1], frozen[-1]

        all_stuck = (frozen + 1 >= FROZEN * habits.longest_frozen) & (habits.longest_frozen > 0)
        all_stuck &= (same & (habits.variance > 0)).sum(axis=1) >= min(2, np.count_nonzero(habits.variance))
        states = np.zeros(X.shape, np.int8)
        states[_too_long(still + 1, STILL * habits.longest_still)] = STUCK
        states[all_stuck[:, None] & same & (habits.variance > 0)] = STUCK
        states[_too_long(gaps, GAP * habits.longest_gap) | empty[:, None]] = DEAD
        return states, empty | all_stuck


def _too_long(rows: Ints, limits: Floats) -> Flags:
    return (rows >= np.maximum(limits, SHORTEST_PAUSE)) & (limits > 0)
