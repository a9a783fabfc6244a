"""What a site says about new rows: their density, their regime, whether to raise an alarm, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.monitoring.alarms import series
from ppdm_mpi.monitoring.alarms.blame import Blame, culprits, gains
from ppdm_mpi.monitoring.alarms.calibration import Calibration
from ppdm_mpi.monitoring.alarms.clock import Clock
from ppdm_mpi.monitoring.alarms.events import Event, EventFinder, Rows
from ppdm_mpi.monitoring.alarms.habits import Habits
from ppdm_mpi.monitoring.alarms.health import Health
from ppdm_mpi.monitoring.alarms.runs import run_lengths
from ppdm_mpi.monitoring.alarms.standing import SHORT_HISTORY, Standing
from ppdm_mpi.monitoring.atoms.mixture import Mixture, normalise
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

FALSE_ALARMS = 0.01
BROKEN = 30.0  # the least score of a row with a dead or stuck sensor, and that sensor's least blame
TIE_BREAK = 1e-4  # rarity is flat where no held-out row lay; this keeps the scores in order there
BATCH_VALUES = 1 << 19


@dataclass(frozen=True)
class Scores:
    """One entry for each of n rows."""

    log_density: Floats  # in the data's own units, of the values that are present
    regime: Ints  # the likeliest atom
    p_value: Floats  # the share of this site's normal rows that are at least as unusual
    alarm: Flags
    blame: Floats  # (n, variables), in nats
    score: Floats  # about -log p_value: higher is more unusual
    event: Ints  # the number of the event that is open, or 0
    sensors: NDArray[np.int8]  # (n, variables): 1 for a dead sensor, 2 for a stuck one, else 0
    standing: Flags  # (n, variables): those whose lasting shift is being allowed for
    active: Ints  # `event`, but 0 where that is open only because its shift stands

    @cached_property
    def culprits(self) -> dict[int, list[int]]:
        """For each row with an alarm, the variables with at least half the worst one's blame, worst first."""
        rows = np.flatnonzero(self.alarm)
        return dict(zip(rows.tolist(), culprits(self.blame[rows]), strict=True))

    @classmethod
    def joined(cls, parts: Sequence[Scores], order: Ints | slice = slice(None)) -> Scores:
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts])[order] for f in fields(cls)))


@dataclass(frozen=True)
class Monitor:
    """A site's private density with its calibration."""

    mixture: Mixture
    calibration: Calibration
    habits: Habits | None = None  # None in files of format 1
    longest_interval: float = 0.0  # a longer time between two rows is a gap; 0 if there is no such limit
    rows: int = 0  # that it has learned from

    @property
    def ordered(self) -> bool:
        """Whether rows come in time order."""
        return len(self.calibration.rarity) > 1

    def score(self, X: Floats, false_alarms: float = FALSE_ALARMS, times: Floats | None = None) -> Scores:
        """Score the rows X (n, d), in which NaN is a missing value, as if they were a file."""
        return Watch(self, false_alarms).score(X, times)


class _Fit(NamedTuple):
    """What the density makes of n rows."""

    log_density: Floats
    surprises: Floats  # with drift and standing shifts allowed for
    regime: Ints
    blame: Floats
    steady: Floats  # (n, d): the rows without those shifts
    standing: Flags  # (variables,)


class Watch:
    """Scores one file or stream, a batch at a time. How the rows are cut into batches changes nothing."""

    def __init__(self, monitor: Monitor, false_alarms: float = FALSE_ALARMS, all_blame: bool = True) -> None:
        """Without `all_blame`, only rows with an alarm are sure to get their blame, which is quicker."""
        check_rate(false_alarms)
        self.monitor, self.false_alarms, self.all_blame = monitor, false_alarms, all_blame
        mixture, habits = monitor.mixture, monitor.habits
        self._tolerant = mixture.widened(habits.room) if habits else mixture
        self._blame = Blame(mixture, habits) if habits and mixture.family.continuous else None
        self._starts = mixture.family.columns.starts
        self._health = Health(habits) if habits else None
        self._clock, self._steps = Clock(monitor.longest_interval), series.Steps(mixture.family.dimension)
        self._trend, self._recent_blame = series.trend_smoother(), series.Smoother(0.0)
        self._steady_steps, self._standing = series.Steps(mixture.family.dimension), None
        if habits and monitor.ordered and mixture.family.continuous:
            self._standing = Standing(self._tolerant, monitor.calibration, habits, monitor.rows)
        self._settling, self._plateau = series.Settling(), None
        if monitor.rows >= SHORT_HISTORY:  # with less, a plateau cannot be told from a faint fault
            self._plateau = series.Plateau(monitor.calibration.level_passed_by(series.PLATEAU_RATE))
        self._anchors = series.Anchors(mixture.family.dimension)
        drifts = habits.drift > 0 if habits else np.zeros(mixture.family.dimension, bool)
        self._finder = EventFinder(mixture, drifts)

    @property
    def parts(self) -> dict[str, Any]:
        """Those that carry something from row to row. Each lists those attributes as CARRIED."""
        names: tuple[str, ...] = ("clock", "steps", "trend", "recent_blame", "anchors", "health", "finder")
        names += ("steady_steps", "standing", "settling", "plateau")
        return {name: part for name in names if (part := getattr(self, f"_{name}"))}

    def score(self, X: Floats, times: Floats | None = None, spelled: Sequence[str] | None = None) -> Scores:
        """Score the next rows (n, d). Their `times` show gaps, and events quote them as `spelled`."""
        restarts, size = self._clock.restarts(len(X), times), max(BATCH_VALUES // X.shape[1], 1)
        names = np.full(len(X), None) if spelled is None else np.array(spelled, object)
        parts = [slice(start, start + size) for start in range(0, len(X), size)]
        return Scores.joined([each for p in parts for each in self._batch(X[p], restarts[p], names[p])])

    def events(self, last: bool = False) -> list[Event]:
        """The events that have closed since the last call. After the `last` row, an open one closes too."""
        if last:
            self._finder.close_all()
        found, self._finder.finished = self._finder.finished, []
        return found

    def forget_shifts(self) -> None:
        """Allow for no shift any more, since the site has learned a new normal."""
        if self._standing:
            self._standing.forget()

    def _batch(self, X: Floats, restarts: Flags, times: NDArray[np.object_]) -> Iterator[Scores]:
        """The scores of each stretch of rows in which the same shifts stand."""
        mixture, start = self.monitor.mixture, 0
        log_density, surprises, regime, blame = map(
            np.concatenate, zip(*mixture.map(self._tile, X), strict=True)
        )
        if self._tolerant is not mixture:
            surprises = self._tolerant.surprises(X)
        while start < len(X):
            standing, steady, left = np.zeros(len(self._starts), bool), X, surprises
            if self._standing:
                standing = self._standing.offsets[self._starts] != 0
                steady, left = self._standing.allow(X[start:], surprises[start:])
            rows, start = slice(start, start + len(steady)), start + len(steady)
            fit = _Fit(log_density[rows], left, regime[rows], blame[rows], steady, standing)
            yield self._stretch(X[rows], restarts[rows], times[rows], fit)

    def _stretch(self, X: Floats, restarts: Flags, times: NDArray[np.object_], fit: _Fit) -> Scores:
        monitor, habits = self.monitor, self.monitor.habits
        log_density, surprises, regime, blame, steady, standing = fit
        signals, shares = monitor.calibration.levels(surprises)[None], np.ones(1)
        steps, squares = self._steps(X, restarts), None
        if habits and monitor.ordered:
            # Neither allowing for a shift, nor its end, is a jump.
            least_steps = np.minimum(np.abs(steps), np.abs(self._steady_steps(steady, restarts)))
            squares, shares = series.relative_squares(least_steps, habits.step), series.SHARES
            levels = self._settling(signals[0], restarts)
            levels = self._plateau(levels, restarts) if self._plateau else levels
            signals = series.signals(levels, squares, restarts, self._trend)
        rarities = monitor.calibration.rarities(signals)
        lasting = (rarities[-1] >= -np.log(self.false_alarms)) & monitor.ordered
        rarities += np.log(shares)[:, None]
        rarity, score = rarities.max(axis=0), (rarities + TIE_BREAK * np.log1p(signals)).max(axis=0)

        sensors, broken = self._sensors(X, steps, restarts)
        rarity, score = (np.where(broken, np.maximum(values, BROKEN), values) for values in (rarity, score))
        p_value = np.exp(-np.maximum(rarity, 0.0))
        alarm = p_value <= self.false_alarms

        anchors = self._anchors(steady, alarm, restarts)
        if self._blame:
            blame, rows = np.zeros(sensors.shape), self._rows_to_blame(alarm)
            blame[rows] = self._blame(steady[rows], None if squares is None else squares[rows], anchors[rows])
        own = shown = blame
        if monitor.ordered:  # the trend can alarm on a row that is sound itself
            shown = np.maximum(own, self._recent_blame(own, restarts))
        least = BROKEN * (broken[:, None] & (sensors > 0))
        own, shown = np.maximum(own, least), np.maximum(shown, least)
        echo = (signals[0] < signals[-1] / 2) & ~broken
        held = self._finder.stand(np.flatnonzero(standing).tolist())
        active = self._finder.feed(
            Rows(X, anchors, restarts, alarm, lasting, echo, score, own, sensors, times)
        )
        event, stands = np.where(active > 0, active, held), np.tile(standing, (len(X), 1))
        return Scores(log_density, regime, p_value, alarm, shown, score, event, sensors, stands, active)

    def _rows_to_blame(self, alarm: Flags) -> Flags:
        """In time order an alarm's blame also comes from the rows before it, perhaps in an earlier batch."""
        ahead = series.WINDOW if self.monitor.ordered else 1
        return (run_lengths(~alarm[::-1])[::-1] < ahead) | self.all_blame

    def _sensors(self, X: Floats, steps: Floats, restarts: Flags) -> tuple[NDArray[np.int8], Flags]:
        """Each variable's state, and the rows that alarm for it. With no order, one sensor is too few."""
        starts = self._starts
        if self._health is None:
            return np.zeros((len(X), len(starts)), np.int8), np.zeros(len(X), bool)
        states, none_alive = self._health.check(X, steps, restarts)
        return states[:, starts], np.asarray(states.any(axis=1)) if self.monitor.ordered else none_alive

    def _tile(self, Z: Floats) -> tuple[Floats, Floats, Ints, Floats]:
        """Log-density, surprise, regime, and each variable's gain unless a better blame will follow."""
        mixture = self.monitor.mixture
        joint = mixture.joint(Z)
        logs = joint.log_densities
        blame = np.empty((len(Z.T), 0)) if self._blame else gains(mixture, Z, logs).T
        return normalise(logs)[1], -normalise(joint.as_if_complete)[1], logs.argmax(axis=0), blame


def check_rate(false_alarms: float) -> None:
    if not 0 < false_alarms < 1:
        raise InputError(f"the false-alarm rate must lie between 0 and 1 (0.01 is 1%), not {false_alarms}")
