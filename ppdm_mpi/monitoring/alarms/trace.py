"""An outline of a site's scores over time, of bounded size however many rows there are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppdm_mpi.monitoring.alarms.events import Event
from ppdm_mpi.monitoring.alarms.monitor import FALSE_ALARMS, Monitor, Scores, Watch
from ppdm_mpi.numerics.arrays import Floats

MOST_POINTS = 1000
MOST_EVENTS = 50
BATCH_ROWS = 10_000


@dataclass
class Trace:
    false_alarms: float
    rows: int = 0
    alarms: int = 0
    width: int = 1  # the rows behind each point
    scores: Floats = field(default_factory=lambda: np.empty(0))  # the highest of each point's rows
    times: list[str] = field(default_factory=list)  # of each point's first row, if the rows have any
    events: list[Event] = field(default_factory=list)  # the open ones, the latest, and those with most alarms
    event_count: int = 0

    @classmethod
    def of(cls, monitor: Monitor, X: Floats, times: Floats | None) -> Trace:
        trace, watch = cls(FALSE_ALARMS), Watch(monitor)
        for start in range(0, len(X), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            trace.add(watch.score(X[rows], None if times is None else times[rows]))
        trace.add_events(watch.events(last=True))
        return trace

    def add(self, scores: Scores, times: Sequence[str] | None = None) -> None:
        """Take in the next rows. When the points get too many, each pair becomes one."""
        first, self.rows = self.rows, self.rows + len(scores.score)
        while self.rows > MOST_POINTS * self.width:
            self.scores = np.maximum.reduceat(self.scores, np.arange(0, len(self.scores), 2))
            self.width, self.times = 2 * self.width, self.times[::2]
        points = np.arange(first, self.rows) // self.width
        self.scores = np.append(self.scores, np.full(points[-1] + 1 - len(self.scores), -np.inf))
        np.maximum.at(self.scores, points, scores.score)
        self.times += [] if times is None else times[-first % self.width :: self.width]
        self.alarms += int(scores.alarm.sum())

    def add_events(self, events: Sequence[Event]) -> None:
        found = [*self.events, *events]
        latest = max((event.number for event in found), default=0)
        longest = sorted(found, key=lambda e: (not e.open, e.number != latest, -e.alarms))[:MOST_EVENTS]
        self.events = sorted(longest, key=lambda event: event.number)
        self.event_count += len(events)
