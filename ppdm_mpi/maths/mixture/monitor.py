"""What a site says about new rows: their density, their regime, whether to raise an alarm, and why."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.mixture.calibration import Calibration
from ppdm_mpi.maths.mixture.model import Mixture, normalise

FALSE_ALARMS = 0.01
MOST_CULPRITS = 3


@dataclass(frozen=True)
class Scores:
    """One entry for each of n rows."""

    log_density: Floats  # in the data's own units, of the values that are present
    regime: Ints  # the likeliest atom
    p_value: Floats  # the share of this site's normal rows that are at least as unusual
    alarm: NDArray[np.bool_]
    blame: Floats  # (n, variables): the rise in log-density were that variable alone to be put right

    @cached_property
    def culprits(self) -> dict[int, list[int]]:
        """For each row with an alarm, the variables with at least half the worst one's blame, worst first."""
        rows = np.flatnonzero(self.alarm)
        order = np.argsort(-self.blame[rows], axis=1, kind="stable")[:, :MOST_CULPRITS]
        nats = self.blame[rows[:, None], order]
        counts = (nats >= nats[:, :1] / 2).sum(axis=1)
        return {row: ranked[:n] for row, ranked, n in zip(rows.tolist(), order.tolist(), counts, strict=True)}


@dataclass(frozen=True)
class Monitor:
    """A site's private density with its calibration."""

    mixture: Mixture
    calibration: Calibration

    def score(self, X: Floats, false_alarms: float = FALSE_ALARMS) -> Scores:
        """Score the rows X (n, d), in which NaN is a missing value."""
        check_rate(false_alarms)
        family = self.mixture.family
        log_density, surprises, regime = np.empty(len(X)), np.empty(len(X)), np.empty(len(X), np.int64)
        blame, start = np.empty((len(X), family.columns.variable[-1] + 1)), 0
        for tile in self.mixture.map(self._score_tile, X):
            rows = slice(start, start + len(tile[0]))
            log_density[rows], surprises[rows], regime[rows], blame[rows] = tile
            start = rows.stop
        p_value = self.calibration.p_values(surprises)
        return Scores(log_density, regime, p_value, p_value <= false_alarms, blame)

    def _score_tile(self, Z: Floats) -> tuple[Floats, Floats, Ints, Floats]:
        joint = self.mixture.joint(Z)
        logs = joint.log_densities
        log_density = normalise(logs)[1]
        # Every atom gets a say, because a fault can carry a row into a regime that it is not in.
        repaired = normalise(logs[:, None, :] + self.mixture.family.gains(self.mixture.atoms, Z))[1]
        blame = np.maximum(repaired - log_density, 0.0)
        return log_density, -normalise(joint.as_if_complete)[1], logs.argmax(axis=0), blame.T


def check_rate(false_alarms: float) -> None:
    if not 0 < false_alarms < 1:
        raise InputError(f"the false-alarm rate must lie between 0 and 1 (0.01 is 1%), not {false_alarms}")
