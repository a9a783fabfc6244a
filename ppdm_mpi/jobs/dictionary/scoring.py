"""Scoring a file's rows with one site's private density, in bounded memory."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.writing import csv_line, csv_lines
from ppdm_mpi.jobs.console import print_warning, without_repeats
from ppdm_mpi.jobs.dictionary.readings import readings
from ppdm_mpi.jobs.outputs import Guard, writing_text
from ppdm_mpi.monitoring import stored as storage
from ppdm_mpi.monitoring.alarms.blame import MOST_CULPRITS
from ppdm_mpi.monitoring.alarms.events import Event
from ppdm_mpi.monitoring.alarms.health import DEAD, STATES, STUCK
from ppdm_mpi.monitoring.alarms.monitor import FALSE_ALARMS, Scores, Watch, check_rate
from ppdm_mpi.monitoring.alarms.trace import Trace
from ppdm_mpi.monitoring.protocol import Profile
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.monitoring.watching import describe_event
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.ownership import mark_text

_EVENT_COLUMNS = ["event", "start", "end", "peak", "start_row", "end_row", "peak_row", "alarms", "peak_score"]
_CAUSE_COLUMNS = [
    name + f"_{place}" * (place > 1)
    for place in range(1, MOST_CULPRITS + 1)
    for name in ("variable", "direction", "value", "expected")
]


@dataclass
class Scored:
    """The summary of a scored file."""

    profile: Profile
    rows: int = 0
    alarms: int = 0
    total_log_density: float = 0.0
    blamed: Counter[str] = field(default_factory=Counter)  # the alarms in which each variable came first
    events: int | None = None  # None where rows have no order, and events were not asked for
    dead: Counter[str] = field(default_factory=Counter)  # the rows in which each sensor was dead
    stuck: Counter[str] = field(default_factory=Counter)

    def add(self, scores: Scores, names: Sequence[str]) -> None:
        self.rows += len(scores.alarm)
        self.alarms += int(scores.alarm.sum())
        self.total_log_density += float(scores.log_density.sum())
        self.blamed.update(names[culprits[0]] for culprits in scores.culprits.values())
        for state, counter in ((DEAD, self.dead), (STUCK, self.stuck)):
            rows = (scores.sensors == state).sum(axis=0)
            counter.update({names[j]: int(rows[j]) for j in np.flatnonzero(rows).tolist()})


def score_file(
    folder: PathLike,
    file: PathLike,
    site: int,
    output: PathLike | None = None,
    columns: ColumnOptions | None = None,
    *,
    false_alarms: float = FALSE_ALARMS,
    adapt: bool | None = None,
    keep: Sequence[str] = (),
    all_blame: bool = False,
    threads: int | None = None,
    events: PathLike | None = None,
) -> Scored:
    """Write a row of CSV for each row of `file`, to `output` or else to standard output.

    Columns that are not features pass through, as do those in `keep`. `adapt` overrides the fit's choice.
    `events` gets a row for each event. From a pipe, each row is written as it arrives.
    """
    check_rate(false_alarms)
    stored, profile = load_site(folder, site, adapt)
    names = [column.name for column in stored.schema.columns]
    guard = Guard(file, columns, Path(folder).glob("*.h5"))
    guard.table(output, "score")
    if events is not None:
        guard.table(events, "event")
    over_time = profile.monitor.ordered or events is not None
    watch, scored = Watch(profile.monitor, false_alarms), Scored(profile, events=0 if over_time else None)
    warn = without_repeats(lambda text: print_warning(f"{os.fspath(file)}: {text}"))

    with ExitStack() as stack:
        stack.enter_context(use_threads(threads))
        out = stack.enter_context(_writing(output, file, "score"))
        log = None if events is None else stack.enter_context(_writing(events, file, "event"))

        def write_events(found: Sequence[Event], origins: Ints | None) -> None:
            if scored.events is not None:
                scored.events += len(found)
            if log:
                log.writelines(_event_line(event, stored.schema, origins) for event in found)
                log.flush()

        if log:
            log.write(csv_line([*_EVENT_COLUMNS, *_CAUSE_COLUMNS]))
        for batch in readings(file, stored, columns, keep):
            X, times, spelled, origins = batch.series
            scores = watch.score(X, times, spelled)
            if origins is not None:
                scores = Scores.joined([scores], origins.argsort())
            results = _results(scores, names, all_blame, over_time)
            if not scored.rows:
                out.write(csv_line([*_apart(batch.kept, results), *results]))
            out.writelines(csv_lines([*batch.kept.values(), *results.values()]))
            out.flush()
            known = set(scored.dead), set(scored.stuck)
            scored.add(scores, names)
            for state, counter, before in zip(STATES[1:], (scored.dead, scored.stuck), known, strict=True):
                if new := [name for name in counter if name not in before]:
                    warn(f"{state} sensor{'s' * (len(new) > 1)}: {listing(new)}")
            if profile.monitor.habits is None and np.isnan(X).all(axis=1).any():
                warn("some rows have no values. To get alarms for dead and stuck sensors, fit again")
            write_events(watch.events(), origins)
        write_events(watch.events(last=True), origins)
    return scored


def load_site(folder: PathLike, site: int, adapt: bool | None) -> tuple[StoredDictionary, Profile]:
    """A site's private file. `adapt` overrides the fit's choice of atoms."""
    stored, profile = storage.load_profile(folder, site)
    return stored, profile if adapt is None else replace(profile, adapt=adapt)


def traced(
    stored: StoredDictionary,
    profile: Profile,
    file: PathLike,
    columns: ColumnOptions | None = None,
    false_alarms: float = FALSE_ALARMS,
) -> Profile:
    """The profile with the outline of a file's scores, for the report."""
    watch, trace = Watch(profile.monitor, false_alarms), Trace(false_alarms)
    for batch in readings(file, stored, columns):
        trace.add(watch.score(*batch.series[:3]), batch.series.spelled)
        trace.add_events(watch.events())
    trace.add_events(watch.events(last=True))
    return replace(profile, trace=trace)


def _results(scores: Scores, names: Sequence[str], all_blame: bool, over_time: bool) -> dict[str, Any]:
    def numbers(values: Floats) -> Any:
        # Ten digits hide the rounding errors that depend on how a stream is cut into batches.
        return [f"{value:.10g}" for value in values.tolist()] if over_time else values

    results = {
        "log_density": numbers(scores.log_density),
        "regime": scores.regime,
        "p_value": numbers(scores.p_value),
        "alarm": scores.alarm.astype(np.int64),
        "blame": _blame(scores, names),
    }
    if over_time:
        results |= {"score": numbers(scores.score), "event": scores.event}
    if all_blame:
        results |= {f"blame_{name}": numbers(nats) for name, nats in zip(names, scores.blame.T, strict=True)}
    return results


def _blame(scores: Scores, names: Sequence[str]) -> list[str]:
    """Each alarm's variables, and on any row the sensors that are dead or stuck."""
    broken = np.flatnonzero(scores.sensors.any(axis=1) & ~scores.alarm).tolist()
    named = {row: np.flatnonzero(scores.sensors[row])[:MOST_CULPRITS].tolist() for row in broken}
    suffixes, blame = [f" ({state})" * bool(state) for state in STATES], [""] * len(scores.alarm)
    for row, variables in (named | scores.culprits).items():
        blame[row] = "; ".join(names[j] + suffixes[scores.sensors[row, j]] for j in variables)
    return blame


def _event_line(event: Event, schema: Schema, origins: Ints | None) -> str:
    found = describe_event(event, schema, origins)
    cells = [
        f"{cell:.6g}" if name == "peak_score" else cell for name, cell in found.items() if name != "blame"
    ]
    for cause in found["blame"]:
        if isinstance(cause["expected"], float):
            cause["expected"] = f"{cause['expected']:.7g}"
        cells += cause.values()
    return csv_line([*cells, *[None] * (len(_EVENT_COLUMNS) + len(_CAUSE_COLUMNS) - len(cells))])


def _apart(kept: dict[str, Any], results: dict[str, Any]) -> list[str]:
    """The names of the columns that pass through, changed where a result has the same one."""
    names = []
    for name in kept:
        if name in results:
            while name in results or name in kept:
                name = f"input_{name}"
        names.append(name)
    return names


@contextmanager
def _writing(output: PathLike | None, file: PathLike, kind: str) -> Iterator[TextIO]:
    """A stream may never end, so its results go straight to a new file. Any other is replaced at the end."""
    live = os.fspath(file) == "-" or Path(file).is_fifo()
    if live and output is not None and os.path.exists(output) and os.path.getsize(output):
        print_warning(
            f"{os.fspath(output)} is replaced when the input ends; a new file would fill as rows arrive"
        )
        live = False
    if output is None or not live:
        with writing_text(output, kind) as stream:
            yield stream
        return
    with open(output, "w", encoding="utf-8", newline="") as stream:
        try:
            yield stream
        finally:
            if not stream.tell():
                os.unlink(output)
            else:
                stream.flush()
                mark_text(Path(output), output, kind)
