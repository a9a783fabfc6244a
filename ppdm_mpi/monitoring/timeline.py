"""A site's scores over time, with the threshold, the events and what they blame."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.monitoring.alarms.trace import Trace
from ppdm_mpi.monitoring.watching import describe_event
from ppdm_mpi.report.axes import LONGEST, Axis, Scale, Tick
from ppdm_mpi.report.formats import number

#: Higher scores are drawn at the top edge, so that the threshold stays in sight.
HIGHEST = 20.0
TICKS = 3
NARROWEST = 0.4  # per cent of the plot, for an event of a few rows among many


class TimeTick(Tick):
    """A time is shown whole, since it would mislead without its middle."""

    @property
    def short(self) -> str:
        return self.text[:32]


class SideAxis(Axis):
    """As wide as any name can be, so that the two plots line up."""

    @property
    def longest(self) -> int:
        return LONGEST


class Span(NamedTuple):
    """An event's place across the plot, in per cent."""

    left: float
    width: float
    event: dict[str, Any]


@dataclass(frozen=True)
class Timeline:
    trace: Trace
    x: Axis
    y: Axis
    points: str
    threshold: float
    spans: list[Span]
    #: For each blamed variable, the most often blamed first, the events that blame it.
    lanes: dict[str, list[Span]]

    @property
    def blamed(self) -> Axis:
        return SideAxis.of_names("Blamed", list(self.lanes), len(self.lanes))


def timeline(trace: Trace, schema: Schema) -> Timeline:
    threshold = -math.log(trace.false_alarms)
    scores = np.clip(trace.scores, 0.0, max(HIGHEST, 2 * threshold))
    up = Scale.around([0.0, 1.2 * threshold, float(scores.max())], 1.0)
    places = 100 * np.arange(len(scores)) * trace.width / trace.rows
    points = " ".join(f"{x:.2f},{up.down(y):.1f}" for x, y in zip(places, scores, strict=True))
    marked = np.unique(((np.arange(TICKS) + 0.5) * len(scores) / TICKS).astype(int)).tolist()
    ticks = [TimeTick(places[i], trace.times[i] if trace.times else f"{i * trace.width:,}") for i in marked]

    spans: list[Span] = []
    lanes = {}
    for event in trace.events:
        rows = event.end.row - event.start.row + 1
        left, width = 100 * event.start.row / trace.rows, max(100 * rows / trace.rows, NARROWEST)
        spans.append(Span(left, width, describe_event(event, schema)))
    for name in (column.name for column in schema.columns):
        if found := [span for span in spans if name in (cause["variable"] for cause in span.event["blame"])]:
            lanes[name] = found
    x = Axis("Time" if trace.times else "Row", ticks)
    y = SideAxis("Score", up.axis("", number, upright=True).ticks)
    lanes = dict(sorted(lanes.items(), key=lambda lane: -len(lane[1])))
    return Timeline(trace, x, y, points, up.down(threshold), spans, lanes)
