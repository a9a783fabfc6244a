"""Moving a site's density towards new normal rows, without the old ones.

An atom's parameters and its count of rows say all that the old rows did, so the site's adapted atoms become
the prior of a few private EM steps. The old rows count for at most as many as the new ones, or for 500 if
that is more. An atom that no new row falls in stays as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppdm_mpi.monitoring.alarms.calibration import Calibration
from ppdm_mpi.monitoring.alarms.habits import FEWEST_ROWS
from ppdm_mpi.monitoring.alarms.holdout import SHARED_ROWS, HeldOut, History
from ppdm_mpi.monitoring.alarms.monitor import Monitor
from ppdm_mpi.monitoring.atoms.mixture import Mixture
from ppdm_mpi.numerics.arrays import Floats, Ints

REMEMBERED_ROWS = 500
STEPS = 5


@dataclass(frozen=True)
class Update:
    """The sums from which a site's updated densities follow."""

    earlier: Sequence[Mixture]  # with the shared atoms, and with the adapted ones
    old_rows: float  # what the old rows count for
    before: Mixture  # what gave the responsibilities
    own: Floats  # (K, width): the new rows' Σ r·T

    def sums(self, X: Floats) -> Floats:
        return self.before.expect(X)[0]

    def both(self, without: Floats | float = 0.0) -> tuple[Mixture, Mixture]:
        (shared, adapted), own = self.earlier, self.own - without
        old = self.old_rows * adapted.weights
        shared = Mixture.from_counts(shared.family, shared.atoms, old + own[:, 0])
        return shared, replace(adapted.adapted(own, (old + SHARED_ROWS)[:, None]), weights=shared.weights)


def updated(
    monitors: Sequence[Monitor],
    rows: int,
    history: History,
    fleet_tails: Ints,
    rng: np.random.Generator,
) -> list[Monitor]:
    """The monitors of a site that has seen `rows` rows, after the new `history` too."""
    X, earlier = history.X, [monitor.mixture for monitor in monitors]
    old_rows, mixture = min(rows, max(len(X), REMEMBERED_ROWS)), earlier[1]
    for _ in range(STEPS):
        last = Update(earlier, old_rows, mixture, mixture.expect(X)[0])
        mixture = last.both()[1]

    habits, interval = monitors[0].habits, monitors[0].longest_interval
    if habits is None:
        habits = history.habits
    elif len(X) >= FEWEST_ROWS:
        habits, interval = habits.merged(history.habits, len(X) / (len(X) + old_rows)), 0.0
    interval = interval or history.longest_interval or monitors[0].longest_interval
    held = HeldOut.of(last, history, habits, rng)
    old_tails = old_rows * np.exp(-np.array([monitor.calibration.rarity for monitor in monitors]))
    calibrations = map(Calibration.from_counts, held.levels, fleet_tails + held.tails, old_tails + held.tails)
    return [
        Monitor(*pair, habits, interval, rows + len(X))
        for pair in zip(held.mixtures, calibrations, strict=True)
    ]
