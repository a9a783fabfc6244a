"""The fleet at a glance: which machines need attention, and since when."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.monitoring.alarms.trace import Trace
from ppdm_mpi.monitoring.watching import describe_event

#: A machine whose alarms are this many times the setting is marked, though no event is open.
MANY_ALARMS = 5.0
#: The most urgent first.
IN_ALARM, NO_ROWS, SHIFTED, RESTLESS, CALM = STATES = (
    "in alarm",
    "no rows",
    "lasting shift",
    "many alarms",
    "calm",
)


class Machine(NamedTuple):
    name: str
    state: str
    trace: Trace | None = None
    event: dict[str, Any] | None = None  # the open one, or else the latest
    problem: str = ""  # why it has no rows

    @property
    def share(self) -> float:
        return self.trace.alarms / self.trace.rows if self.trace else 0.0


def machines(traces: Mapping[str, Trace], problems: Mapping[str, str], schema: Schema) -> list[Machine]:
    """By the sites' names, the traces of their new rows, and what kept others from being scored."""
    found = [Machine(name, NO_ROWS, problem=problem) for name, problem in problems.items()]
    for name, trace in traces.items():
        event = max(trace.events, key=lambda e: (e.open, e.open and not e.standing, e.number), default=None)
        state = RESTLESS if trace.alarms > MANY_ALARMS * trace.false_alarms * trace.rows else CALM
        if event and event.open:
            state = SHIFTED if event.standing else IN_ALARM
        found.append(Machine(name, state, trace, describe_event(event, schema) if event else None))
    return sorted(found, key=lambda machine: (STATES.index(machine.state), -machine.share))
