"""Atoms for counts (Poisson) and for flags and categories (Bernoulli, categorical)."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.monitoring.atoms.family import ROWS_PER_COLUMN, Atoms, Columns, IndependentFamily, Prior
from ppdm_mpi.numerics.arrays import Floats, Ints

TINY = 1e-300  # stands in for a probability of 0, which only a fit without priors can reach
MOST_MOVED = 0.9  # a split takes at most this share of the way to the edge of the valid means


class Discrete(IndependentFamily):
    """T(z) = (1, z), and the means are the only parameters."""

    @staticmethod
    def _atoms(means: Floats) -> Atoms:
        return Atoms(np.maximum(means, TINY), np.empty((len(means), 0)))

    def start(self) -> Atoms:
        return self.estimate(self.columns.rows * self.statistics(self.scaled(self.columns.mean[None])).T)

    @abstractmethod
    def typical(self, atoms: Atoms) -> Floats:
        """(K, variables): each variable's mean log-density."""

    @abstractmethod
    def _moved(self, means: Floats, steps: Floats) -> Floats:
        """Move the means by `steps` standard deviations, (K, d), but keep them valid."""

    def split(self, atoms: Atoms, rng: np.random.Generator, widest: bool) -> tuple[Atoms, Atoms]:
        steps = rng.standard_normal(atoms.means.shape)
        steps /= np.linalg.norm(steps, axis=1, keepdims=True)
        return self._atoms(self._moved(atoms.means, steps)), self._atoms(self._moved(atoms.means, -steps))

    def as_if_complete(self, atoms: Atoms, terms: Floats) -> Floats:
        """A missing variable counts as an ordinary one, which errs towards no alarm."""
        return np.where(np.isnan(terms), self.typical(atoms)[:, :, None], terms).sum(axis=1)


class Poisson(Discrete):
    """Independent counts, each column scaled by its overall mean m.

    Under the prior rate^α·exp(-α·rate/m), the M step is rate = (Σ r·x + α) / (N + α/m).
    """

    name = "poisson"
    support = "whole numbers from 0 to 10^12"

    def __init__(self, columns: Columns, prior: Prior) -> None:
        super().__init__(columns, prior)
        self.scale = np.maximum(columns.mean, 0.5 / columns.rows)

    @staticmethod
    def unsupported(X: Floats) -> NDArray[np.bool_]:
        return (X < 0) | (X > 1e12) | (np.floor(X) < X)

    def _counts(self, Z: Floats) -> Floats:
        return np.rint(Z * self.scale[:, None])

    def log_base(self, Z: Floats) -> Floats:
        return -_log_factorial(self._counts(Z)).sum(axis=0)

    def natural(self, atoms: Atoms) -> Floats:
        rates = atoms.means * self.scale
        return np.column_stack([-rates.sum(axis=1), self.scale * np.log(rates)])

    def estimate(self, sums: Floats) -> Atoms:
        prior_rows = self.prior.counts / self.scale
        return self._atoms((np.maximum(sums[:, 1:], 0.0) + prior_rows) / (sums[:, :1] + prior_rows))

    def log_prior(self, atoms: Atoms) -> float:
        return self.prior.counts * float((np.log(atoms.means) - atoms.means).sum())

    def _log_mass(self, atoms: Atoms, counts: Floats) -> Floats:
        rates = (atoms.means * self.scale)[:, :, None]
        return self.columns.per_variable(counts * np.log(rates) - rates - _log_factorial(counts))

    def terms(self, atoms: Atoms, Z: Floats) -> Floats:
        return self._log_mass(atoms, self._counts(Z))

    def peaks(self, atoms: Atoms) -> Floats:
        return self._log_mass(atoms, np.floor(atoms.means * self.scale)[:, :, None])[:, :, 0]

    def typical(self, atoms: Atoms) -> Floats:
        """Minus the entropy: by its series for small rates, and by its expansion in 1/rate for large ones."""
        rates = atoms.means * self.scale
        small, large, counts = np.minimum(rates, 10.0)[..., None], np.maximum(rates, 10.0), np.arange(50.0)
        log_mass = counts * np.log(small) - small - _log_factorial(counts)
        expansion = 1 / (12 * large) - np.log(2 * np.pi * np.e * large) / 2
        return self.columns.per_variable(
            np.where(rates < 10, (np.exp(log_mass) * log_mass).sum(-1), expansion)
        )

    def covariances(self, atoms: Atoms) -> Floats:
        return np.eye(self.dimension) * (atoms.means / self.scale)[:, :, None]

    def sample(self, atoms: Atoms, counts: Ints, rng: np.random.Generator) -> Floats:
        return (rng.poisson(np.repeat(atoms.means * self.scale, counts, axis=0)) / self.scale).T

    def _moved(self, means: Floats, steps: Floats) -> Floats:
        shift = steps * np.sqrt(means / self.scale)
        return means + np.clip(shift, -MOST_MOVED * means, MOST_MOVED * means)


class Categorical(Discrete):
    """Independent variables, each a group of 0/1 columns of which at most one is set.

    "None is set" is a level of its own. That makes a single column a Bernoulli variable, and leaves a small
    probability for a category that no site had seen. With q the overall frequencies and the prior Π p^(α·q),
    the M step is p = (Σ r·x + α·q) / (N + α).
    """

    name = "categorical"
    support = "0, 1 and columns marked as categorical"

    def __init__(self, columns: Columns, prior: Prior) -> None:
        super().__init__(columns, prior)
        self.levels = np.bincount(columns.variable)[columns.variable]  # (d,): the size of each column's group
        self.overall = (columns.rows * columns.mean + 0.5) / (columns.rows + 0.5 * (self.levels + 1))

    @staticmethod
    def unsupported(X: Floats) -> NDArray[np.bool_]:
        return (X != 0) & (X != 1) & ~np.isnan(X)

    @property
    def fewest_rows(self) -> int:
        """A row sets one column of each variable, however many levels that has."""
        return ROWS_PER_COLUMN * (len(self.columns.starts) + 1)

    def _none(self, means: Floats) -> Floats:
        """(K, variables): the probability that no column of a variable is set, kept above rounding error."""
        return np.maximum(1 - self.columns.per_variable(means), 1e-13)

    def _log_odds(self, atoms: Atoms) -> tuple[Floats, Floats]:
        log_none = np.log(self._none(atoms.means))
        return log_none, np.log(atoms.means) - log_none[:, self.columns.variable]

    def natural(self, atoms: Atoms) -> Floats:
        log_none, log_odds = self._log_odds(atoms)
        return np.column_stack([log_none.sum(axis=1), log_odds])

    def estimate(self, sums: Floats) -> Atoms:
        alpha = self.prior.counts
        return self._atoms((np.maximum(sums[:, 1:], 0.0) + alpha * self.overall) / (sums[:, :1] + alpha))

    def log_prior(self, atoms: Atoms) -> float:
        return self.prior.counts * float((self.natural(atoms) @ np.append(1.0, self.overall)).sum())

    def free_parameters(self, atoms: Atoms) -> float:
        return self.dimension - int((np.bincount(self.columns.variable) > 1).sum())

    def terms(self, atoms: Atoms, Z: Floats) -> Floats:
        log_none, log_odds = self._log_odds(atoms)
        return log_none[:, :, None] + self.columns.per_variable(log_odds[:, :, None] * Z)

    def peaks(self, atoms: Atoms) -> Floats:
        likeliest = self._none(atoms.means)
        np.maximum.at(likeliest.T, self.columns.variable, atoms.means.T)
        return np.log(likeliest)

    def typical(self, atoms: Atoms) -> Floats:
        log_none, log_odds = self._log_odds(atoms)
        return log_none + self.columns.per_variable(log_odds * atoms.means)

    def covariances(self, atoms: Atoms) -> Floats:
        same_variable = self.columns.variable[:, None] == self.columns.variable
        return atoms.means[:, :, None] * (np.eye(self.dimension) - atoms.means[:, None, :]) * same_variable

    def sample(self, atoms: Atoms, counts: Ints, rng: np.random.Generator) -> Floats:
        """Lay a variable's levels end to end on [0, 1), and set the one that a uniform draw lands on."""
        variable = self.columns.variable
        before = np.cumsum(atoms.means, axis=1) - atoms.means
        before -= before[:, np.searchsorted(variable, variable)]
        draws = rng.random((counts.sum(), variable[-1] + 1))[:, variable] - np.repeat(before, counts, axis=0)
        return ((draws >= 0) & (draws < np.repeat(atoms.means, counts, axis=0))).T.astype(np.float64)

    def _moved(self, means: Floats, steps: Floats) -> Floats:
        variable, none = self.columns.variable, self._none(means)
        shift = steps * np.sqrt(means * np.maximum(1 - means, 0.0))
        moved = means + np.maximum(shift, -MOST_MOVED * means)
        none = np.maximum(1 - self.columns.per_variable(moved), (1 - MOST_MOVED) * none)
        return moved / (self.columns.per_variable(moved) + none)[:, variable]


class Bernoulli(Categorical):
    """Independent flags: the same atoms, for columns that hold 0 or 1."""

    name = "bernoulli"


def _log_factorial(counts: Floats) -> Floats:
    from scipy.special import gammaln  # slow to import, and only this family needs it

    return gammaln(counts + 1)
