"""The paper's choice: a Gaussian kernel on standardised features, with σ and γ tuned by leave-one-out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.methods.kernel.sizes import size_for_part
from ppdm_mpi.methods.kernel.tuning import gaussian_search
from ppdm_mpi.methods.kernel.tuning.choice import KernelChoice, Part, Tuner
from ppdm_mpi.methods.kernel.tuning.landmarks import LANDMARKS, ROWS_PER_FEATURE, class_gaussians, has_mixture
from ppdm_mpi.methods.kernel.tuning.landmarks import RELEASES as OF_LANDMARKS
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.gaussians import Gaussians, draw_landmarks
from ppdm_mpi.numerics.scaling import Scaler
from ppdm_mpi.study.selection import SAMPLE_SIZES, most_features
from ppdm_mpi.study.settings import Settings

LARGE_ROWS = 10_000


def releases(settings: Settings) -> list[Release]:
    return [*(() if settings.exact else OF_LANDMARKS), SAMPLE_SIZES, *gaussian_search.releases(settings)]


class GaussianTuner(Tuner):
    @property
    def learns_from_labels(self) -> bool:
        """It learns σ, γ and the classes' moments, which tell little once the rows far outnumber those."""
        settings, census = self.settings, self.census
        if settings.exact:
            return census.rows <= LARGE_ROWS and not (settings.sigma and settings.ridge)
        return census.rows <= max(LARGE_ROWS, 10 * census.varying**2)

    async def without(self, fold: int, for_all_rows: bool = False) -> KernelChoice:
        part = await Part.of(self.fed, self.rows, self.folds.keys, self.folds.index != fold)
        size = size_for_part(self.settings, self.size, part.size, self.census.rows)
        if not for_all_rows:
            size = min(size, most_features(part.isolable.for_kernel(self.census.varying)))
        return await self._choice(part, size, fold + 1)

    async def final(self, of_folds: Sequence[KernelChoice]) -> KernelChoice:
        part = Part(self.rows, self.folds.keys, self.census.class_counts, self.census.isolable)
        return await self._choice(part, self.size, 0)

    def encoder(self, choice: KernelChoice) -> Scaler:
        return self.census.scaler(choice.scaling)

    def mapped(self, choice: KernelChoice, X: Floats, overwrite: bool = False) -> Floats:
        if choice.scaling == "standard":
            return X
        return np.multiply(X, self._stretch(choice.scaling), out=X if overwrite else None)

    def landmarks(self, choice: KernelChoice) -> Floats:
        return self.mapped(choice, choice.landmarks)

    async def _choice(self, part: Part, size: int, draw: int) -> KernelChoice:
        fed, centres = self.fed, np.empty((0, self.rows.X.shape[1]))
        if size:
            fed.site.enter("drawing the basis")
            if await has_mixture(fed, self.mixture):
                mixture = self.mixture and _standardised(self.mixture, self.census.scaler("standard"))
            else:
                some = await part.thinned(fed, draw) if draw or fed.ceiling < UNLIMITED else part
                # Classes share a Gaussian just where they would with all the rows.
                per_feature = ROWS_PER_FEATURE * some.size / self.census.rows
                mixture = await class_gaussians(fed, some, per_feature)
            drawn = draw_landmarks(mixture, size, fed.seed, draw) if mixture and fed.site.index == 0 else None
            centres = await fed.broadcast(LANDMARKS, drawn)
        if self.folds.grouped:
            # Leave-one-out would judge a row by the rest of its group, so tuning gets one row of each.
            firsts = np.unique(part.keys, return_index=True)[1]
            part = await part.only(fed, np.isin(np.arange(len(part.keys)), firsts))
        census = replace(self.census, class_counts=part.counts, isolable=part.isolable)
        choice = await gaussian_search.tune(fed, self.settings, census, part.rows, centres)
        return KernelChoice(centres, choice.sigma, choice.ridge, scaling=choice.scaling)

    def _stretch(self, scaling: str) -> Floats:
        return self.census.scaler("standard").scale / self.census.scaler(scaling).scale


def _standardised(mixture: Gaussians, scaler: Scaler) -> Gaussians:
    scales = {1: scaler.scale**2, 2: np.outer(scaler.scale, scaler.scale)}
    return Gaussians(
        mixture.weights, scaler.apply(mixture.means), [c / scales[c.ndim] for c in mixture.covariances]
    )
