"""The interface that an exponential family gives to EM.

An atom's density is f(x) = H(x)·exp(η·T(x)). Here T(x) starts with a constant 1, and the matching entry of η
holds the normaliser. Both halves of an EM step are then matrix products, and the first column of the summed
statistics is each atom's count of rows.

Inside a family, rows are *columns*: `Z` has shape (d, n), is scaled by `Family.scaled`, and holds NaN where
a value is missing. Log-densities are always those of the data's own units.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, Ints

ROWS_PER_COLUMN = 3


@dataclass(frozen=True)
class Prior:
    """The strengths of the priors of MAP EM. Zero turns one off."""

    weights: float = 1.0  # a: rows spread evenly over a site's atoms
    mean: float = 0.01  # λ0: rows at the overall mean, for a Gaussian atom's mean
    rows: float = 5.0  # ν: rows behind a Gaussian atom's prior covariance ψ·I
    variance: float = 0.1  # ψ, as a share of each column's overall variance
    sparsity: float = 2.0  # ρ: the Laplace prior on a sparse atom's off-diagonal precisions
    counts: float = 1.0  # α: events (Poisson) or rows (categorical) at the overall rate


NO_PRIOR = Prior(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Columns:
    """What every site knows about the federation's columns before EM starts."""

    rows: int
    complete: bool  # no value is missing anywhere
    mean: Floats  # (d,)
    std: Floats  # (d,)
    variable: Ints  # (d,) counts up from 0; the one-hot columns of a category share a number
    #: (d,): the share of each column's variance that the covariance prior starts from. None is all of it.
    spread: Floats | None = None
    #: Any change in a constant column counts alike. In files of format 1, the units decide.
    strict_constants: bool = True

    def per_variable(self, values: Floats) -> Floats:
        """Add up each variable's columns: (K, d, ...) -> (K, variables, ...)."""
        starts = self.starts
        return values if len(starts) == len(self.variable) else np.add.reduceat(values, starts, axis=1)

    @property
    def starts(self) -> Ints:
        """(variables,): each variable's first column."""
        return np.flatnonzero(np.diff(self.variable, prepend=-1))


@dataclass(frozen=True)
class Atoms:
    """The parameters of K atoms, in the family's scaled units."""

    means: Floats  # (K, d)
    precisions: Floats  # (K, d, d), (K, d) if diagonal, or (K, 0) where the means say everything

    def __len__(self) -> int:
        return len(self.means)

    def take(self, index: Ints) -> Atoms:
        return Atoms(self.means[index], self.precisions[index])

    def __add__(self, other: Atoms) -> Atoms:
        return Atoms(np.vstack([self.means, other.means]), np.vstack([self.precisions, other.precisions]))


@dataclass(frozen=True)
class Marginals:
    """What each atom makes of n rows with missing values."""

    log_densities: Floats  # (K, n), of the values that are present
    as_if_complete: Floats  # (K, n), of a complete row that is just as unusual
    sums: Callable[[Floats], Floats]  # responsibilities (K, n) -> Σ r·E[T | what is present], (K, width)


class Family(ABC):
    """One kind of atom, on given columns and under a given prior."""

    name: str
    support = "finite numbers"
    continuous = False

    def __init__(self, columns: Columns, prior: Prior) -> None:
        self.columns, self.prior, self.dimension = columns, prior, len(columns.mean)
        self.centre: Floats = np.zeros(self.dimension)
        self.scale: Floats = np.ones(self.dimension)

    @staticmethod
    def precision_shape(dimension: int) -> tuple[int, ...]:
        """The shape of one atom's precisions."""
        return (0,)

    def scaled(self, X: Floats) -> Floats:
        """Rows (n, d) in the data's units -> Z (d, n). The federation's mean of |T(z)| is at most about 1."""
        Z = np.subtract(X.T, self.centre[:, None], order="C")
        Z /= self.scale[:, None]
        return Z

    @staticmethod
    def unsupported(X: Floats) -> NDArray[np.bool_]:
        """(n, d): the values that the family cannot model. Missing values are always allowed."""
        return np.isinf(X)

    @property
    def width(self) -> int:
        """The length of T(x)."""
        return 1 + self.dimension

    @property
    def fewest_rows(self) -> int:
        """With fewer rows, an atom's moments would show which rows they are."""
        return ROWS_PER_COLUMN * (self.dimension + 1)

    def statistics(self, Z: Floats) -> Floats:
        """T, (width, n)."""
        return np.concatenate([np.ones((1, Z.shape[1])), Z])

    def expected(self, atoms: Atoms) -> Floats:
        """Each atom's mean of T, (K, width)."""
        return self.statistics(atoms.means.T).T

    def log_base(self, Z: Floats) -> Floats | float:
        """log H(x) for complete rows, (n,)."""
        return 0.0

    def free_parameters(self, atoms: Atoms) -> float:
        """The mean number of parameters in an atom, for choosing how many atoms to have."""
        return self.width - 1

    def variances(self, atoms: Atoms) -> Floats:
        """The diagonals of `covariances`, (K, d)."""
        return np.einsum("kii->ki", self.covariances(atoms))

    def withheld(self, sums: Floats, scarce: NDArray[np.bool_]) -> Floats:
        """Σ r·T, with the federation's overall moments in place of each atom's `scarce` columns (K, d).

        The map is linear, so the sites' results add up to the result for their total.
        """
        overall = sums[:, :1] * self.expected(self.start())
        return np.where(np.isnan(self.statistics(np.where(scarce.T, np.nan, 0.0)).T), overall, sums)

    def widened(self, atoms: Atoms, variances: Floats) -> Atoms:
        """The atoms with independent noise of these variances (d,) added, in the data's units.

        Only continuous families can be widened. The others stay as they are.
        """
        return atoms

    def tightened(self, sums: Floats, present: Floats) -> Family | None:
        """This family with a narrower prior, if the prior swamps the atoms that follow from Σ r·T.

        `present` (K, d) is the number of values behind each column of each atom.
        """
        return None

    @abstractmethod
    def covariances(self, atoms: Atoms) -> Floats:
        """Each atom's covariance of z, (K, d, d)."""

    @abstractmethod
    def start(self) -> Atoms:
        """One atom that follows from the columns' overall moments."""

    @abstractmethod
    def sample(self, atoms: Atoms, counts: Ints, rng: np.random.Generator) -> Floats:
        """Z (d, Σ counts): `counts[k]` rows drawn from each atom k in turn."""

    @abstractmethod
    def split(self, atoms: Atoms, rng: np.random.Generator, widest: bool) -> tuple[Atoms, Atoms]:
        """Halve each atom along a random direction, or along its widest if asked and the family has one."""

    @abstractmethod
    def natural(self, atoms: Atoms) -> Floats:
        """η, (K, width), such that log f = η·T + log H."""

    @abstractmethod
    def estimate(self, sums: Floats) -> Atoms:
        """The M step: the MAP atoms for Σ r·T, (K, width)."""

    @abstractmethod
    def log_prior(self, atoms: Atoms) -> float:
        """The log prior that `estimate` maximises with the likelihood, up to a constant."""

    @abstractmethod
    def marginals(self, atoms: Atoms, Z: Floats) -> Marginals:
        """Integrate out the missing values."""

    @abstractmethod
    def gains(self, atoms: Atoms, Z: Floats) -> Floats:
        """(K, variables, n): the rise in log f if one variable took its likeliest value; 0 if missing."""


class IndependentFamily(Family):
    """A family whose variables are independent within an atom, so that a missing one just drops out."""

    @abstractmethod
    def terms(self, atoms: Atoms, Z: Floats) -> Floats:
        """(K, variables, n): each variable's log-density, NaN where it is missing."""

    @abstractmethod
    def peaks(self, atoms: Atoms) -> Floats:
        """(K, variables): each variable's highest log-density."""

    @abstractmethod
    def as_if_complete(self, atoms: Atoms, terms: Floats) -> Floats:
        """(K, n): see `Marginals`."""

    def marginals(self, atoms: Atoms, Z: Floats) -> Marginals:
        def sums(r: Floats) -> Floats:
            T = self.statistics(Z)
            missing = np.isnan(T)
            return r @ np.where(missing, 0.0, T).T + (r @ missing.T) * self.expected(atoms)

        terms = self.terms(atoms, Z)
        return Marginals(np.nansum(terms, axis=1), self.as_if_complete(atoms, terms), sums)

    def gains(self, atoms: Atoms, Z: Floats) -> Floats:
        return np.nan_to_num(self.peaks(atoms)[:, :, None] - self.terms(atoms, Z))
