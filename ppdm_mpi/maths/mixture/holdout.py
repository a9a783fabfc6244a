"""Cross-validation that needs no messages.

A row's density under atoms that were fitted to it is too high, by many nats when an atom has few rows. So a
site takes one fold of its rows out of the last step's sums, and repeats the M step without them. In time
order a row's neighbours are its near twins and must go with it, so a fold is then a block of time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.mixture import series
from ppdm_mpi.maths.mixture.calibration import Calibration, Counts, Levels, tail_counts
from ppdm_mpi.maths.mixture.habits import BLOCKS, Clock, Habits, longest_interval
from ppdm_mpi.maths.mixture.model import Mixture
from ppdm_mpi.maths.mixture.monitor import Monitor
from ppdm_mpi.maths.mixture.runs import Flags

FOLDS = 20
SHARED_ROWS, SHARED_ROWS_IN_ORDER = 30.0, 10.0  # what a shared atom is worth when a site adapts it


@dataclass(frozen=True)
class History:
    """A site's normal rows."""

    X: Floats  # (n, d)
    restarts: Flags | None = None  # (n,); None if the rows are in no particular order
    longest_interval: float = 0.0

    @classmethod
    def of(cls, X: Floats, ordered: bool, times: Floats | None = None) -> History:
        longest = 0.0 if times is None else longest_interval(times)
        return cls(X, Clock(longest).restarts(len(X), times) if ordered else None, longest)

    @cached_property
    def habits(self) -> Habits:
        return Habits.of(self.X, self.restarts)

    @cached_property
    def folds(self) -> list[Ints]:
        """The rows of each fold."""
        if self.restarts is not None:
            return np.array_split(np.arange(len(self.X)), min(BLOCKS, len(self.X)))
        return [np.arange(fold, len(self.X), FOLDS) for fold in range(min(FOLDS, len(self.X)))]


class Refit(Protocol):
    """A site's densities, as they follow from sums over its rows."""

    def sums(self, X: Floats) -> Floats:
        """What these rows of the site added to its sums."""

    def both(self, without: Floats | float = 0.0) -> tuple[Mixture, Mixture]:
        """The densities with shared and with adapted atoms, less the rows whose sums are `without`."""


@dataclass(frozen=True)
class LastStep:
    """The sums of a fit's last EM step."""

    before: Mixture  # what gave the responsibilities
    own: Floats  # (K, width): this site's Σ r·T
    totals: Floats | None  # the sum over sites, or None if this site's rows had no part in the atoms
    scarce: Flags | None = None  # (K, d): the columns that were withheld from each atom's sums
    shared_rows: float = SHARED_ROWS

    def sums(self, X: Floats) -> Floats:
        sums = self.before.expect(X)[0]
        return sums if self.scarce is None else self.before.family.withheld(sums, self.scarce)

    def mixture(self, without: Floats | float = 0.0) -> Mixture:
        """The site's density, less the rows whose Σ r·T is `without`."""
        family = self.before.family
        atoms = self.before.atoms if self.totals is None else family.estimate(self.totals - without)
        return Mixture.from_counts(family, atoms, (self.own - without)[:, 0])

    def both(self, without: Floats | float = 0.0) -> tuple[Mixture, Mixture]:
        mixture = self.mixture(without)
        return mixture, mixture.adapted(self.own - without, self.shared_rows)


@dataclass(frozen=True)
class HeldOut:
    """How a site's rows fare when held out. Each pair is for the shared atoms, then the adapted ones."""

    history: History
    habits: Habits
    mixtures: tuple[Mixture, Mixture]
    levels: list[Levels]
    tails: Ints  # (2, signals, levels): the rows that reach each level
    log_densities: Floats  # (2, n), with room for drift

    @classmethod
    def of(
        cls,
        last: Refit,
        history: History,
        habits: Habits,
        rng: np.random.Generator,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> HeldOut:
        X, mixtures = history.X, last.both()
        levels = [Levels.drawn(mixture.widened(habits.room), rng) for mixture in mixtures]
        judged = np.empty((2, 2, len(X)))
        for number, fold in enumerate(history.folds):
            rows = X[fold]
            for which, mixture in enumerate(last.both(last.sums(rows))):
                tolerant = mixture.widened(habits.room)
                judged[which][:, fold] = np.hstack(list(tolerant.map(tolerant.judge, rows)))
            progress(number, len(history.folds))
        signals = [
            to_level(surprises)[None] for to_level, surprises in zip(levels, judged[:, 1], strict=True)
        ]
        if (restarts := history.restarts) is not None:
            squares = series.relative_squares(series.Steps(X.shape[1])(X, restarts), habits.step)
            signals = [series.signals(found[0], squares, restarts) for found in signals]
        tails = np.array([list(map(tail_counts, found)) for found in signals])
        return cls(history, habits, mixtures, levels, tails, judged[:, 0])

    def monitors(self, fleet_tails: Counts) -> list[Monitor]:
        """Both densities, calibrated by the federation's held-out rows and by this site's."""
        calibrations = map(Calibration.from_counts, self.levels, fleet_tails, self.tails)
        return [
            Monitor(mixture, calibration, self.habits, self.history.longest_interval)
            for mixture, calibration in zip(self.mixtures, calibrations, strict=True)
        ]
