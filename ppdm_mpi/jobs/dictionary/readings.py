"""A site's file of new rows, as its dictionary reads it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.times import check_oldest_first, read_times
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning, without_repeats
from ppdm_mpi.jobs.sources import stream_encoded
from ppdm_mpi.monitoring.protocol import first_unsupported
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.monitoring.watching import rows_to_learn, time_place
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.storage.atomic import PathLike


class Readings(NamedTuple):
    """Consecutive rows."""

    X: Floats
    kept: dict[str, list[str]]  # the columns that pass through, as typed
    table: Table
    times: Floats | None = None
    spelled: list[str] | None = None  # the times, as typed


def readings(
    file: PathLike,
    stored: StoredDictionary,
    columns: ColumnOptions | None,
    keep: Sequence[str] = (),
    keep_empty_rows: bool = True,
) -> Iterator[Readings]:
    """The rows in the dictionary's encoding. A value to which its family gives no density is refused."""
    schema, family = stored.schema, type(stored.dictionary.family)
    columns = replace(columns or ColumnOptions(), keep_empty_rows=keep_empty_rows)
    warn = without_repeats(lambda text: print_warning(f"{os.fspath(file)}: {text}"))
    for X, kept, table in stream_encoded(file, schema, columns, keep=keep, keep_unused=True, impute=False):
        if problem := first_unsupported(family, X, schema.features):
            raise table.error(problem[1], problem[0])
        if (j := time_place(table, schema, stored.time, warn)) is None:
            yield Readings(X, kept, table)
        else:
            yield Readings(X, kept, table, read_times(table, j), table.text(j))


def normal_rows(
    file: PathLike, stored: StoredDictionary, columns: ColumnOptions | None
) -> tuple[Floats, Floats | None]:
    """A whole file to learn from, and its times if it has any."""
    rows, times = [], []
    for batch in readings(file, stored, columns, keep_empty_rows=False):
        rows.append(rows_to_learn(batch.table, stored.schema, batch.X, stored.dictionary, print_warning))
        if batch.times is not None:
            check_oldest_first(batch.table, str(stored.time), batch.times)
            times.append(batch.times)
    X = np.concatenate(rows)
    if np.isnan(X).all():
        raise InputError("there are no values to learn from", file=file)
    return X, np.concatenate(times) if times else None
