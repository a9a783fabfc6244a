"""One site's density, Σ_k π_k·f(x | θ_k), and the passes that it makes over that site's rows.

Every pass works through tiles of rows, so its memory does not grow with their number. Tile sizes depend only
on the model, and tiles are added in order, so the number of threads does not change a result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from ppdm_mpi.monitoring.atoms.family import NO_PRIOR, Atoms, Family, Marginals
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.threads import map_tiles

T = TypeVar("T")
TILE_VALUES = 300_000  # statistics in a tile: near the cache's size, yet enough for threads to overlap
FAINTEST = -200.0  # log responsibility; fainter ones would become subnormal, which is slow
FEWEST_ROWS = 1e-100  # stands in for the 0 rows that only a fit without priors can give a weight


@dataclass(frozen=True)
class Mixture:
    """Shared atoms under one site's weights."""

    family: Family
    atoms: Atoms
    weights: Floats  # (K,)

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def from_counts(cls, family: Family, atoms: Atoms, counts: Floats) -> Mixture:
        """The local M step: π_k = (N_k + a/K) / (n + a)."""
        rows = np.maximum(counts + family.prior.weights / len(counts), FEWEST_ROWS)
        return cls(family, atoms, rows / rows.sum())

    def take(self, index: Ints) -> Mixture:
        return Mixture(self.family, self.atoms.take(index), self.weights[index] / self.weights[index].sum())

    def log_weight_prior(self) -> float:
        return self.family.prior.weights * float(np.log(self.weights).mean())

    def adapted(self, sums: Floats, shared_rows: Floats | float) -> Mixture:
        """One private M step on a site's own Σ r·T, in which each atom is worth `shared_rows` rows (K, 1)."""
        family = type(self.family)(
            self.family.columns, replace(NO_PRIOR, sparsity=self.family.prior.sparsity)
        )
        return replace(self, atoms=family.estimate(sums + shared_rows * family.expected(self.atoms)))

    def widened(self, variances: Floats) -> Mixture:
        """This density with independent noise of these variances (d,) added, in the data's units."""
        return replace(self, atoms=self.family.widened(self.atoms, variances)) if variances.any() else self

    @cached_property
    def natural(self) -> Floats:
        """η with log π added to the normalisers, (K, width)."""
        natural = self.family.natural(self.atoms)
        natural[:, 0] += np.log(self.weights)
        return natural

    def joint(self, Z: Floats) -> Marginals:
        """What each atom makes of a tile, with log π added to its log-densities."""
        lacking = np.isnan(Z).any(axis=0)
        if not lacking.any():
            T = self.family.statistics(Z)
            logs = self.natural @ T
            logs += self.family.log_base(Z)
            return Marginals(logs, logs, lambda r: r @ T.T)
        whole, rest = self.joint(Z[:, ~lacking]), self.family.marginals(self.atoms, Z[:, lacking])
        logs, as_if = np.empty((2, len(self), Z.shape[1]))
        logs[:, ~lacking] = as_if[:, ~lacking] = whole.log_densities
        logs[:, lacking] = rest.log_densities + np.log(self.weights)[:, None]
        as_if[:, lacking] = rest.as_if_complete + np.log(self.weights)[:, None]
        return Marginals(logs, as_if, lambda r: whole.sums(r[:, ~lacking]) + rest.sums(r[:, lacking]))

    def map(self, work: Callable[[Floats], T], X: Floats) -> Iterator[T]:
        """`work(Z)` for each tile of the rows X (n, d), in order."""
        return map_tiles(lambda start, stop: work(self.family.scaled(X[start:stop])), len(X), self.tile_rows)

    @property
    def tile_rows(self) -> int:
        return max(TILE_VALUES // max(self.family.width, len(self) * self.family.dimension // 2), 32)

    def expect(self, X: Floats) -> tuple[Floats, float]:
        """The E step: Σ r·T(x), (K, width), and the log-likelihood."""
        return self.expect_with_gaps(X)[:2]

    def expect_with_gaps(self, X: Floats) -> tuple[Floats, float, Floats]:
        """The E step, and Σ r over the rows that lack each column, (K, d)."""

        def work(Z: Floats) -> tuple[Floats, float, Floats | float]:
            joint = self.joint(Z)
            r, log_density = normalise(joint.log_densities)
            complete = joint.as_if_complete is joint.log_densities
            return joint.sums(r), float(log_density.sum()), 0.0 if complete else r @ np.isnan(Z.T)

        sums, likelihood = np.zeros((len(self), self.family.width)), 0.0
        gaps = np.zeros((len(self), self.family.dimension))
        for tile_sums, tile_likelihood, tile_gaps in self.map(work, X):
            sums += tile_sums
            likelihood += tile_likelihood
            gaps += tile_gaps
        return sums, likelihood, gaps

    def completed(self, row: Floats) -> Floats:
        """The row (d,), with each missing value at its mean given the others."""
        means = self.expect(row[None])[0].sum(axis=0)[1 : 1 + len(row)]
        return np.where(np.isnan(row), means * self.family.scale + self.family.centre, row)

    def judge(self, Z: Floats) -> tuple[Floats, Floats]:
        """A tile's log-densities, and its surprises: minus those of equally unusual complete rows."""
        joint = self.joint(Z)
        log_density = normalise(joint.log_densities)[1]
        complete = joint.as_if_complete is joint.log_densities
        return log_density, -(log_density if complete else normalise(joint.as_if_complete)[1])

    def log_density(self, X: Floats) -> Floats:
        """(n,), in the data's own units, with missing values integrated out."""
        return np.concatenate([[], *self.map(lambda Z: self.judge(Z)[0], X)])

    def surprises(self, X: Floats) -> Floats:
        """(n,): see `judge`."""
        return np.concatenate([[], *self.map(lambda Z: self.judge(Z)[1], X)])


def normalise(logs: Floats) -> tuple[Floats, Floats]:
    """exp(logs) scaled to add up to 1 over the first axis, and the log of what it added up to."""
    top = logs.max(axis=0)
    shares = logs - top
    np.exp(np.maximum(shares, FAINTEST, out=shares), out=shares)
    total = shares.sum(axis=0)
    shares *= 1 / total
    return shares, top + np.log(total)
