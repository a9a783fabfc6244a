"""The outcome of `--task regress`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation import moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import intervals
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes import assessment
from ppdm_mpi.outcomes.assessment import ASSESSED, Assessment, design_effect
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.outcomes.measures import CALIBRATION, Measure, decimal, significant
from ppdm_mpi.outcomes.number import figures
from ppdm_mpi.outcomes.outcome import Calibration, Outcome
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals
from ppdm_mpi.outcomes.targets import Labels, Number, Target

ERROR_SUMS = Release("error sums", ASSESSED, rows="min-rows")


class NumberOutcome(Outcome):
    numeric, noun, rate = True, "regression", "R²"
    measures: Sequence[Measure] = (
        Measure("r2_within_sites", "R² within sites"),
        Measure("rmse", "RMSE", significant, "RMSE"),
        Measure("mae", "MAE", significant, "MAE"),
        Measure("r2", "R²", decimal, "R²"),
        *CALIBRATION,
    )
    figure_releases: Sequence[Release] = figures.RELEASES
    training_releases: Sequence[Release] = (*moments.RELEASES, ERROR_SUMS, *assessment.RELEASES)

    def describe(self, classes: Sequence[str]) -> str:
        return "a number"

    async def target(self, fed: Federation, y: Labels, counts: Ints) -> Target:
        found = await moments.column_moments(fed, y[:, None])
        if not found.std[0] > 0:
            raise FederationError("all rows at all sites have the same label, so there is nothing to predict")
        return Number(float(found.mean[0]), float(found.std[0]))

    def predict(
        self, scores: Floats, calibration: Calibration, classes: Sequence[str], decision: Decision
    ) -> tuple[Labels, Floats]:
        return scores[:, 0], scores[:, :0]

    async def measure(
        self, totals: Totals, own: Predictions, detail: Detail, curve_rows: int | None
    ) -> Figures:
        return await figures.measure_regression(totals, own, curve_rows)

    async def assess(self, fed: Federation, target: Target, own: Predictions, method: str) -> Assessment:
        assert isinstance(target, Number)
        wanted = target.encode(own.y)[:, 0]
        squares = np.square(((own.predicted - own.y) / target.scale).clip(-1e3, 1e3))
        terms = [np.ones(len(own)), squares, np.square(squares), np.sqrt(squares), wanted, np.square(wanted)]
        n, *sums = (await Totals.of(fed, own).of_terms(ERROR_SUMS, terms)).tolist()
        mse, fourth, mae, mean, square = (total / n for total in sums)
        spread, variance = max(fourth - mse**2, 0.0), max(square - mean**2, 1e-12)
        widening = await design_effect(fed, own.groups, squares - mse, n * spread)
        low, high = intervals.for_loss(mse, widening * spread / n, n / widening)
        found = {
            "rmse": target.scale * math.sqrt(mse),
            "rmse_interval": [target.scale * math.sqrt(low), target.scale * math.sqrt(high)],
            "mae": target.scale * mae,
            "r2": 1 - mse / variance,
        }
        error, low, high = (min(loss / variance, 1.0) for loss in (mse, low, high))
        return Assessment(method, round(n), error, (low, high), None, found)


NUMBER = NumberOutcome()
