"""Learning a metric and the penalties from small pooled fits, each judged on rows that it has not seen.

    fit:     (Σ k_x·k_xᵀ + λ·K_ZZ) α = Σ k_x·yᵀ     over the training folds
    loss:    Σ |f(x) - y|²                          over the validating fold
    metric:  A = Σ ∇f·∇fᵀ                           over the training folds, and then fit again

All sites learn these three totals for every fit. A committee tunes the same way, because an average of
modules wants about the γ that one network on all the rows would.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks import learned_metric
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.methods.kernel.networks.kernel import KernelSpec
from ppdm_mpi.methods.kernel.networks.ramps import Ramps
from ppdm_mpi.methods.kernel.tuning.choice import Part
from ppdm_mpi.methods.kernel.tuning.scoring import LOSSES, best
from ppdm_mpi.methods.kernel.tuning.trials import summed_products
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.privacy import limits

#: The values of λ = N·γ with which a metric is tried.
TRIAL_PENALTIES = (0.05, 1.0)
MOST_METRICS = 8
#: The search ends with the first metric that gains less than this share of the loss.
LEAST_GAIN = 0.005
#: The gradients of about so many rows are summed.
GRADIENT_ROWS = 1500
#: With more columns, or fewer than two rows for each, a metric only weighs the columns.
MOST_MIXED = 1024
#: The first fit's residuals are searched for products of two columns if there are about so many columns.
FEWEST_PAIRED, MOST_PAIRED = 16, 256

STATISTICS = Release(
    "metric statistics",
    "To try a metric, all sites learned the federation's totals of products of some kernel features "
    "and the labels. Each metric says more about whether a given row took part.",
    rows="min-rows",
    detailed=True,
)
GRADIENTS = Release(
    "gradient products",
    "All sites learned the summed products of a trial model's gradients, which give the metric.",
    rows="min-rows",
    detailed=True,
)
PAIRS = Release(
    "residual products",
    "All sites learned the summed products of a trial model's residuals with each pair of columns.",
    rows="min-rows",
    detailed=True,
)
RELEASES = (STATISTICS, GRADIENTS, PAIRS, LOSSES)


@dataclass(frozen=True)
class Trial:
    """What a metric came to."""

    metric: Floats
    loss: float
    #: The mean of ∇f·∇fᵀ for its best fit.
    gradients: Floats


@dataclass(frozen=True)
class MetricSearch:
    fed: Federation
    training: Part
    validating: Part
    landmarks: Floats
    sigma: float
    #: The federation's rows, which bound every total of products.
    all_rows: int
    #: The training rows that count towards the features of a fit.
    bearing: int

    async def best_metric(self, common: Ints) -> Trial:
        """The best metric found, starting from the identity. The `common` columns vary in many rows."""
        d = self.landmarks.shape[1]
        whole = d <= MOST_MIXED and self.training.size >= 2 * d
        whole &= d <= limits.most_features(self.training.isolable.rows)
        trials = [await self._try(np.eye(d) if whole else np.ones(d), common if whole else None)]
        while len(trials) < MOST_METRICS and trials[-1].gradients.any():
            trials.append(await self._try(learned_metric.shrunk(trials[-1].gradients, self.training.size)))
            if trials[-1].loss > (1 - LEAST_GAIN) * trials[-2].loss:
                break
        return min(trials, key=lambda trial: round(trial.loss, 7))

    async def losses(
        self, A: Floats, ramps: Ramps, heights: Sequence[float], penalties: Floats, rescaled: bool
    ) -> Floats:
        """The loss for each factor on the ramps and each λ; with `rescaled`, as if calibrated."""
        basis = self.fed.site.once(partial(self._basis, A, ramps))
        weights = await self._fits(basis, basis.kernel.matrix(self.training.rows.X), heights, penalties)
        losses = await (self._rescaled_losses if rescaled else self._losses)(basis, weights)
        return losses.reshape(len(heights), len(penalties))

    async def _try(self, A: Floats, paired: Ints | None = None) -> Trial:
        """Fit in this metric. Products of the `paired` columns that the fit misses join its gradients."""
        fed, X = self.fed, self.training.rows.X
        A = fed.site.once(partial(learned_metric.normalised, A, self.landmarks))
        basis = fed.site.once(partial(self._basis, A, None))
        K = basis.kernel.matrix(X)
        weights = await self._fits(basis, K, [1.0], np.array(TRIAL_PENALTIES))
        losses = await self._losses(basis, weights)
        network, n = basis.weighted(weights[best(losses)]), self.training.size
        isolable, products = self.training.isolable.rows, len(A) if A.ndim == 2 else 1
        step = max(1, min(n // max(GRADIENT_ROWS, 2 * len(A)), limits.most_features(isolable) // products))
        own = learned_metric.gradient_products(network, X[::step], K[::step], A.ndim == 2)
        gradients = await fed.sum(GRADIENTS.at(products, isolable // step), own) * step / n
        if paired is not None and FEWEST_PAIRED <= len(paired) <= MOST_PAIRED:
            residuals = (self.training.rows.targets() - K @ network.weights) * self.training.rows.weights()[
                :, None
            ]
            sums = await fed.sum(
                PAIRS.at(len(paired), isolable), learned_metric.pair_sums(X[:, paired], residuals)
            )
            gradients[paired, paired] += learned_metric.missed_slopes(sums, n)
        return Trial(A, float(losses.min()), gradients)

    def _basis(self, A: Floats, ramps: Ramps | None) -> Basis:
        return Basis(self.landmarks, self.sigma, KernelSpec("laplace", learned_metric.square_root(A), ramps))

    async def _fits(self, basis: Basis, K: Floats, heights: Sequence[float], penalties: Floats) -> Floats:
        """The weights (candidates, features, outputs), given the features K of the training rows."""
        rows = self.training.rows
        total = await self.fed.sum(
            STATISTICS.at(len(basis), self.bearing), summed_products(K, rows), bound=2 * self.all_rows
        )
        return self.fed.site.once(partial(_solutions, basis, total, heights, penalties))

    async def _losses(self, basis: Basis, weights: Floats) -> Floats:
        rows = self.validating.rows
        targets, K, own = rows.targets(), basis.kernel.matrix(rows.X), []
        # An output beyond a class's target of 0 or 1 is no error, and a wild number must not swamp the sums.
        ends = (-1e3, 1e3) if rows.target.numeric else (0, 1)
        for candidate in weights:
            own.append(rows.weights() @ np.square((K @ candidate).clip(*ends) - targets).sum(axis=1))
        bound = (4e6 if rows.target.numeric else 2 * rows.outputs) * self.all_rows
        return await self.fed.sum(LOSSES, own, bound) / self.validating.size

    async def _rescaled_losses(self, basis: Basis, weights: Floats) -> Floats:
        """The squared error at the best factor on the centred outputs, less that at the factor 0.

        This forgives outputs that rank well but are too small: those of a strong penalty, or of directions
        that spread the rows they were learned from further than new ones. All classes count equally.
        """
        rows = self.validating.rows
        codes = np.zeros(len(rows), np.int64) if rows.target.numeric else rows.y
        w, K = 1 / self.validating.counts[codes], basis.kernel.matrix(rows.X)
        own = np.zeros((len(weights), 5, rows.outputs))
        for sums, candidate in zip(own, weights, strict=True):
            f, y = K @ candidate, rows.targets()
            sums[:] = [w @ terms for terms in (np.ones_like(f), f, y, f * y, f * f)]
        total, f, y, fy, ff = (await self.fed.sum(LOSSES, own)).transpose(1, 0, 2)
        products, squares = (fy - f * y / total).sum(axis=1), (ff - f * f / total).sum(axis=1)
        return -np.square(np.maximum(products, 0)) / np.maximum(squares, 1e-12)


def _solutions(basis: Basis, total: Floats, heights: Sequence[float], penalties: Floats) -> Floats:
    """Ramps of height h are those of height 1 with the penalty λ/h². A singular system gives zeros."""
    size, products = len(basis), lapack.unpack(total)
    A, B = products[:size, :size], products[size:, :size].T
    A[np.diag_indices(size)] *= 1 + 1e-11
    ramps, solutions = np.arange(len(basis.landmarks), size - 1), []
    for height in heights:
        prior = basis.gram.copy()
        prior[ramps, ramps] = height**-2
        for penalty in penalties:
            factor = A + penalty * prior
            solutions.append(lapack.solve(factor, B) if lapack.cholesky(factor) else np.zeros(B.shape))
    return np.array(solutions)
