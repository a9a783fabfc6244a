"""The baseline hazard: that of a row whose risk is 0, over all sites together.

It is constant within each of the common `intervals`, where it is

    Σ events / Σ exp(risk)·(the row's time in the interval).

All sites learn both sums. A row survives to the time t with the probability exp(-exp(risk)·∫₀ᵗ hazard).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.survival import intervals
from ppdm_mpi.outcomes.survival.follow_up import events, times

TIME_AT_RISK = Release(
    "time at risk",
    "All sites learned the federation's events and time at risk in each common interval of time.",
    rows="min-rows",
)
RELEASES = (TIME_AT_RISK, *intervals.RELEASES)

_WILDEST_RISK = 50.0


@dataclass(frozen=True)
class Baseline:
    #: Each interval's start, from 0 up, and its hazard. The last is open.
    starts: Floats
    hazards: Floats
    #: About where follow-up ends: the last start, and twice the mean follow-up beyond it.
    horizon: float

    def cumulative(self, at: ArrayLike) -> Floats:
        accrued = np.r_[0, np.cumsum(self.hazards[:-1] * np.diff(self.starts))]
        place = np.searchsorted(self.starts, at, "right") - 1
        return np.asarray(accrued[place] + self.hazards[place] * np.subtract(at, self.starts[place]))

    def survival(self, risks: Floats, at: ArrayLike) -> Floats:
        """(rows, times): the probability of no event up to each time."""
        return np.exp(-np.outer(_ratios(risks), self.cumulative(at)))

    def to_json(self) -> dict[str, Any]:
        return {"starts": self.starts.tolist(), "hazards": self.hazards.tolist(), "horizon": self.horizon}

    @classmethod
    def from_json(cls, value: Any) -> Baseline:
        """Raises KeyError, TypeError or ValueError for anything that `to_json` cannot have written."""
        starts, hazards = both = np.array([value["starts"], value["hazards"]], np.float64)
        spans = np.diff([*starts, horizon := float(value["horizon"])])
        if starts[0] != 0 or not np.isfinite([*both.flat, horizon]).all() or min(*spans, *hazards) < 0:
            raise ValueError("its baseline hazard is wrong")
        return cls(starts, hazards, horizon)


async def estimate_baseline(fed: Federation, y: Floats, risks: Floats, weights: Floats) -> Baseline:
    ends, followed = await intervals.agree_on_intervals(fed, y), times(y)
    starts, last = np.r_[0, ends], np.searchsorted(ends, followed)
    within, ratios = followed - starts[last], weights * _ratios(risks)
    happened, leaving, partly = (
        np.bincount(last, each, len(starts)) for each in (weights * events(y), ratios, ratios * within)
    )
    at_risk = partly + np.r_[leaving[:0:-1].cumsum()[::-1] * np.diff(starts), 0]
    beyond = within[last == len(ends)]
    *sums, rows, further = await fed.sum_exact(TIME_AT_RISK, [*happened, *at_risk, len(beyond), beyond.sum()])
    happened, at_risk = np.reshape(sums, (2, -1))
    return Baseline(starts, happened / at_risk.clip(1e-100), float(starts[-1] + 2 * further / rows))


def _ratios(risks: Floats) -> Floats:
    return np.exp(risks.clip(-_WILDEST_RISK, _WILDEST_RISK))
