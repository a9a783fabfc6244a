"""Gaussian atoms on standardised columns, with full, sparse or diagonal precision.

For an atom with N = Σ r rows behind it, the M step is

    μ = Σ r·z / (N + λ0)
    Σ = (Σ r·zzᵀ - (N + λ0)·μμᵀ + ν·Ψ) / (N + ν)

which maximises the likelihood times the prior exp(-½·[ν·log det Σ + ν·tr ΨΣ⁻¹ + λ0·μᵀΣ⁻¹μ]). The prior
keeps Σ positive definite for constant columns and for atoms with fewer rows than columns. Ψ is ψ·I, except
in columns whose regimes are so far apart that this would swamp their own spread: see `Gaussian.tightened`.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.monitoring.atoms.family import Atoms, Columns, Family, Marginals, Prior
from ppdm_mpi.monitoring.atoms.lasso import graphical_lasso
from ppdm_mpi.numerics.arrays import Floats, Ints

LOG_2PI = float(np.log(2 * np.pi))
FARTHEST = 1e60  # standard deviations; further out, products of values and precisions could overflow
SPLIT = 0.8  # standard deviations: the mean of one half of a Gaussian
CHANGED = 3.0  # the z of any other value in a constant column; an atom's deviation there is at most 0.3
ROUNDING = 2e-7  # a constant that was stored in single precision differs by up to this share
SWAMPED = 25.0  # the prior swamps an atom's column if it adds this many times the rows' own scatter,
TIGHT = 1e-4  # and their variance is below this share of the column's
SWAMPED_ROWS, SWAMPED_SHARE = 15, 0.1  # the values that such an atom needs, and the share that all such need
SINGULAR = "an atom's covariance is singular; use a stronger covariance prior, or fewer atoms"


class Gaussian(Family):
    """What the Gaussian families share: standardised columns, in which a constant column keeps scale 1."""

    continuous = True

    def __init__(self, columns: Columns, prior: Prior) -> None:
        super().__init__(columns, prior)
        self.centre, self.scale = columns.mean, np.where(columns.std > 0, columns.std, 1.0)
        self.log_unit = np.log(self.scale) + LOG_2PI / 2  # (d,): each column's share of the normaliser
        self.spread = np.ones(self.dimension) if columns.spread is None else columns.spread
        self.prior_variances = prior.variance * self.spread  # the diagonal of Ψ
        self.mean_rows = prior.mean * float(self.spread.min())  # λ0 adds λ0·μμᵀ to Σ, so it shrinks with Ψ
        self.constant = np.flatnonzero((columns.std == 0) & columns.strict_constants)

    def scaled(self, X: Floats) -> Floats:
        with np.errstate(over="ignore"):
            Z = super().scaled(X)
        if len(self.constant):
            moved = Z[self.constant]
            same = np.abs(moved) <= ROUNDING * np.abs(self.centre[self.constant, None])
            Z[self.constant] = np.where(same, 0.0, CHANGED * np.sign(moved))
        return np.clip(Z, -FARTHEST, FARTHEST, out=Z)

    @abstractmethod
    def _squares(self, sums: Floats) -> Floats:
        """Σ r·z² for each column, (K, d)."""

    def tightened(self, sums: Floats, present: Floats) -> Family | None:
        """Start the prior of a swamped column from the variance of its tightest atom.

        There is no matrix product here, so sites that hold the same sums decide alike on any processor.
        """
        rows, added = sums[:, :1], self.prior.rows * self.prior_variances
        scatter = self._squares(sums) - sums[:, 1 : 1 + self.dimension] ** 2 / rows
        scatter -= (rows - present) * (scatter + added) / (rows + self.prior.rows)  # what EM filled in
        varies = scatter > 1e-13 * self._squares(sums) + 1e-15 * rows  # by more than rounding error
        swamped = (SWAMPED * scatter < added) & (scatter < TIGHT * present)
        swamped |= (self.spread < 1) & (scatter < 2 * added)  # the first estimate came from blurred atoms
        swamped &= varies & (present >= SWAMPED_ROWS)
        columns = (present * swamped).sum(axis=0) >= SWAMPED_SHARE * present.sum(axis=0)
        tightest = np.where(swamped, scatter / np.maximum(present, 1), np.inf).min(axis=0)
        least = 1e-15 * self.columns.rows**2  # a weaker prior is lost in the rounding of the sums
        with np.errstate(divide="ignore"):
            spread = np.maximum(tightest / self.prior.variance, least)
        # A 0/1 column varies by whole steps or not at all. Only the values that EM filled in look tight.
        is_flag = np.isclose(self.columns.std**2, self.centre * (1 - self.centre), rtol=1e-9, atol=0)
        columns &= (spread < self.spread / 2) & ~is_flag
        if not columns.any():
            return None
        return type(self)(replace(self.columns, spread=np.where(columns, spread, self.spread)), self.prior)

    def _means(self, sums: Floats) -> tuple[Floats, Floats]:
        """The MAP means (K, d), and N + λ0 (K, 1)."""
        rows = sums[:, :1] + self.mean_rows
        return sums[:, 1 : 1 + self.dimension] / rows, rows

    @staticmethod
    def _split_steps(variances: Floats, noise: Floats, widest: bool) -> Floats:
        """(K, d): how far a split moves along each principal axis, in that axis's standard deviations."""
        steps = noise * np.sqrt(variances)
        if widest:
            # Axes that tie but for rounding, as all do in a first diagonal atom, share the move.
            steps *= variances > (1 - 1e-6) * variances.max(axis=1, keepdims=True)
        return SPLIT * steps / np.linalg.norm(steps, axis=1, keepdims=True)

    def _matched(self, distances: Floats, present: Ints) -> Floats:
        """Carry squared distances over `present` columns to the same χ² quantile over all the columns.

        The cube root of χ²(m)/m is nearly normal, with mean 1 - 2/9m and variance 2/9m (Wilson and Hilferty).
        """
        m, d = np.maximum(present, 1), self.dimension
        normal = (np.cbrt(distances / m) - 1 + 2 / (9 * m)) * np.sqrt(9 * m / 2)
        return d * np.maximum(1 - 2 / (9 * d) + normal * np.sqrt(2 / (9 * d)), 0.0) ** 3


class FullGaussian(Gaussian):
    """T(z) = (1, z, the upper triangle of zzᵀ)."""

    name = "gaussian"

    def __init__(self, columns: Columns, prior: Prior) -> None:
        super().__init__(columns, prior)
        self.upper = np.triu_indices(self.dimension)

    @staticmethod
    def precision_shape(dimension: int) -> tuple[int, ...]:
        return (dimension, dimension)

    @property
    def width(self) -> int:
        return 1 + self.dimension + len(self.upper[0])

    def statistics(self, Z: Floats) -> Floats:
        d = self.dimension
        T = np.empty((self.width, Z.shape[1]))
        T[0], T[1 : 1 + d] = 1.0, Z
        start = 1 + d
        for j in range(d):
            np.multiply(Z[j:], Z[j], out=T[start : start + d - j])
            start += d - j
        return T

    def start(self) -> Atoms:
        return Atoms(np.zeros((1, self.dimension)), np.eye(self.dimension)[None])

    def _packed(self, first: Floats, vectors: Floats, matrices: Floats) -> Floats:
        return np.column_stack([first, vectors, matrices[:, self.upper[0], self.upper[1]]])

    def covariances(self, atoms: Atoms) -> Floats:
        return _symmetric_inverse(atoms.precisions)

    def expected(self, atoms: Atoms) -> Floats:
        return self._packed(np.ones(len(atoms)), atoms.means, self.covariances(atoms) + _outer(atoms.means))

    def _squares(self, sums: Floats) -> Floats:
        return sums[:, 1 + self.dimension :][:, self.upper[0] == self.upper[1]]

    def widened(self, atoms: Atoms, variances: Floats) -> Atoms:
        noise = np.diag(variances / self.scale**2)
        return Atoms(atoms.means, _symmetric_inverse(self.covariances(atoms) + noise))

    def _peaks(self, atoms: Atoms) -> Floats:
        return _log_det(atoms.precisions) / 2 - self.log_unit.sum()

    def natural(self, atoms: Atoms) -> Floats:
        linear = np.einsum("kij,kj->ki", atoms.precisions, atoms.means)
        constant = self._peaks(atoms) - (linear * atoms.means).sum(axis=1) / 2
        return self._packed(constant, linear, atoms.precisions * (np.eye(self.dimension) / 2 - 1))

    def estimate(self, sums: Floats) -> Atoms:
        d, (i, j) = self.dimension, self.upper
        means, mean_rows = self._means(sums)
        scatter = np.empty((len(sums), d, d))
        scatter[:, i, j] = scatter[:, j, i] = sums[:, 1 + d :]
        scatter -= mean_rows[:, :, None] * _outer(means)
        scatter += self.prior.rows * np.diag(self.prior_variances)
        rows = sums[:, 0] + self.prior.rows
        try:
            return Atoms(means, self._precisions(scatter / rows[:, None, None], rows))
        except np.linalg.LinAlgError:
            raise FederationError(SINGULAR) from None

    def _precisions(self, covariances: Floats, rows: Floats) -> Floats:
        return _symmetric_inverse(covariances)

    def log_prior(self, atoms: Atoms) -> float:
        P = atoms.precisions
        spread = _log_det(P).sum() - np.einsum("kii,i->", P, self.prior_variances)
        return float(self.prior.rows * spread - self.mean_rows * (P * _outer(atoms.means)).sum()) / 2

    def sample(self, atoms: Atoms, counts: Ints, rng: np.random.Generator) -> Floats:
        roots = np.linalg.cholesky(self.covariances(atoms))
        noise = (
            root @ rng.standard_normal((self.dimension, n)) for root, n in zip(roots, counts, strict=True)
        )
        return np.hstack(list(noise)) + np.repeat(atoms.means, counts, axis=0).T

    def split(self, atoms: Atoms, rng: np.random.Generator, widest: bool) -> tuple[Atoms, Atoms]:
        """The halves have means μ ± s and covariance Σ - ssᵀ, so that together they keep the moments."""
        variances, axes = np.linalg.eigh(self.covariances(atoms))
        noise = np.einsum("kij,ki->kj", axes, rng.standard_normal(variances.shape))
        shift = np.einsum(
            "kij,kj->ki", axes, self._split_steps(variances, noise, widest) * np.sqrt(variances)
        )
        precisions = atoms.precisions + _outer(np.einsum("kij,kj->ki", atoms.precisions, shift)) / (
            1 - SPLIT**2
        )
        return Atoms(atoms.means + shift, precisions), Atoms(atoms.means - shift, precisions)

    def _completed(self, atoms: Atoms, Z: Floats) -> tuple[Floats, list[tuple[Ints, Ints, Floats]]]:
        """Each row minus each mean, (K, n, d), with missing values at their conditional means.

        Rows that lack equally many values, m, are handled together. For each such group the list holds its
        rows (g,), their missing columns (g, m), and those columns' conditional covariances (K, g, m, m).
        """
        missing = np.isnan(Z.T)
        offsets = np.where(missing, 0.0, Z.T - atoms.means[:, None, :])
        pulls = offsets @ atoms.precisions
        lacking = missing.sum(axis=1)
        groups: list[tuple[Ints, Ints, Floats]] = []
        for m in np.unique(lacking[lacking > 0]):
            rows = np.flatnonzero(lacking == m)
            holes = np.nonzero(missing[rows])[1].reshape(-1, m)
            blocks = _blocks(atoms, holes)
            spread = 1 / blocks if m == 1 else _symmetric_inverse(blocks)
            offsets[:, rows[:, None], holes] = -np.einsum(
                "kgij,kgj->kgi", spread, pulls[:, rows[:, None], holes]
            )
            groups.append((rows, holes, np.asarray(spread, np.float64)))
        return offsets, groups

    def marginals(self, atoms: Atoms, Z: Floats) -> Marginals:
        offsets, groups = self._completed(atoms, Z)
        distances = np.einsum("knd,knd->kn", offsets @ atoms.precisions, offsets)
        peaks = self._peaks(atoms)[:, None]
        log_densities = peaks - distances / 2
        for rows, holes, _ in groups:
            log_densities[:, rows] += self.log_unit[holes].sum(axis=1) - _log_det(_blocks(atoms, holes)) / 2

        def sums(r: Floats) -> Floats:
            d = self.dimension
            filled = offsets + atoms.means[:, None, :]
            weighted = filled * r[:, :, None]
            second = weighted.transpose(0, 2, 1) @ filled
            for rows, holes, spread in groups:
                cells = (holes[:, :, None] * d + holes[:, None, :]).ravel()
                for k, uncertainty in enumerate(spread * r[:, rows, None, None]):
                    second[k] += np.bincount(cells, uncertainty.ravel(), d * d).reshape(d, d)
            return self._packed(r.sum(axis=1), weighted.sum(axis=1), second)

        present = (~np.isnan(Z)).sum(axis=0)
        return Marginals(log_densities, peaks - self._matched(distances, present) / 2, sums)

    def gains(self, atoms: Atoms, Z: Floats) -> Floats:
        pulls = (self._completed(atoms, Z)[0] @ atoms.precisions).transpose(0, 2, 1)
        gains = pulls**2 / (2 * np.einsum("kii->ki", atoms.precisions)[:, :, None])
        return self.columns.per_variable(np.where(np.isnan(Z), 0.0, gains))


class SparseGaussian(FullGaussian):
    """A full Gaussian with the further prior exp(-½·ρ·Σ|Λ_ij|) on the off-diagonal precisions."""

    name = "sparse"

    def _precisions(self, covariances: Floats, rows: Floats) -> Floats:
        if self.prior.sparsity == 0:
            return _symmetric_inverse(covariances)
        return graphical_lasso(covariances, self.prior.sparsity / rows)

    def log_prior(self, atoms: Atoms) -> float:
        off_diagonal = np.abs(np.triu(atoms.precisions, 1)).sum()
        return super().log_prior(atoms) - self.prior.sparsity * float(off_diagonal)

    def free_parameters(self, atoms: Atoms) -> float:
        return self.dimension + int(np.count_nonzero(np.triu(atoms.precisions))) / len(atoms)


def _blocks(atoms: Atoms, holes: Ints) -> Floats:
    """The precisions among each row's missing columns (g, m), as (K, g, m, m)."""
    return atoms.precisions[:, holes[:, :, None], holes[:, None, :]]


def _outer(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]


def _log_det(matrices: Floats) -> Floats:
    return 2 * np.log(np.einsum("...ii->...i", np.linalg.cholesky(matrices))).sum(axis=-1)


def _symmetric_inverse(matrices: Floats) -> Floats:
    """Raises LinAlgError unless every matrix is positive definite."""
    roots = np.linalg.inv(np.linalg.cholesky(matrices))
    return roots.swapaxes(-1, -2) @ roots
