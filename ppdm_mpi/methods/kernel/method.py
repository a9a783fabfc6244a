"""`--method committee` and `--method pooled`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.committee import fitting
from ppdm_mpi.methods.kernel.learner import VOTING_ERRORS, KernelLearner, prepare_tuner
from ppdm_mpi.methods.kernel.pooled import solvers
from ppdm_mpi.methods.kernel.predictor import KernelPredictor
from ppdm_mpi.methods.kernel.tuning import gaussian, laplace, scoring, wide
from ppdm_mpi.options import declared
from ppdm_mpi.study import calibration
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.method import Learner, Method, Task
from ppdm_mpi.study.model import Model
from ppdm_mpi.study.settings import Settings

#: With so many features a kernel does nearly as well as with any number.
ENOUGH_FEATURES = 200
#: Tuning on folds needs so many isolable rows, in classes that have so many each.
FOLDED_ROWS, FOLDED_CLASS_ROWS = 35, 12


class PooledRidge(Method):
    predictor = KernelPredictor
    follows_smallest_class = True

    def releases(self, settings: Settings) -> list[Release]:
        of_kernel = (laplace if settings.family == "laplace" else gaussian).releases(settings)
        return [*scoring.RELEASES, *of_kernel, *self._fit_releases(settings), *calibration.RELEASES]

    def _fit_releases(self, settings: Settings) -> list[Release]:
        return list(solvers.RELEASES)

    async def prepare(self, task: Task) -> Learner:
        learner = KernelLearner(task, await prepare_tuner(task))
        await learner.tune()
        return learner

    def check(self, settings: Settings, shares_rows: bool, has_basis: bool) -> None:
        if settings.exact and has_basis:
            raise FederationError("--basis does not apply to --modules exact, whose centres are the rows")
        if settings.exact and not shares_rows:
            raise FederationError(
                "--modules exact sends every site's training rows to every other site, and stores them in "
                "the model. Add --allow-row-sharing if that is permitted, or use --modules basis"
            )

    async def check_width(self, fed: Federation, settings: Settings, rows: int, columns: int) -> None:
        if settings.family == "laplace":
            await wide.refuse_hopeless_width(fed, rows, columns)

    def reads_gaps(self, settings: Settings) -> bool:
        return settings.family == "laplace"

    def features_wanted(self, columns: int) -> int:
        return ENOUGH_FEATURES

    def can_fold(self, fed: Federation, census: Census) -> bool:
        by_class = census.isolable.by_class
        return not fed.limited or by_class[by_class >= FOLDED_CLASS_ROWS].sum() >= FOLDED_ROWS

    def summary(self, model: Model) -> dict[str, Any]:
        """`kernel_features` counts the landmarks and ramps of the final fit, which has the most of any."""
        predictor, settings = model.predictor, model.trained.settings
        assert isinstance(predictor, KernelPredictor)
        features = None if settings.exact else len((predictor.network or predictor.modules[0]).weights)
        return {"title": "Pooled ridge", "kernel": settings.family, "kernel_features": features}

    def facts(self, summary: Mapping[str, Any]) -> dict[str, str]:
        facts = {
            "kernel": summary["kernel"],
            "sigma": f"{summary['sigma']:.4g}",
            "ridge": f"{summary['ridge']:.3g}",
            "meta ridge": summary["meta_ridge"] and f"{summary['meta_ridge']:.3g}",
            "landmarks": summary["basis_size"] and f"{summary['basis_size']:,}",
            "scaling": summary["kernel"] == "gaussian" and summary["scaling"],
            "class weights": summary["class_weight"],
        }
        return {name: value for name, value in facts.items() if value}


class Committee(PooledRidge):
    def _fit_releases(self, settings: Settings) -> list[Release]:
        return [*fitting.releases(settings), VOTING_ERRORS]

    def alternatives(self, settings: Settings) -> dict[str, Settings]:
        options = declared(Settings)
        own = {name: each for name, each in options.items() if each.only_for == ("committee",)}
        plain = replace(settings, **{name: each.default for name, each in own.items()})
        pooled = replace(plain, method="pooled")
        if not (
            given := [each.flag_name for name, each in own.items() if getattr(settings, name) != each.default]
        ):
            return {"--method pooled": pooled}
        without = f"without {' and '.join(given)}"
        return {f"the same {without}": plain, f"--method pooled {without}": pooled}

    def summary(self, model: Model) -> dict[str, Any]:
        settings = model.trained.settings
        return super().summary(model) | {
            "title": f"Committee ({settings.combiner}) of {settings.modules} modules"
        }

    def report_sections(self, model: Model, summary: Mapping[str, Any]) -> str:
        from ppdm_mpi.methods.kernel.report import committee_sections  # Jinja is slow to import

        return committee_sections(model, summary)


COMMITTEE, POOLED = Committee(), PooledRidge()
