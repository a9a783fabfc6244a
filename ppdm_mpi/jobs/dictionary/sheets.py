"""The two CSV files of `dictionary score`: a line for each row, and a line for each event."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.writing import csv_line
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.jobs.dictionary.state import State
from ppdm_mpi.jobs.outputs import Guard, writing_text
from ppdm_mpi.monitoring.alarms.blame import MOST_CULPRITS
from ppdm_mpi.monitoring.alarms.events import Event
from ppdm_mpi.monitoring.alarms.health import STATES
from ppdm_mpi.monitoring.alarms.monitor import Scores
from ppdm_mpi.monitoring.watching import describe_event
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.ownership import mark_text

_EVENT_COLUMNS = ["event", "start", "end", "peak", "start_row", "end_row", "peak_row", "alarms", "peak_score"]
_CAUSE_COLUMNS = [
    name + f"_{place}" * (place > 1)
    for place in range(1, MOST_CULPRITS + 1)
    for name in ("variable", "direction", "value", "expected")
]
EVENT_HEADER = csv_line([*_EVENT_COLUMNS, *_CAUSE_COLUMNS, "standing", "open"])


class Sheet:
    """One output, or standard output for None. A file that the state knows is continued."""

    def __init__(self, path: PathLike | None, kind: str, state: State, guard: Guard) -> None:
        self.path, self.kind, self.state = path, kind, state
        self.key = None if path is None else os.path.realpath(path)
        self.header, self.size = state.outputs.get(self.key or "", ("", 0))
        if not (self.header and _starts_with(path, self.header, self.size)):
            self.header, self.size = "", 0
        if self.header and path is not None:
            guard.claim(path)  # after a crash it has no mark
        else:
            guard.table(path, kind)

    @contextmanager
    def opened(self, live: bool) -> Iterator[Sheet]:
        """A stream may never end, so its lines go straight to the file. Any other is replaced at the end."""
        path, resumable = self.path, self.state.path is not None
        if live and not resumable and path is not None and os.path.exists(path) and os.path.getsize(path):
            print_warning(
                f"{os.fspath(path)} is replaced when the input ends; a new file would fill as rows arrive"
            )
            live = False
        if path is None or not (live or resumable):
            with writing_text(path, self.kind) as self.stream:
                yield self
            return
        if self.header:
            os.truncate(path, self.size)  # the events that were open, or a batch that a crash cut short
        stream: TextIO
        with open(path, "a" if self.header else "w", encoding="utf-8", newline="") as stream:
            self.stream = stream
            try:
                yield self
            finally:
                if not stream.tell():
                    os.unlink(path)
                else:
                    stream.flush()
                    mark_text(Path(path), path, self.kind)

    def write(self, header: str, lines: Iterable[str]) -> None:
        if not self.header:
            self.stream.write(header)
        elif header != self.header:
            raise InputError("its lines have other columns than the new ones; name another", file=self.path)
        self.header = header
        self.stream.writelines(lines)
        self.stream.flush()
        if self.key and self.state.path is not None:
            self.state.outputs[self.key] = (header, self.stream.tell())


def _starts_with(path: PathLike | None, header: str, least: int) -> bool:
    """Whether the file has this header, and at least so many bytes."""
    if path is None or not os.path.isfile(path) or os.path.getsize(path) < least:
        return False
    with open(path, "rb") as file:
        return file.read(len(header.encode())) == header.encode()


def result_columns(scores: Scores, names: Sequence[str], all_blame: bool, over_time: bool) -> dict[str, Any]:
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
    if over_time:
        results["standing"] = _standing(scores.standing, names)
    return results


def _standing(standing: Flags, names: Sequence[str]) -> list[str]:
    """Each row's variables. They seldom change from one row to the next."""
    starts = np.flatnonzero(np.append(True, (standing[1:] != standing[:-1]).any(axis=1)))
    texts = ["; ".join(compress(names, standing[row])) for row in starts]
    return [
        texts[i] for i in np.repeat(np.arange(len(starts)), np.diff(starts, append=len(standing))).tolist()
    ]


def _blame(scores: Scores, names: Sequence[str]) -> list[str]:
    """Each alarm's variables, and on any row the sensors that are dead or stuck."""
    broken = np.flatnonzero(scores.sensors.any(axis=1) & ~scores.alarm).tolist()
    named = {row: np.flatnonzero(scores.sensors[row])[:MOST_CULPRITS].tolist() for row in broken}
    suffixes, blame = [f" ({state})" * bool(state) for state in STATES], [""] * len(scores.alarm)
    for row, variables in (named | scores.culprits).items():
        blame[row] = "; ".join(names[j] + suffixes[scores.sensors[row, j]] for j in variables)
    return blame


def event_line(event: Event, schema: Schema, origins: Ints | None) -> str:
    found = describe_event(event, schema, origins)
    cells = [f"{found[name]:.6g}" if name == "peak_score" else found[name] for name in _EVENT_COLUMNS]
    for cause in found["blame"]:
        if isinstance(cause["expected"], float):
            cause["expected"] = f"{cause['expected']:.7g}"
        cells += cause.values()
    cells += [None] * (len(_EVENT_COLUMNS) + len(_CAUSE_COLUMNS) - len(cells))
    return csv_line([*cells, int(event.standing), int(event.open)])


def apart(kept: dict[str, Any], results: dict[str, Any]) -> list[str]:
    """The names of the columns that pass through, changed where a result has the same one."""
    names = []
    for name in kept:
        if name in results:
            while name in results or name in kept:
                name = f"input_{name}"
        names.append(name)
    return names
