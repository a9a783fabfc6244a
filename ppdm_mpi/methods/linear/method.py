"""`--method linear`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ppdm_mpi.data.formula import SITE
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.linear import cox, expansion, fitting, report
from ppdm_mpi.methods.linear.predictor import LinearModel
from ppdm_mpi.study.describing import quantiles
from ppdm_mpi.study.method import Learner, Method, Task
from ppdm_mpi.study.model import Model
from ppdm_mpi.study.settings import Settings


class Linear(Method):
    predictor = LinearModel
    resumable = False
    most_indicators = 250

    def releases(self, settings: Settings) -> tuple[Release, ...]:
        releases: list[Release] = [*fitting.RELEASES]
        if settings.formula:
            releases += quantiles.RELEASES
        if re.search(rf"\b{SITE}\b", settings.formula or ""):
            releases += [expansion.SITE_ROWS, expansion.SITE_SUMS]
        if settings.outcome.timed:
            releases.append(cox.TRENDS)
        return tuple(releases)

    async def prepare(self, task: Task) -> Learner:
        return await fitting.prepare(task)

    def check_features(self, count: int) -> None:
        fitting.refuse_too_many(count)

    def reads_gaps(self, settings: Settings) -> bool:
        return True

    def summary(self, model: Model) -> dict[str, Any]:
        assert isinstance(model.predictor, LinearModel)
        return model.predictor.summary(model.schema.features, model.schema.classes)

    def facts(self, summary: Mapping[str, Any]) -> dict[str, str]:
        named = {name: str(summary[name]) for name in ("formula", "weights", "exposure") if summary[name]}
        return named | ({"ridge": f"{summary['ridge']:.3g}"} if summary["ridge"] else {})

    def text(self, summary: Mapping[str, Any]) -> list[str]:
        return report.coefficients_text(summary)

    def report_sections(self, model: Model, summary: Mapping[str, Any]) -> str:
        from ppdm_mpi.report.page import fill  # Jinja is slow to import

        return fill(__package__, "coefficients.html", **report.sections(summary))


LINEAR = Linear()
