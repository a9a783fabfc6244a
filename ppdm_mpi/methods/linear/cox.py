"""Cox's model, stratified by site, and the test of its proportional hazards.

Each site has a baseline hazard of its own, so no risk set spans two sites, and the partial likelihood is a
sum over the sites like any other. With the mean z̄ and covariance V of the risk set, weighted by exp(score),

    gradient = -Σ_events (z - z̄),    Hessian = Σ_events V.

The test asks whether the terms z·g(t) would improve the model, where g(t) is the share of average rows that
have had the event by the time t. It is Grambsch and Therneau's score test, for which all sites learn the same
sums with the factors g and g² on each event.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.linear.inference import joint_tests
from ppdm_mpi.methods.linear.likelihood import Derivatives, Likelihood
from ppdm_mpi.numerics import lapack, symmetric
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.outcomes.survival import follow_up
from ppdm_mpi.outcomes.survival.baseline import Baseline
from ppdm_mpi.outcomes.survival.risk_sets import RiskSets, ever_at_risk, relative_risks
from ppdm_mpi.outcomes.targets import Labels
from ppdm_mpi.privacy import limits

TRENDS = Release(
    "trends in time",
    "To test for proportional hazards, all sites learned the gradient and the Hessian once more, with later "
    "events weighted more.",
    detailed=True,
)


class Cox(Likelihood):
    """y is as in `follow_up`, and the score is the log hazard ratio."""

    family = "cox"
    separation = "can tell without error which of some rows have the event first, or never"
    stratified = True

    @property
    def kinds(self) -> Ints:
        return follow_up.events(self.y).astype(np.int64)

    @property
    def events(self) -> float:
        return float(self.weights @ self.kinds)

    @staticmethod
    def informative(y: Labels) -> Flags:
        return ever_at_risk(y)

    def derivatives(self, B: Floats, factors: Floats | None = None) -> Derivatives:
        """Only the events' `factors` count."""
        loss, residuals, (hessian,) = self._sums(B, [np.ones(len(self.y)) if factors is None else factors])
        return Derivatives(loss, -residuals.sum(axis=0), hessian)

    def trends(self, B: Floats, g: Floats) -> Floats:
        """The sums for the test as one vector, given each row's g."""
        _, residuals, hessians = self._sums(B, [g, g * g])
        return np.concatenate([g[self._sets.rows] @ residuals, *map(lapack.pack, hessians)])

    def gradients(self, B: Floats, parts: Ints, count: int) -> Floats:
        sets, Z, (_, ratios, hazards, means) = self._sets, self.design, self._at_events(B)
        by_row = ratios * (Z * sets.accrued(hazards) - sets.accrued(hazards * means))
        by_row[sets.rows] -= self.weights[sets.rows, None] * (Z[sets.rows] - sets.tie_means(means))
        found = np.zeros((count, len(B)))
        np.add.at(found, parts, by_row)
        return found

    @cached_property
    def _sets(self) -> RiskSets:
        return RiskSets(self.y)

    @cached_property
    def _event_weights(self) -> Floats:
        return self._sets.tie_means(self.weights[self._sets.rows, None])

    def _at_events(self, B: Floats) -> tuple[float, Floats, Floats, Floats]:
        """The loss, and each row's weighted hazard ratio; and at each event the baseline's step, and z̄."""
        sets, risks = self._sets, relative_risks(self.scores(B))
        ratios = self.weights[:, None] * np.exp(risks)
        totals = sets.sums(ratios)
        loss = np.sum(self._event_weights * np.log(totals)) - self.weights[sets.rows] @ risks[sets.rows, 0]
        return float(loss), ratios, self._event_weights / totals, sets.sums(ratios * self.design) / totals

    def _sums(self, B: Floats, factors: Sequence[Floats]) -> tuple[float, Floats, list[Floats]]:
        """The loss, each event's weighted z - z̄, and the Hessian under each of the rows' factors."""
        sets, Z, (loss, ratios, hazards, means) = self._sets, self.design, self._at_events(B)
        hessians = [
            Z.T @ (Z * (ratios * sets.accrued(hazards * f))) - means.T @ (means * (self._event_weights * f))
            for f in (each[sets.rows, None] for each in factors)
        ]
        return loss, self.weights[sets.rows, None] * Z[sets.rows] - self._event_weights * means, hessians


async def proportional_hazards(
    fed: Federation,
    own: Cox,
    B: Floats,
    inverse: Floats,
    baseline: Baseline,
    terms: Sequence[str],
    isolable: int,
) -> dict[str, Any] | None:
    """The test of all columns, with that of each of the `terms` to which they belong. None if there is none.

    `inverse` is that of the Hessian at the minimum B.
    """
    p = len(B)
    if 2 * p > limits.most_features(isolable):
        return None
    g = -np.expm1(-baseline.cumulative(follow_up.times(own.y)))
    total = await fed.sum(TRENDS.at(2 * p, isolable), own.trends(B, g))
    score, (mixed, square) = total[:p], map(symmetric.unpacked, np.split(total[p:], 2))
    variance = square - mixed @ inverse @ mixed
    # A term whose events all fall at one time has no trend.
    if not (variance.diagonal() > 1e-9 * square.diagonal()).all():
        return None
    whole = joint_tests(score, variance, [""] * p)
    return whole[""] | {"terms": joint_tests(score, variance, terms)} if whole else None
