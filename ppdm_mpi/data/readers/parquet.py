"""Parquet, read by Arrow a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.readers.bytestream import reading
from ppdm_mpi.data.readers.columnar import to_cells
from ppdm_mpi.data.table import Header, Table, batch_rows


def read_parquet(file: str, keep: Callable[[Header], Iterable[int]]) -> Iterator[Table]:
    with reading(file, "Parquet file", Exception), pq.ParquetFile(file) as source:
        names = source.schema_arrow.names
        check_size(0, len(names), file)
        # pandas stores its index last, where it would be taken for the label. In CSV it comes first.
        index = (source.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        order = sorted(range(len(names)), key=lambda j: names[j] not in index)
        header = Header.of((names[j] for j in order), file)
        kept = set(keep(header))
        start = 0
        for batch in source.iter_batches(batch_rows(len(names)), use_threads=False):
            numbers = np.empty((len(batch), len(names)))
            words, typed = {}, {}
            for j, column in enumerate(map(batch.column, order)):
                numbers[:, j], found = to_cells(_readable(column), None)
                if found is not None:
                    words[j] = found
                if j in kept:
                    typed[j] = [text or "" for text in _as_text(column).to_pylist()]
            yield Table(header, numbers, words, file, typed=typed, first_row=start)
            start += len(batch)


def _readable(column: pa.Array) -> pa.Array:
    """The column as float64 or as coded text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if any(is_a(column.type) for is_a in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
        return column.cast(pa.float64(), safe=False)
    return _as_text(column).dictionary_encode()


def _as_text(column: pa.Array) -> pa.Array:
    if not pa.types.is_boolean(column.type):  # Arrow writes true, where pandas' CSV has True
        try:
            return column.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            pass
    return pa.array([None if item is None else str(item) for item in column.to_pylist()], pa.string())
