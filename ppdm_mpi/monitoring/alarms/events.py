"""From alarms on rows to events: a few stretches of time, each with the variables to blame.

An event opens at the third alarm in 5 rows, or at an alarm while the trend too is rarer than the false-alarm
rate. It closes after 30 rows without an alarm, or at a restart. It starts at the first alarm of those 5 rows,
and ends at its last alarm that is more than the trend's echo of earlier rows.

An event whose shift has come to stand is *held* instead of closed, until that shift ends. Other events open
and close meanwhile.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.monitoring.alarms.blame import MOST_CULPRITS, culprits
from ppdm_mpi.monitoring.alarms.health import STATES
from ppdm_mpi.monitoring.alarms.runs import run_lengths
from ppdm_mpi.monitoring.alarms.series import CALM_ROWS
from ppdm_mpi.monitoring.atoms.mixture import Mixture
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

OPENING_ALARMS, OPENING_ROWS = 3, 5


class Moment(NamedTuple):
    row: int  # from 0
    time: str | None  # as the file spells it


class Cause(NamedTuple):
    """A blamed variable, at the row where it was worst. Each array has an entry for each of its columns."""

    variable: int
    state: str  # "dead", "stuck" or ""
    value: Floats
    expected: Floats  # given the variables that are not blamed, or if it drifts, its value before the event


@dataclass(frozen=True)
class Event:
    number: int  # from 1
    start: Moment
    end: Moment
    peak: Moment  # the row with the highest score
    peak_score: float
    alarms: int
    causes: list[Cause]  # the worst first
    standing: bool = False  # its shift lasted long enough to be allowed for
    open: bool = False  # the rows ended before it did


class Rows(NamedTuple):
    """What events are made from, for n consecutive rows."""

    X: Floats
    anchors: Floats  # (n, d): see `series.Anchors`
    restarts: Flags
    alarm: Flags
    lasting: Flags  # the rows whose trend is rare
    echo: Flags  # the rows that are far less unusual than their trend
    score: Floats
    blame: Floats  # (n, variables): each row's own, without smoothing
    states: NDArray[np.int8]  # (n, variables)
    times: NDArray[np.object_]


@dataclass
class OpenEvent:
    """An event that is still open."""

    number: int
    start: Moment
    end: Moment
    peak: Moment
    last_alarm: int
    blame: Floats  # (variables,), summed over its alarms
    peak_score: float = -np.inf
    alarms: int = 0
    #: For each variable among the worst of any alarm: its highest blame, with the state, row and anchor.
    worst: dict[int, tuple[float, int, Floats, Floats]] = field(default_factory=dict)
    shifted: list[int] = field(default_factory=list)  # the variables whose shift stands
    stood: bool = False


def _joined(earlier: Rows, later: Rows) -> Rows:
    return Rows._make(np.concatenate([old, new]) for old, new in zip(earlier, later, strict=True))


class EventFinder:
    """Follows consecutive batches of rows. It keeps the last few, since an event starts before it opens."""

    CARRIED = ("count", "rows", "recent", "open", "held")

    def __init__(self, mixture: Mixture, drifts: Flags) -> None:
        self.mixture, self.drifts = mixture, drifts
        self.finished: list[Event] = []
        self.count = self.rows = 0
        self.recent: Rows | None = None
        self.open: OpenEvent | None = None
        self.held: list[OpenEvent] = []

    def stand(self, variables: list[int]) -> int:
        """Say whose shifts stand from the next row on. Returns the latest such event's number, or 0."""
        if (recent := self.recent) is None:
            return 0
        events = [*self.held, *filter(None, [self.open])]
        new = sorted(set(variables).difference(*(event.shifted for event in events)))
        for event in events:
            if event.shifted:
                event.end = Moment(self.rows - 1, recent.times[-1])
            event.shifted = [j for j in event.shifted if j in variables]
        for event in [event for event in self.held if not event.shifted]:
            self._finish(event)
        self.held = [event for event in self.held if event.shifted]
        if new:
            if self.open is None:  # the shift was too faint to raise alarms
                self._begin(recent, self.rows - len(recent.X), len(recent.X) - 1)
            assert self.open is not None
            self.open.shifted, self.open.stood = [*self.open.shifted, *new], True
            for j in new:
                self.open.worst.setdefault(j, (0.0, 0, recent.X[-1], recent.anchors[-1]))
        return max((event.number for event in (*self.held, self.open) if event and event.shifted), default=0)

    def feed(self, batch: Rows) -> Ints:
        """For each row, the number of the event that is open there, or 0."""
        kept = 0 if self.recent is None else len(self.recent.X)
        rows = batch if self.recent is None else _joined(self.recent, batch)
        first, size = self.rows - kept, len(rows.X)
        ages, numbers = run_lengths(~rows.restarts), np.zeros(size, np.int64)
        alarms, restarts = np.flatnonzero(rows.alarm), np.flatnonzero(rows.restarts)
        # For each alarm, the earliest one in the few rows up to it, but not across a restart.
        earliest = np.searchsorted(alarms, alarms - np.minimum(ages[alarms], OPENING_ROWS - 1))
        opens = (np.arange(len(alarms)) - earliest >= OPENING_ALARMS - 1) | rows.lasting[alarms]
        starts, openings = alarms[earliest[opens]], alarms[opens]
        last_alarms = alarms[np.diff(alarms, append=size + CALM_ROWS) > CALM_ROWS]

        at = kept  # the first row that is still to be dealt with
        while at < size:
            start = at
            if self.open is None:
                if (which := np.searchsorted(openings, at)) == len(openings):
                    break
                start, at = int(starts[which]), int(openings[which])
                self._begin(rows, first, start)
            assert self.open is not None
            # The event stays open until enough calm rows follow an alarm, or until the next restart.
            stop = self.open.last_alarm - first + CALM_ROWS + 1
            if _next(alarms, at, stop) < stop:
                stop = _next(last_alarms, at, size) + CALM_ROWS + 1
            stop = min(stop, _next(restarts, max(at, self.open.start.row - first + 1), stop))
            numbers[at:stop] = self.open.number
            self._absorb(rows, first, alarms[slice(*np.searchsorted(alarms, [start, stop]))])
            if stop <= size:
                self.close()
            at = stop
        self.rows += len(batch.X)
        self.recent = Rows._make(part[-OPENING_ROWS:].copy() for part in rows)
        return numbers[kept:]

    def close(self) -> None:
        """Finish the open event, if there is one, or hold it while its shift stands."""
        if self.open and self.open.shifted:
            self.held.append(self.open)
        elif self.open:
            self._finish(self.open)
        self.open = None

    def close_all(self) -> None:
        """After the last row."""
        events = [*self.held, *filter(None, [self.open])]
        self.stand([j for event in events for j in event.shifted])
        for event in events:
            self._finish(event, still_open=True)
        self.held, self.open = [], None

    def _finish(self, event: OpenEvent, still_open: bool = False) -> None:
        candidates, variable = sorted(event.worst), self.mixture.family.columns.variable
        blamed = [candidates[i] for i in culprits(event.blame[None, candidates])[0]]
        causes = []
        for j in blamed:
            _, state, row, anchor = event.worst[j]
            expected = self.mixture.completed(np.where(np.isin(variable, blamed), np.nan, row))
            expected = np.where(self.drifts & ~np.isnan(anchor), anchor, expected)
            causes.append(Cause(j, STATES[state], row[variable == j], expected[variable == j]))
        moments = (event.start, event.end, event.peak)
        self.finished.append(
            Event(
                event.number,
                *moments,
                max(event.peak_score, 0.0),
                event.alarms,
                causes,
                event.stood,
                still_open,
            )
        )

    def _begin(self, rows: Rows, first: int, start: int) -> None:
        self.count += 1
        moment = Moment(first + start, rows.times[start])
        self.open = OpenEvent(self.count, moment, moment, moment, moment.row, np.zeros(rows.blame.shape[1]))

    def _absorb(self, rows: Rows, first: int, alarms: Ints) -> None:
        event = self.open
        if event is None or not len(alarms):
            return
        peak = int(alarms[rows.score[alarms].argmax()])
        if rows.score[peak] > event.peak_score:
            event.peak, event.peak_score = Moment(first + peak, rows.times[peak]), float(rows.score[peak])
        own = [Moment(first + row, rows.times[row]) for row in alarms[~rows.echo[alarms]][-1:].tolist()]
        event.end = max([event.end, event.peak, *own], key=lambda moment: moment.row)
        event.last_alarm, event.alarms = first + int(alarms[-1]), event.alarms + len(alarms)
        blame = rows.blame[alarms]
        event.blame += blame.sum(axis=0)
        ranked = np.argsort(-blame, axis=1, kind="stable")[:, :MOST_CULPRITS]
        for j in np.unique(ranked).tolist():
            among = alarms[(ranked == j).any(axis=1)]
            row = among[rows.blame[among, j].argmax()]
            if rows.blame[row, j] > event.worst.get(j, (-1.0,))[0]:
                event.worst[j] = (
                    rows.blame[row, j],
                    rows.states[row, j],
                    rows.X[row].copy(),
                    rows.anchors[row].copy(),
                )


def _next(places: Ints, at: int, otherwise: int) -> int:
    """The first of the sorted places from `at` on."""
    which = np.searchsorted(places, at)
    return int(places[which]) if which < len(places) else otherwise
