"""One repeat of one row of the committee paper's tables, through the protocols that `ppdm train` runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.data.splitting import partition, stratified_split
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.methods.kernel.networks.exact import fit_exact
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.predictor import KernelPredictor, Weighted
from ppdm_mpi.network.scheduler import simulate
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.targets import Classes
from ppdm_mpi.study.fitting import fit_model
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.settings import Settings

TEST_FRACTION = 0.3
OTHER_COMBINERS = ("per-class", "constrained", "stacking", "average")


@dataclass(frozen=True)
class Experiment:
    modules: str = "exact"
    scaling: str = "standard"
    divisor: str = "class"
    #: Also try the other combiners on the committee's modules, and bagging.
    combiners: bool = False

    def errors(
        self, X: Floats, y: Ints, sites: int, terms: Terms, rng: np.random.Generator
    ) -> dict[str, float]:
        """Each method's test error in per cent, on one random split. Test rows take no part in training."""
        training, test = stratified_split(y, TEST_FRACTION, rng)
        parts = [training[part] for part in partition(X[training], None, sites, "paper", rng)]
        terms, classes = (
            replace(terms, seed=int(rng.integers(2**31)), allow_row_sharing=True),
            int(y.max()) + 1,
        )

        def fit(settings: Settings, parts: Sequence[Ints] = parts) -> tuple[KernelPredictor, Settings]:
            async def program(site: Site) -> Trained:
                rows = parts[site.index]
                data = SiteData.of_arrays(X[rows], y[rows], classes)
                return await fit_model(Federation(site, terms), data, settings, hold_out=False)

            trained = simulate(len(parts), program)[0]
            assert isinstance(trained.predictor, KernelPredictor)
            return trained.predictor, trained.settings

        public = Settings(kernel="gaussian", scaling=self.scaling, keep_modules=True)
        committee, tuned = fit(replace(public, modules=self.modules, divisor=self.divisor))
        single, single_tuned = fit(replace(public, modules="exact", combiner="average"), [training])
        models = {
            "committee": committee,
            "single": single,
            "pooled": fit(Settings(method="pooled", kernel="gaussian", scaling=self.scaling))[0],
        }
        if self.combiners:
            models |= {
                name: fit(replace(tuned, combiner=name, meta_ridge=None))[0] for name in OTHER_COMBINERS
            }
            models["bagging"] = _bagged(single, single_tuned, X[training], y[training], sites, rng)

        hits = {"vote": committee.module_hits(X[test], y[test])[-1]}
        hits |= {
            name: (model.scores(X[test]).argmax(axis=1) == y[test]).sum() for name, model in models.items()
        }
        return {name: float(100 * (1 - right / len(test))) for name, right in hits.items()}


def _bagged(
    single: KernelPredictor, settings: Settings, X: Floats, y: Ints, count: int, rng: np.random.Generator
) -> KernelPredictor:
    """The mean of networks on bootstrap samples of all the rows, with the single network's settings."""
    assert settings.sigma and settings.ridge
    scaled, modules = single.scaler.apply(X), []
    for drawn in rng.integers(len(y), size=(count, len(y))):
        rows = Rows(scaled[drawn], y[drawn], Classes(np.ones(single.classes)), np.arange(0))
        modules.append(fit_exact(rows, settings.sigma, settings.ridge)[0])
    return KernelPredictor(
        single.scaler, Weighted(np.full((count, single.classes), 1 / count)).merged(modules)
    )
