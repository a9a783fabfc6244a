"""The private model's features, built from released class means and one covariance, and from no row.

    z = 3·tanh((x - centre) / (3·scale)), and the mean for a gap
    u = (z - mean)·A, where A partly whitens the covariance
    φ = [exp(-|u - landmark|²/1.2) for each landmark, u]·Q - offset, then a constant, all scaled to length 1

The landmarks are synthetic rows, and Q holds the weighted principal components of such rows' features.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy.bounded import exact_product, lengths
from ppdm_mpi.privacy.recipe import Recipe
from ppdm_mpi.privacy.scales import standardised

SQUASH = 3.0
KERNEL_WIDTH = 1.2
CONSTANT = 0.2
_SYNTHETIC_ROWS = 3000


def squashed(X: Floats, centre: Floats, scale: Floats) -> Floats:
    """Standardised values, bent so that none passes ±3. A gap is 0."""
    return SQUASH * np.tanh(standardised(X, centre, scale, 20 * SQUASH) / SQUASH)


@dataclass(frozen=True)
class ClassGaussians:
    """Noisy estimates for the rows `squashed` by this centre and scale."""

    centre: Floats
    scale: Floats
    counts: Floats
    means: Floats
    #: Within classes; (d, d), or its diagonal (d,).
    covariance: Floats
    #: About the largest eigenvalue that the noise alone would give the covariance.
    noise: float


@dataclass(frozen=True)
class FeatureMap:
    """The map x → φ. A row's features do not depend, in any bit, on the rows beside it."""

    centre: Floats
    scale: Floats
    mean: Floats
    whitening: Floats
    landmarks: Floats
    components: Floats
    offset: Floats

    @property
    def size(self) -> int:
        return len(self.offset) + 1

    @property
    def typical(self) -> Floats:
        """The row that stands in for gaps, in the data's units."""
        return self.centre + self.scale * SQUASH * np.arctanh(np.clip(self.mean / SQUASH, -0.95, 0.95))

    def apply(self, X: Floats) -> Floats:
        centred = np.where(np.isnan(X), 0, squashed(X, self.centre, self.scale) - self.mean)
        U = exact_product(centred, self.whitening)
        features = np.full((len(X), self.size), CONSTANT)
        raw = np.hstack([_kernel(U, self.landmarks), U])
        features[:, :-1] = exact_product(raw, self.components) - self.offset
        return features / lengths(features)


def _kernel(U: Floats, landmarks: Floats) -> Floats:
    distances = lengths(U) ** 2 + lengths(landmarks).T ** 2 - 2 * exact_product(U, landmarks.T)
    return np.exp(np.clip(distances, 0, 40) / -KERNEL_WIDTH)


def design_features(gaussians: ClassGaussians, recipe: Recipe, rng: np.random.Generator) -> FeatureMap:
    """A map that suits rows drawn from these Gaussians."""
    if gaussians.covariance.ndim == 1:
        variances, axes = gaussians.covariance, np.eye(len(gaussians.covariance))
    else:
        variances, axes = np.linalg.eigh(gaussians.covariance)
    variances = np.maximum(variances, gaussians.noise / 2 + 1e-3)

    # Small classes get more than their share of rows, and rows are drawn nearer to the means than real ones.
    odds = np.sqrt(gaussians.counts)
    classes = rng.choice(len(odds), _SYNTHETIC_ROWS, p=odds / odds.sum())
    deviations = rng.standard_normal((_SYNTHETIC_ROWS, len(variances))) * np.sqrt(variances) @ axes.T
    mean = np.average(gaussians.means, axis=0, weights=gaussians.counts)
    synthetic = gaussians.means[classes] - mean + rng.uniform(0.3, 1, (_SYNTHETIC_ROWS, 1)) * deviations

    whitening = axes / np.cbrt(variances + gaussians.noise + 0.05 * variances.mean())
    whitening /= np.sqrt((synthetic @ whitening).var(axis=0).sum())
    U = synthetic @ whitening
    landmarks = U[: recipe.landmarks]
    raw = np.hstack([_kernel(U, landmarks), U])
    components = _components(raw, recipe)
    offset = raw.mean(axis=0) @ components
    return FeatureMap(gaussians.centre, gaussians.scale, mean, whitening, landmarks, components, offset)


def _components(raw: Floats, recipe: Recipe) -> Floats:
    """The matrix from kernel values and u to the leading principal components of Nyström and linear features.

    Weak components are magnified, though not fully whitened, so that a few steps of descent reach them.
    """
    M, width = recipe.landmarks, raw.shape[1] - recipe.landmarks
    values, vectors = np.linalg.eigh(raw[:M, :M])
    kept = values > 1e-5 * values[-1]
    basis = np.zeros((M + width, kept.sum() + width))
    basis[:M, :-width] = vectors[:, kept] / np.sqrt(values[kept])
    basis[M:, -width:] = recipe.linear_weight * np.eye(width)

    variances, axes = np.linalg.eigh(np.cov(raw @ basis, rowvar=False, bias=True))
    variances, axes = np.maximum(variances[-recipe.features :], 0), axes[:, -recipe.features :]
    weights = (variances + recipe.variance_floor * variances.sum()) ** -0.35
    return basis @ axes * (weights / np.sqrt(variances @ weights**2))
