"""Leave-one-out losses of the models at one σ and many γ, over all sites' tuning rows.

A site's penalty stays n·γ for its full row count n when only a sample of its rows takes part.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.methods.kernel.networks.kernel import Kernel
from ppdm_mpi.methods.kernel.networks.paths import PrimalPath, dual_path
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.tuning.scoring import summed_loss
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats

#: From σ to a loss for each γ.
Trial = Callable[[float], Awaitable[Floats]]

POOLED_TRIAL = Release(
    "tuning statistics",
    "To try a kernel width, all sites learned the federation's totals of products of its kernel features "
    "and the labels. Each width says more about whether a given row took part.",
    rows="min-rows",
    detailed=True,
)
COMMITTEE_TRIAL = Release(
    "tuning committee",
    "To try a kernel width, all sites learned the weighted sum of the sites' modules at each penalty.",
    rows="min-rows",
    detailed=True,
)


@dataclass(frozen=True)
class PooledTrial:
    """Exact leave-one-out of pooled ridge: each site takes its rows' leverages from the summed ΦᵀΦ."""

    fed: Federation
    rows: Rows
    landmarks: Floats
    penalties: Floats
    isolable: int

    async def __call__(self, sigma: float) -> Floats:
        fed, rows, M = self.fed, self.rows, len(self.landmarks)
        features = fed.site.once(lambda: Basis(self.landmarks, sigma)).features(rows.X)
        total = await fed.sum(POOLED_TRIAL.at(M, self.isolable), summed_products(features, rows))

        def solve() -> PrimalPath:
            products = lapack.unpack(total)
            return PrimalPath.of(products[:M, :M], products[M:, :M].T, self.penalties)

        outputs = fed.site.once(solve).leave_one_out(features, rows.targets(), rows.weights())
        return await summed_loss(fed, outputs, rows)


@dataclass(frozen=True)
class CommitteeTrial:
    """The committee with G ∝ Y, which is the meta network's limit for large λ and needs no validation cycle.

    Each site scores it on its own rows, with its own module's outputs replaced by their leave-one-out values.
    """

    fed: Federation
    rows: Rows
    penalties: Floats
    #: The weight of each of this site's classes in the committee, for a module that gets all of them right.
    shares: Floats
    #: The landmarks; or for exact modules all sites' tuning rows, with this site's at `own`.
    points: Floats
    own: slice | None
    #: Judge each module by itself, as when only the nearest one answers.
    apart: bool
    isolable: int

    async def __call__(self, sigma: float) -> Floats:
        fed, rows, release = self.fed, self.rows, COMMITTEE_TRIAL.at(len(self.points), self.isolable)
        if self.own is None:
            features = fed.site.once(lambda: Basis(self.points, sigma)).features(rows.X)
            part, left_out = _module_path(features, rows, self.penalties)
        else:
            kernel = Kernel(rows.X, sigma)
            features = kernel.matrix(rows.X)
            part, left_out = dual_path(features, rows, self.penalties)
        if self.apart:
            return await summed_loss(fed, left_out, rows)

        fitted, targets = features @ part, rows.targets()
        G = np.tile(self.shares, (len(part), 1, 1))
        if not rows.target.numeric:
            hits = (fitted.argmax(axis=2) == rows.y) @ targets
            G = (self.shares * hits / np.maximum(targets.sum(axis=0), 1))[:, None, :]
        if self.own is None:
            scores = features @ await fed.sum(release, G * part)
        else:
            outputs = kernel.times(self.points, np.hstack(list(G * part)))
            total = await fed.sum(release, outputs)
            scores = total[self.own].reshape(len(rows), len(part), rows.outputs).transpose(1, 0, 2)
        return await summed_loss(fed, scores + G * (left_out - fitted), rows)


def _module_path(features: Floats, rows: Rows, penalties: Floats) -> tuple[Floats, Floats]:
    """A module's weights on the features and its leave-one-out outputs, from the smaller system."""
    n, M = features.shape
    if n < M:
        with lapack.threads_for(n * n * M):
            W, left_out = dual_path(features @ features.T, rows, penalties)
        return features.T @ W, left_out
    products = lapack.unpack(summed_products(features, rows))
    path = PrimalPath.of(products[:M, :M], products[M:, :M].T, penalties)
    return path.weights(), path.leave_one_out(features, rows.targets(), rows.weights())


def summed_products(features: Floats, rows: Rows) -> Floats:
    """The packed triangle of Σ w·uuᵀ, where u is a row's features followed by its targets."""
    joined = np.hstack([features, rows.targets()])
    joined *= np.sqrt(rows.weights())[:, None]
    products = np.zeros((joined.shape[1], joined.shape[1]))
    with lapack.threads_for(joined.size * joined.shape[1]):
        lapack.add_gram(products, joined)
    return lapack.pack(products)
