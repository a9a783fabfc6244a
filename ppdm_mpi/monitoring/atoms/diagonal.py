"""Gaussian atoms whose columns are independent. The M step is the diagonal of the one in `gaussian`."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.monitoring.atoms.family import Atoms, IndependentFamily
from ppdm_mpi.monitoring.atoms.gaussian import SINGULAR, Gaussian
from ppdm_mpi.numerics.arrays import Floats, Ints


class DiagonalGaussian(Gaussian, IndependentFamily):
    """T(z) = (1, z, z²)."""

    name = "diagonal"

    @staticmethod
    def precision_shape(dimension: int) -> tuple[int, ...]:
        return (dimension,)

    @property
    def width(self) -> int:
        return 1 + 2 * self.dimension

    def statistics(self, Z: Floats) -> Floats:
        return np.concatenate([np.ones((1, Z.shape[1])), Z, Z * Z])

    def expected(self, atoms: Atoms) -> Floats:
        return np.column_stack([np.ones(len(atoms)), atoms.means, atoms.means**2 + 1 / atoms.precisions])

    def start(self) -> Atoms:
        return Atoms(np.zeros((1, self.dimension)), np.ones((1, self.dimension)))

    def covariances(self, atoms: Atoms) -> Floats:
        return np.eye(self.dimension) / atoms.precisions[:, :, None]

    def variances(self, atoms: Atoms) -> Floats:
        return 1 / atoms.precisions

    def _squares(self, sums: Floats) -> Floats:
        return sums[:, 1 + self.dimension :]

    def widened(self, atoms: Atoms, variances: Floats) -> Atoms:
        return Atoms(atoms.means, 1 / (1 / atoms.precisions + variances / self.scale**2))

    def _column_peaks(self, atoms: Atoms) -> Floats:
        return np.log(atoms.precisions) / 2 - self.log_unit

    def natural(self, atoms: Atoms) -> Floats:
        linear = atoms.precisions * atoms.means
        constant = (self._column_peaks(atoms) - linear * atoms.means / 2).sum(axis=1)
        return np.column_stack([constant, linear, -atoms.precisions / 2])

    def estimate(self, sums: Floats) -> Atoms:
        means, mean_rows = self._means(sums)
        scatter = self._squares(sums) - mean_rows * means**2 + self.prior.rows * self.prior_variances
        if not (scatter > 0).all():
            raise FederationError(SINGULAR)
        return Atoms(means, (sums[:, :1] + self.prior.rows) / scatter)

    def log_prior(self, atoms: Atoms) -> float:
        P = atoms.precisions
        spread = np.log(P) - self.prior_variances * P
        return float((self.prior.rows * spread - self.mean_rows * P * atoms.means**2).sum()) / 2

    def sample(self, atoms: Atoms, counts: Ints, rng: np.random.Generator) -> Floats:
        each = atoms.take(np.repeat(np.arange(len(atoms)), counts))
        return rng.normal(each.means, each.precisions**-0.5).T

    def split(self, atoms: Atoms, rng: np.random.Generator, widest: bool) -> tuple[Atoms, Atoms]:
        steps = self._split_steps(1 / atoms.precisions, rng.standard_normal(atoms.means.shape), widest)
        shift, precisions = steps / np.sqrt(atoms.precisions), atoms.precisions / (1 - steps**2)
        return Atoms(atoms.means + shift, precisions), Atoms(atoms.means - shift, precisions)

    def peaks(self, atoms: Atoms) -> Floats:
        return self.columns.per_variable(self._column_peaks(atoms))

    def terms(self, atoms: Atoms, Z: Floats) -> Floats:
        distances = (Z - atoms.means[:, :, None]) ** 2 * atoms.precisions[:, :, None]
        return self.peaks(atoms)[:, :, None] - self.columns.per_variable(distances) / 2

    def as_if_complete(self, atoms: Atoms, terms: Floats) -> Floats:
        peaks = self.peaks(atoms)
        distances = 2 * np.nansum(peaks[:, :, None] - terms, axis=1)
        present = np.bincount(self.columns.variable) @ ~np.isnan(terms[0])
        return peaks.sum(axis=1)[:, None] - self._matched(distances, present) / 2
