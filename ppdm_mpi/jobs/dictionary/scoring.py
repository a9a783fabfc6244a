"""Scoring a file's rows with one site's private density, in bounded memory."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.writing import csv_line, csv_lines
from ppdm_mpi.jobs.console import print_warning, without_repeats
from ppdm_mpi.jobs.dictionary.readings import is_stream, readings
from ppdm_mpi.jobs.dictionary.sheets import EVENT_HEADER, Sheet, apart, event_line, result_columns
from ppdm_mpi.jobs.dictionary.state import KIND as STATE
from ppdm_mpi.jobs.dictionary.state import State
from ppdm_mpi.jobs.dictionary.stopping import until_signal
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.monitoring import stored as storage
from ppdm_mpi.monitoring.alarms.health import DEAD, STATES, STUCK
from ppdm_mpi.monitoring.alarms.monitor import FALSE_ALARMS, Scores, Watch, check_rate
from ppdm_mpi.monitoring.alarms.trace import Trace
from ppdm_mpi.monitoring.protocol import Profile
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.storage.atomic import PathLike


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
    standing: list[str] = field(default_factory=list)  # the variables whose shift stands at the last row
    skipped: int = 0  # the rows that an earlier run had scored

    def add(self, scores: Scores, names: Sequence[str]) -> list[str]:
        """Take in the next rows, and say what is new of the sensors."""
        news = []
        self.rows += len(scores.alarm)
        self.alarms += int(scores.alarm.sum())
        self.total_log_density += float(scores.log_density.sum())
        self.blamed.update(names[culprits[0]] for culprits in scores.culprits.values())
        for state, counter in ((DEAD, self.dead), (STUCK, self.stuck)):
            rows = (scores.sensors == state).sum(axis=0)
            found = {names[j]: int(rows[j]) for j in np.flatnonzero(rows).tolist()}
            if new := [name for name in found if name not in counter]:
                news.append(f"{STATES[state]} sensor{'s' * (len(new) > 1)}: {listing(new)}")
            counter.update(found)
        for j in np.flatnonzero(scores.standing.any(axis=0)).tolist():
            if names[j] not in self.standing:
                row = self.rows - len(scores.alarm) + int(scores.standing[:, j].argmax())
                news.append(
                    f"{quote(names[j])} has a lasting shift, which is allowed for from row {row:,} on. Its "
                    "event stays open until the level returns, or `ppdm dictionary update` accepts it"
                )
        self.standing = [names[j] for j in np.flatnonzero(scores.standing[-1]).tolist()]
        return news


def score_file(
    folder: PathLike,
    file: PathLike,
    site: int | str,
    output: PathLike | None = None,
    columns: ColumnOptions | None = None,
    *,
    false_alarms: float = FALSE_ALARMS,
    adapt: bool | None = None,
    keep: Sequence[str] = (),
    all_blame: bool = False,
    threads: int | None = None,
    events: PathLike | None = None,
    state: PathLike | None = None,
) -> Scored:
    """Write a row of CSV for each row of `file`, to `output` or else to standard output.

    Columns that are not features pass through, as do those in `keep`. `adapt` overrides the fit's choice.
    `events` gets a row for each event. From a pipe, each row is written as it arrives, until SIGINT or
    SIGTERM. `state` is a file from which a later call goes on, adding to the same outputs.
    """
    check_rate(false_alarms)
    site = storage.site_number(folder, site)
    stored, profile = load_site(folder, site, adapt)
    names, live = [column.name for column in stored.schema.columns], is_stream(file)
    guard = Guard(file, columns, Path(folder).glob("*.h5"))
    watch = Watch(profile.monitor, false_alarms, all_blame)
    if state is not None:
        guard.file(state, STATE)
    progress = State(state, f"{stored.fingerprint} {site}", watch, columns.dates if columns else None)
    out = Sheet(output, "score", progress, guard)
    log = None if events is None else Sheet(events, "event", progress, guard)
    over_time = profile.monitor.ordered or events is not None
    scored, origins = Scored(profile, events=0 if over_time else None), None
    warn = without_repeats(lambda text: print_warning(f"{os.fspath(file)}: {text}"))

    def write_events(last: bool = False) -> None:
        found = watch.events(last)
        if scored.events is not None:
            scored.events += len(found)
        if log:
            log.write(EVENT_HEADER, (event_line(event, stored.schema, origins) for event in found))

    with ExitStack() as stack:
        batches = readings(file, stored, columns, keep, progress.reader)
        batches = stack.enter_context(until_signal(batches)) if live else batches
        stack.enter_context(use_threads(threads, with_scipy=False))
        for sheet in filter(None, (out, log)):
            stack.enter_context(sheet.opened(live))
        write_events()
        stack.callback(write_events, last=True)  # also after an error
        for batch in filter(None, map(progress.unscored, batches)):
            scores = in_order = watch.score(*batch.series[:3])
            if (order := batch.series.origins) is not None:
                scores, origins = Scores.joined([scores], order.argsort()), None if state else order
            results = result_columns(scores, names, all_blame, over_time)
            header = csv_line([*apart(batch.kept, results), *results])
            out.write(header, csv_lines([*batch.kept.values(), *results.values()]))
            for news in scored.add(in_order, names):
                print_warning(f"{os.fspath(file)}: {news}")
            if profile.monitor.habits is None and np.isnan(batch.series.X).all(axis=1).any():
                warn("some rows have no values. To get alarms for dead and stuck sensors, fit again")
            write_events()
            progress.save(batch)
    scored.skipped = progress.skipped
    return scored


def load_site(folder: PathLike, site: int | str, adapt: bool | None) -> tuple[StoredDictionary, Profile]:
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
