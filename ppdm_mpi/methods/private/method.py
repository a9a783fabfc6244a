"""The method that `--epsilon` selects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.private import fitting
from ppdm_mpi.methods.private.predictor import PrivatePredictor
from ppdm_mpi.privacy.noise import NoisySums
from ppdm_mpi.privacy.refusals import refusal
from ppdm_mpi.privacy.rows import PrivateRows
from ppdm_mpi.study.method import NoisyFit, NoisyMethod
from ppdm_mpi.study.model import Model
from ppdm_mpi.study.settings import Settings


class PrivateKernel(NoisyMethod):
    predictor = PrivatePredictor

    def releases(self, settings: Settings) -> tuple[Release, ...]:
        return fitting.releases(settings.outcome.numeric)

    def check(self, settings: Settings, shares_rows: bool, has_basis: bool) -> None:
        if shares_rows:
            raise refusal("--allow-row-sharing", "no row may be shared")
        if has_basis:
            raise refusal(
                "--basis", "a dictionary is fitted without noise, and the model would hold its atoms"
            )

    def check_schema(self, settings: Settings, columns: ColumnOptions) -> None:
        if (classes := columns.declared.classes) and not columns.numeric_label:
            if len(classes.levels) < 2:
                raise FederationError('the schema file must list at least two "classes"')
            settings.positive_among(classes.levels)
        fitting.check_width(columns.declared)

    async def fit(self, sums: NoisySums, rows: PrivateRows) -> NoisyFit:
        return await fitting.fit_private(sums, rows)

    def summary(self, model: Model) -> dict[str, Any]:
        assert isinstance(model.predictor, PrivatePredictor)
        return {"title": f"Private {model.trained.settings.outcome.noun}", "account": model.predictor.account}

    def text(self, summary: Mapping[str, Any]) -> list[str]:
        colluders = summary["colluders"]
        against = f", against {colluders} colluding site{'s' * (colluders > 1)}" * (colluders > 0)
        return [
            f"Guarantee: ε = {summary['epsilon']:g} and δ = {summary['delta']:g} for each row{against}",
            "Validation error: not measured, since that would spend budget. Test on other rows.",
        ]


PRIVATE = PrivateKernel()
