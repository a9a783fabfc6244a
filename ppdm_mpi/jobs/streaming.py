"""A file of new rows in a model's encoding, a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ppdm_mpi.data.dates import DateReader
from ppdm_mpi.data.filters import filter_rows, filtered, leaves_nothing
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.matching import find_column, locate, no_such_column
from ppdm_mpi.data.numeric import Warn
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_batches
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.storage.atomic import PathLike

_MOST_WARNINGS = 20


class Batch(NamedTuple):
    """Consecutive rows of a file: their features (n, d), and the columns that pass through, as typed."""

    X: Floats
    kept: dict[str, list[str]]
    #: The rows as read, whose `error` names a row's line.
    table: Table


def stream_encoded(
    path: PathLike,
    schema: Schema,
    options: ColumnOptions | None = None,
    *,
    keep: Sequence[str] = (),
    keep_unused: bool = False,
    impute: bool = True,
    warn: Warn = print_warning,
    mend: Callable[[Table], Table] = lambda table: table,
) -> Iterator[Batch]:
    """A file's rows in order and in a model's encoding, in bounded memory. The label may be absent.

    The columns in `keep` pass through, and with `keep_unused` every column that is not a feature. Rows
    from a pipe are passed on as they arrive. `mend` may change each batch before it is encoded.
    """
    file = os.fspath(path)
    warned: set[str] = set()

    def warn_once(text: str) -> None:
        if text not in warned and len(warned) < _MOST_WARNINGS:
            warned.add(text)
            warn(f"{file}: {text}")

    def passing(header: Header) -> list[int]:
        places = []
        for column in keep:
            if (name := find_column(header, column)) is None:
                raise InputError(no_such_column("--keep", column, header), file=file)
            places.append(header.names.index(name))
        if keep_unused and not header.sparse:
            features = schema.inputs
            try:
                found = locate(header, schema.layout, schema.label, features)
            except InputError as error:
                raise InputError(error.cause, file=file) from None
            places += sorted(set(range(len(header.names))) - {found.get(name) for name in features})
        return places

    rows, dates = 0, DateReader(options.dates if options else None)
    for table in read_batches(file, options or ColumnOptions(), passing, schema.coded, live=True):
        for note in table.notes:
            warn_once(note)
        if options and len(table):
            table = filtered_for(
                schema, filtered(table, options, may_be_empty=True, provisional=True), options
            )
        if not len(table):
            continue
        rows += len(table)
        kept = {table.header.names[j]: table.text(j) for j in passing(table.header)}
        yield Batch(
            schema.encode(mend(table), warn_once, impute=impute, options=options, dates=dates), kept, table
        )
    if options and options.where and not rows:
        raise InputError(leaves_nothing(options), file=file)


def filtered_for(schema: Schema, table: Table, options: ColumnOptions) -> Table:
    """The rows of a provisionally filtered table that pass, once the model's missing codes are gaps."""
    return table.take(filter_rows(schema.align(table)[0], options)[1]) if options.where else table
