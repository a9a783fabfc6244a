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

from ppdm_mpi.monitoring.alarms import series
from ppdm_mpi.monitoring.alarms.calibration import LEVELS, Calibration, Counts, Levels, tail_counts
from ppdm_mpi.monitoring.alarms.clock import Clock, longest_interval
from ppdm_mpi.monitoring.alarms.habits import BLOCKS, Habits
from ppdm_mpi.monitoring.alarms.monitor import Monitor
from ppdm_mpi.monitoring.atoms.mixture import Mixture
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

FOLDS = 20
LATER_PARTS = 5  # few and long, since neighbouring rows say much the same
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
    def folds(self) -> list[slice]:
        """The rows of each fold."""
        if self.restarts is not None:
            blocks = np.array_split(np.arange(len(self.X)), min(BLOCKS, len(self.X)))
            return [slice(block[0], block[-1] + 1) for block in blocks]
        return [slice(fold, None, FOLDS) for fold in range(min(FOLDS, len(self.X)))]


def later_parts(last_fold: Floats) -> list[Floats]:
    """The parts of the last block of time, on which two densities are compared."""
    return np.array_split(last_fold, min(LATER_PARTS, len(last_fold)))


def no_tails(ordered: bool) -> Ints:
    """The `HeldOut.tails` of no rows."""
    return np.zeros((2, len(series.SHARES) if ordered else 1, len(LEVELS)), np.int64)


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
    summed: Flags | bool = True  # (K,): the atoms in whose totals this site's rows have a part
    shared_rows: float = SHARED_ROWS

    def sums(self, X: Floats) -> Floats:
        sums = self.before.expect(X)[0]
        return sums if self.scarce is None else self.before.family.withheld(sums, self.scarce)

    def mixture(self, without: Floats | float = 0.0) -> Mixture:
        """The site's density, less the rows whose Σ r·T is `without`."""
        family = self.before.family
        taken = without * np.reshape(self.summed, (-1, 1))
        atoms = self.before.atoms if self.totals is None else family.estimate(self.totals - taken)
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
    #: (2, parts): the mean log-density of each fold, or in time order of `later_parts`, with room for drift.
    means: Floats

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
        # Only rows in time order keep a number each, since their signals run across the folds.
        in_order = np.empty((2, 0 if history.restarts is None else len(X)))
        tails, means = no_tails(False), np.zeros((2, 0))
        for number, fold in enumerate(history.folds):
            tolerant = [mixture.widened(habits.room) for mixture in last.both(last.sums(X[fold]))]
            judged = np.array([np.hstack(list(each.map(each.judge, X[fold]))) for each in tolerant])
            reached = [to_level(surprises) for to_level, surprises in zip(levels, judged[:, 1], strict=True)]
            if history.restarts is None:
                tails[:, 0] += list(map(tail_counts, reached))
                means = np.c_[means, judged[:, 0].mean(axis=1)]
            else:
                in_order[:, fold] = reached
                means = np.array([[part.mean() for part in later_parts(found)] for found in judged[:, 0]])
            progress(number, len(history.folds))
        if (restarts := history.restarts) is not None:
            squares = series.relative_squares(series.Steps(X.shape[1])(X, restarts), habits.step)
            signals = [series.signals(found, squares, restarts) for found in in_order]
            tails = np.array([list(map(tail_counts, found)) for found in signals])
        return cls(history, habits, mixtures, levels, tails, means)

    def monitors(self, fleet_tails: Counts) -> list[Monitor]:
        """Both densities, calibrated by the federation's held-out rows and by this site's."""
        calibrations = map(Calibration.from_counts, self.levels, fleet_tails, self.tails)
        return [
            Monitor(mixture, calibration, self.habits, self.history.longest_interval, len(self.history.X))
            for mixture, calibration in zip(self.mixtures, calibrations, strict=True)
        ]
