"""A site's file of new rows, as its dictionary reads it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Warn, ignore
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.time_order import elapsed, mostly_rises
from ppdm_mpi.data.times import TimeReader
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning, without_repeats
from ppdm_mpi.jobs.streaming import stream_encoded
from ppdm_mpi.monitoring.protocol import first_unsupported
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.monitoring.timing import Series, time_places
from ppdm_mpi.monitoring.watching import Mender, rows_to_learn
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.storage.atomic import PathLike


class Readings(NamedTuple):
    """Consecutive rows. Only the series is in time order; the rest keeps the input's."""

    series: Series
    kept: dict[str, list[str]]  # the columns that pass through, as typed
    tables: list[Table]

    def take(self, rows: Ints) -> Readings:
        """Some rows of one batch that has not been sorted."""
        return Readings(self.series.take(rows), self._kept(rows), [self.tables[0].take(rows)])

    def since(self, first: int) -> Readings:
        """The rows from this one on in time order, without their tables."""
        rows = np.arange(first, len(self.series.X))
        if (origins := self.series.origins) is None:
            return Readings(self.series.take(rows), self._kept(rows), [])
        series = self.series.take(rows)._replace(origins=origins[first:].argsort().argsort())
        return Readings(series, self._kept(np.sort(origins[first:])), [])

    def _kept(self, rows: Ints) -> dict[str, list[str]]:
        return {name: [cells[row] for row in rows.tolist()] for name, cells in self.kept.items()}


def is_stream(file: PathLike) -> bool:
    """Whether the file can be read only once, and may never end."""
    return os.fspath(file) == "-" or Path(file).is_fifo() or Path(file).is_char_device()


def readings(
    file: PathLike,
    stored: StoredDictionary,
    columns: ColumnOptions | None,
    keep: Sequence[str] = (),
    reader: TimeReader | None = None,
) -> Iterator[Readings]:
    """The rows in the dictionary's encoding, oldest first. Only a file that needs sorting is held whole.

    `reader` is that of earlier rows, which these follow.
    """
    columns = replace(columns or ColumnOptions(), keep_empty_rows=True, skip_broken_lines=True)
    reader = reader or TimeReader(columns.dates)
    batches = _batches(file, stored, columns, keep, reader, print_warning)
    if not stored.times:
        yield from batches
        return
    first = list(islice(batches, 1 if is_stream(file) else 2))
    if not first or (times := first[0].series.times) is None:
        whole = False
    elif is_stream(file):
        # Rows that mostly do not rise are an export, which will end.
        whole = not mostly_rises(times)
    else:
        again = _batches(file, stored, columns, (), TimeReader(reader.dates), ignore)
        whole = len(first) == 1 or not _rises(again)
    if whole:
        yield _sorted([*first, *batches])
        return
    last, warned = np.nan, False
    for batch in chain(first, batches):
        back, last = _goes_back(batch, last)
        if back and not warned:
            warned = True
            print_warning(f"{os.fspath(file)}: the time goes back. A stream cannot be sorted, and a file can")
        yield batch


def normal_rows(
    file: PathLike, stored: StoredDictionary, columns: ColumnOptions | None
) -> tuple[Floats, Floats | None]:
    """A whole file to learn from, and its times if it has any."""
    columns, parts = columns or ColumnOptions(), []
    for (X, times, *_), _, (table,) in _batches(
        file, stored, columns, (), TimeReader(columns.dates), print_warning
    ):
        parts.append(Series(rows_to_learn(table, stored.schema, X, stored.dictionary, print_warning), times))
    if all(np.isnan(part.X).all() for part in parts):
        raise InputError("there are no values to learn from", file=file)
    return _joined(parts).sorted()[:2]


def _batches(
    file: PathLike,
    stored: StoredDictionary,
    columns: ColumnOptions,
    keep: Sequence[str],
    reader: TimeReader,
    tell: Warn,
) -> Iterator[Readings]:
    """The rows as they stand. Those with neither a time nor a value are left out."""
    schema, family, live = stored.schema, type(stored.dictionary.family), is_stream(file)
    warn = without_repeats(lambda text: tell(f"{os.fspath(file)}: {text}"))
    mender, rows = Mender(schema, live, warn), 0
    for X, kept, table in stream_encoded(
        file, schema, columns, keep=keep, keep_unused=True, impute=False, warn=tell, mend=mender
    ):
        if problem := first_unsupported(family, X, schema.features):
            if not live:
                raise table.error(problem[1], problem[0])
            mender.note("support", f"{table.place(problem[0])}: {problem[1]}; such values are gaps")
            X[family.unsupported(X)] = np.nan
        batch = Readings(Series(X), kept, [table])
        if places := time_places(table, schema, stored.times, warn):
            times, spelled = reader.read(table, places, lambda text: mender.note("time", text))
            batch = Readings(Series(X, times, spelled), kept, [table])
            if (void := np.isnan(times) & np.isnan(X).all(axis=1)).any():
                place = table.place(int(void.argmax()))
                mender.note("void", f"rows with neither a time nor a value are left out, from {place}")
                batch = batch.take(np.flatnonzero(~void))
        if len(batch.series.X):
            rows += len(batch.series.X)
            yield batch
    if not rows:
        raise InputError("no row has a time or a value", file=file)


def _goes_back(batch: Readings, last: float) -> tuple[bool, float]:
    """Whether a time in the batch lies before the one above it, and its last time."""
    if (times := batch.series.times) is None or not len(times := times[~np.isnan(times)]):
        return False, last
    return bool((elapsed(times, last) < 0).any()), times[-1]


def _rises(batches: Iterator[Readings]) -> bool:
    back, last = False, np.nan
    while not back and (batch := next(batches, None)):
        back, last = _goes_back(batch, last)
    return not back


def _sorted(batches: Sequence[Readings]) -> Readings:
    kept = {name: [cell for batch in batches for cell in batch.kept[name]] for name in batches[0].kept}
    series = _joined([batch.series for batch in batches]).sorted()
    return Readings(series, kept, [table for batch in batches for table in batch.tables])


def _joined(parts: Sequence[Series]) -> Series:
    times = [part.times for part in parts if part.times is not None]
    spelled = [text for part in parts for text in part.spelled or ()]
    X = np.concatenate([part.X for part in parts])
    return Series(X, np.concatenate(times) if times else None, spelled or None)
