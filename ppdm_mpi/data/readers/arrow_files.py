"""Parquet and Feather, read by Arrow a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.readers.bytestream import reading
from ppdm_mpi.data.readers.columnar import to_cells
from ppdm_mpi.data.readers.request import Request
from ppdm_mpi.data.table import Table, batch_rows
from ppdm_mpi.data.text_cells import Cells

_NARROW = {pa.float16(): np.float16, pa.float32(): np.float32}
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_parquet(file: str, request: Request) -> Iterator[Table]:
    import pyarrow.parquet as pq

    with reading(file, "Parquet file", Exception), pq.ParquetFile(file) as source:
        batches = source.iter_batches(batch_rows(len(source.schema_arrow)), use_threads=False)
        yield from _tables(file, source.schema_arrow, batches, request)


def read_feather(file: str, head: bytes, request: Request) -> Iterator[Table]:
    """Feather of either version, or Arrow's stream format."""
    with reading(file, "Feather file", Exception), pa.OSFile(file) as stream:
        if head.startswith(b"ARROW1"):
            source = pa.ipc.open_file(stream)
            batches = map(source.get_batch, range(source.num_record_batches))
        elif head.startswith(b"FEA1"):
            from pyarrow import feather

            batches = (source := feather.read_table(stream)).to_batches()
        else:
            batches = source = pa.ipc.open_stream(stream)
        step = batch_rows(len(source.schema))
        parts = (batch.slice(start, step) for batch in batches for start in range(0, len(batch), step))
        yield from _tables(file, source.schema, parts, request)


def _tables(
    file: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], request: Request
) -> Iterator[Table]:
    names = schema.names
    check_size(0, len(names), file)
    # pandas stores its index last, where it would be taken for the label. In CSV it comes first.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    order = sorted(range(len(names)), key=lambda j: names[j] not in index)
    header = Header.of((names[j] for j in order), file)
    kept, start = set(request.typed(header)), 0
    exact = request.exact(header) | request.spelled(header)
    durations = [header.names[at] for at, j in enumerate(order) if pa.types.is_duration(schema.field(j).type)]
    kept -= set(map(header.names.index, durations))
    notes = (f"the durations in {listing(durations)} are read as seconds",) if durations else ()
    yield Table(header, np.empty((0, len(names))), file=file)
    for batch in batches:
        batch.validate(full=True)  # the buffers are read directly, so a damaged one must be caught first
        columns = [batch.column(j) for j in order]
        typed = {j: [text or "" for text in _as_text(columns[j]).to_pylist()] for j in kept}
        cells = [_cells(column, j in exact) for j, column in enumerate(columns)]
        yield Table.from_cells(header, cells, file=file, notes=notes, typed=typed, first_row=start)
        start += len(batch)


def _cells(column: pa.Array, exact: bool) -> Cells:
    """With `exact`, long integers keep all their digits."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_duration(column.type):
        return Cells(_cells(column.cast(pa.int64()), False).numbers / _PER_SECOND[column.type.unit])
    if pa.types.is_decimal(column.type):  # Arrow's direct cast misses the nearest double
        return to_cells(column.cast(pa.string()).cast(pa.float64()), None)
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return to_cells(_as_text(column).dictionary_encode(), None)
    numbers = to_cells(column.cast(pa.float64(), safe=False), None).numbers
    if exact and pa.types.is_integer(column.type) and (np.abs(numbers) >= 2**53).any():
        return to_cells(_as_text(column).dictionary_encode(), None)  # a double would round them together
    return Cells(numbers.astype(_NARROW[column.type]) if column.type in _NARROW else numbers)


def _as_text(column: pa.Array) -> pa.Array:
    if not pa.types.is_boolean(column.type):  # Arrow writes true, where pandas' CSV has True
        try:
            return column.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            pass
    return pa.array([None if item is None else str(item) for item in column.to_pylist()], pa.string())
