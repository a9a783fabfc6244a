"""Lasting shifts. A column that has moved to a new level and stayed would keep every row in alarm.

Every HOP rows, if many of the last rows were unusual, a search looks for offsets of a few columns that make
them usual again. An offset *stands* if it helps in every part of that stretch. Each later row is judged with
the offsets taken off, or with all but one if that suits it better. An offset is dropped once nearly all the
rows of a hop do better without it, which means that the level has returned.
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.monitoring.alarms.blame import gains
from ppdm_mpi.monitoring.alarms.calibration import Calibration
from ppdm_mpi.monitoring.alarms.habits import Habits
from ppdm_mpi.monitoring.atoms.mixture import Mixture
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

HOP = 25
WAIT = 160  # the rows for which a shift must have stood
#: A short history says little of how long the machine's own episodes last, so the wait is longer then.
SHORT_HISTORY, LONG_WAIT = 1000, 600
UNUSUAL = 0.05  # the share of normal rows that count as unusual here, whatever the false-alarm rate
MANY = 0.5  # of the rows in each part of the stretch
PARTS, PART_ROWS = 4, 12  # the search sees so many rows of each
SUSPECTS = 4  # the columns that it tries, by each of two measures
MOST_COLUMNS = 8  # that one search moves
LEAST_GAIN = 1.0  # nats, at the median row of each part
RETURNED = 0.9  # of a hop's rows
MOST_PAUSE = 8  # hops; searches that find nothing get rarer
_COARSE, _FINE = np.linspace(-2, 2, 9), np.linspace(-0.3, 0.3, 7)


class Standing:
    """Follows consecutive batches of rows."""

    CARRIED = ("offsets", "recent", "unusual", "returned", "rows", "pause", "next_search")

    def __init__(self, mixture: Mixture, calibration: Calibration, habits: Habits, history: int) -> None:
        """`mixture` is the density that levels come from, and `history` the rows that it learned from."""
        self.mixture, self.levels, self.habits = mixture, calibration.levels, habits
        self.wait = WAIT if history >= SHORT_HISTORY else LONG_WAIT
        self.limit = calibration.level_passed_by(UNUSUAL)
        variable = mixture.family.columns.variable
        #: Flags and categories have no level to move.
        self.movable = (np.bincount(variable)[variable] == 1) & (habits.longest_gap > 0)
        self.offsets = np.zeros(len(variable))
        self.recent, self.unusual = np.empty((0, len(variable))), np.empty(0, bool)
        self.returned = np.zeros(len(variable), np.int64)  # this hop's rows that did better without each
        self.rows, self.pause, self.next_search = 0, 1, 0

    def allow(self, X: Floats, surprises: Floats) -> tuple[Floats, Floats]:
        """The rows up to the next change of offsets, with these taken off, and their surprises."""
        before, done, parts = self.offsets, 0, []
        while done < len(X) and self.offsets is before:
            rows = slice(done, done + self._until_due(surprises[done:]))
            parts.append(self._follow(X[rows], surprises[rows]))
            done += len(parts[-1][0])
            if self.rows % HOP == 0:
                self._review()
        return np.concatenate([X for X, _ in parts]), np.concatenate([found for _, found in parts])

    def forget(self) -> None:
        self.offsets, self.unusual = np.zeros(len(self.offsets)), np.empty(0, bool)

    def _until_due(self, surprises: Floats) -> int:
        """The rows to the end of this hop, or past all the hops that are too calm to need a review."""
        rest = HOP - self.rows % HOP
        if self.offsets.any():
            return rest
        part = self.wait // PARTS
        unusual = np.append(self.unusual[-part:], self.levels(surprises[: 100 * HOP]) > self.limit)
        counts = np.append(0, np.cumsum(unusual))
        ends = np.arange(len(self.unusual[-part:]) + rest, len(counts), HOP)
        busy = counts[ends] - counts[np.maximum(ends - part, 0)] >= MANY * part
        return rest + HOP * (int(busy.argmax()) if busy.any() else len(ends))

    def _follow(self, X: Floats, surprises: Floats) -> tuple[Floats, Floats]:
        steady = X
        if len(moved := np.flatnonzero(self.offsets)):
            trials = np.tile(self.offsets, (len(moved) + 2, 1))
            trials[1 + np.arange(len(moved)), moved] = trials[-1] = 0
            found = self._surprises(X, trials)
            best, surprises = found.argmin(axis=0), found.min(axis=0)
            steady = X - trials[best]
            # A missing value, whose offset changes nothing, does not speak for a return.
            self.returned = self.returned + ((trials[best] == 0) & ~np.isnan(X)).sum(axis=0)
        self.recent = np.concatenate([self.recent, X])[-self.wait :]
        self.unusual = np.append(self.unusual, self.levels(surprises) > self.limit)[-self.wait :]
        self.rows += len(X)
        return steady, surprises

    def _review(self) -> None:
        back, self.returned = (self.returned >= RETURNED * HOP) & (self.offsets != 0), 0 * self.returned
        if back.any():
            self.offsets = np.where(back, 0.0, self.offsets)
        elif (
            self.rows >= max(self.wait, self.next_search)
            and len(self.unusual) == self.wait
            and self.unusual.reshape(PARTS, -1).mean(axis=1).min() >= MANY
        ):
            # After a calm spell the pauses start short again.
            self.pause = min(2 * self.pause, MOST_PAUSE) if self.rows == self.next_search else 1
            self.next_search = self.rows + HOP * self.pause
            if (offsets := self._search()) is not None:
                self.offsets, self.unusual = offsets, np.zeros(self.wait, bool)

    def _search(self) -> Floats | None:
        """Better offsets for the recent rows, if there are any."""
        X = self.recent[np.linspace(0, self.wait - 1, PARTS * PART_ROWS).astype(int)]
        known = self.movable & (np.isnan(X).mean(axis=0) < 0.5)
        away = np.ma.median(np.ma.masked_invalid(X), axis=0).filled(0) - self.habits.mean
        spread = np.sqrt(self.habits.variance)

        def moved(offsets: Floats, j: int) -> Floats:
            """With the best offset for column j."""
            for centre, grid in ((away[j], _COARSE), (None, _FINE)):
                trials = np.tile(offsets, (len(grid) + 1, 1))
                trials[1:, j] = (offsets[j] if centre is None else centre) + spread[j] * grid
                offsets = trials[np.median(self._surprises(X, trials), axis=1).argmin()]
            return offsets

        # One column is added at a time, and no more than it takes: a sound one can stand in for another.
        offsets, found = self.offsets, None
        for _ in range(MOST_COLUMNS if known.any() else 0):
            trials = np.array(
                [offsets, *(moved(offsets, j) for j in self._suspects(X, offsets, away, known))]
            )
            surprises = self._surprises(X, trials)
            best = np.median(surprises, axis=1).argmin()
            # Where the best explanation has not lasted, a worse one must not take its place.
            if np.median((surprises[0] - surprises[best]).reshape(PARTS, -1), axis=1).min() < LEAST_GAIN:
                break
            offsets = trials[best]
            for j in np.flatnonzero(offsets).tolist():
                offsets = moved(offsets, j)
            found = offsets
            if np.mean(self.levels(self.mixture.surprises(X - offsets)) > self.limit) < MANY:
                break
        return None if found is None else self._needed(X, found)

    def _needed(self, X: Floats, offsets: Floats) -> Floats:
        """Without the offsets that the others have made needless."""
        for j in np.flatnonzero(offsets).tolist():
            without = np.where(np.arange(len(offsets)) == j, 0.0, offsets)
            found = self._surprises(X, np.array([offsets, without]))
            if np.median(found[1] - found[0]) < LEAST_GAIN:
                offsets = without
        return offsets

    def _suspects(self, X: Floats, offsets: Floats, away: Floats, known: Flags) -> Ints:
        """The columns that fit the others worst, those furthest from their mean, and those that stand."""
        mixture, Z = self.mixture, self.mixture.family.scaled(X - offsets)
        misfit = np.median(gains(mixture, Z, mixture.joint(Z).log_densities), axis=1)
        misfit = misfit[mixture.family.columns.variable]
        distance = np.abs(away - offsets) / np.maximum(
            np.sqrt(self.habits.variance + self.habits.room), 1e-100
        )
        ranked = [np.argsort(-measure * known, kind="stable")[:SUSPECTS] for measure in (misfit, distance)]
        found = np.array(
            list(dict.fromkeys(np.concatenate([*ranked, np.flatnonzero(self.offsets)]).tolist()))
        )
        return found[known[found]]

    def _surprises(self, X: Floats, trials: Floats) -> Floats:
        """(trials, n): those of the rows X with each trial's offsets taken off."""
        return self.mixture.surprises((X - trials[:, None]).reshape(-1, X.shape[1])).reshape(len(trials), -1)
