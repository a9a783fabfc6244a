"""Cross-validation that needs no messages.

A row's density under atoms that were fitted to it is too high, by many nats when an atom has few rows. So a
site takes one fold of its rows out of the last step's sums, and repeats the M step without them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.mixture.calibration import LEVELS, Calibration, Levels
from ppdm_mpi.maths.mixture.model import Mixture
from ppdm_mpi.maths.mixture.monitor import Monitor

FOLDS = 20
SHARED_ROWS = 30.0  # what a shared atom is worth when a site adapts it


@dataclass(frozen=True)
class LastStep:
    """The sums from which a site's density follows."""

    before: Mixture  # what gave the responsibilities
    own: Floats  # (K, width): this site's Σ r·T
    totals: Floats | None  # the sum over sites, or None if this site's rows had no part in the atoms

    def mixture(self, without: Floats | float = 0.0) -> Mixture:
        """The site's density, less the rows whose Σ r·T is `without`."""
        family = self.before.family
        atoms = self.before.atoms if self.totals is None else family.estimate(self.totals - without)
        return Mixture.from_counts(family, atoms, (self.own - without)[:, 0])

    def both(self, without: Floats | float = 0.0) -> tuple[Mixture, Mixture]:
        """That density, and the same with its atoms moved towards the site's own rows."""
        mixture = self.mixture(without)
        return mixture, mixture.adapted(self.own - without, SHARED_ROWS)

    def folds(self, X: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Each fold of the site's rows, with its Σ r·T."""
        for fold in range(min(FOLDS, len(X))):
            rows = X[fold::FOLDS]
            yield rows, self.before.expect(rows)[0]


@dataclass(frozen=True)
class HeldOut:
    """How a site's rows fare when held out. Each field is for the shared atoms, then the adapted ones."""

    mixtures: tuple[Mixture, Mixture]
    levels: list[Levels]
    tails: Ints  # (2, levels): the rows that reach each level of surprise
    means: Floats  # (2, folds): the mean log-density

    @classmethod
    def of(
        cls, last: LastStep, X: Floats, rng: np.random.Generator, progress: Callable[[int, int], None]
    ) -> HeldOut:
        mixtures = last.both()
        levels = [Levels.drawn(mixture, rng) for mixture in mixtures]
        tails, means = np.zeros((2, len(LEVELS)), np.int64), np.zeros((2, min(FOLDS, len(X))))
        for fold, (rows, sums) in enumerate(last.folds(X)):
            for which, mixture in enumerate(last.both(sums)):
                for log_densities, surprises in mixture.map(mixture.judge, rows):
                    means[which, fold] += log_densities.sum() / len(rows)
                    tails[which] += levels[which].tail_counts(surprises)
            progress(fold, FOLDS)
        return cls(mixtures, levels, tails, means)

    def monitors(self, fleet_tails: Ints) -> list[Monitor]:
        """Both densities, calibrated by the federation's held-out rows and by this site's."""
        calibrations = map(Calibration.from_counts, self.levels, fleet_tails, self.tails)
        return list(map(Monitor, self.mixtures, calibrations))
