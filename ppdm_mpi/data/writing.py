"""CSV that reads back exactly, and whose text a spreadsheet will not run as a formula."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import FORMULA, is_number
from ppdm_mpi.numerics.arrays import Floats

#: Fewer numbers than this are not worth a call to Arrow.
_ARROW_CELLS = 2_000
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n|]|^#')
#: In cells that each stand between commas: anything that `csv_cell` might change.
_SUSPECT = re.compile(r'[";\t\r\n|]|,(?:[\s#=@+]|-(?![0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?,))')


def csv_cell(value: object) -> str:
    """One cell. None and NaN are empty, and a formula gets an apostrophe, which the readers take off."""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(float(value))
    text = "" if value is None else str(value)
    if FORMULA.match(start := text.lstrip()) and not is_number(start):
        text = "'" + start
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def csv_line(cells: Iterable[object]) -> str:
    """One row, with its line end."""
    return (",".join(map(csv_cell, cells)) or '""') + "\n"


def csv_lines(columns: Sequence[Any]) -> list[str]:
    """The rows of equally long columns (lists or vectors), each with its line end."""
    parts: list[list[str]] = []
    for floats, group in groupby(columns, _is_floats):
        run = list(group)
        if floats and len(run) * len(run[0]) >= _ARROW_CELLS:
            parts.append(_joined_floats(run))
        else:
            parts += map(_cells, run)
    return [(line or '""') + "\n" for line in map(",".join, zip(*parts, strict=True))]


def _is_floats(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == np.float64 and not np.isnan(column).any()


def _joined_floats(columns: Sequence[Floats]) -> list[str]:
    """Each row's numbers with commas between. Arrow finds the shortest exact digits far faster than repr."""
    import pyarrow as pa
    import pyarrow.csv as arrow

    buffers = (pa.py_buffer(np.ascontiguousarray(column)) for column in columns)
    arrays = [pa.Array.from_buffers(pa.float64(), len(columns[0]), [None, buffer]) for buffer in buffers]
    sink = io.BytesIO()
    batch = pa.RecordBatch.from_arrays(arrays, list(map(str, range(len(arrays)))))
    arrow.write_csv(batch, sink, arrow.WriteOptions(include_header=False))
    return sink.getvalue().decode().splitlines()


def _cells(column: Any) -> list[str]:
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iu" or (column.dtype.kind == "f" and not np.isnan(column).any()):
            return list(map(str, column) if column.dtype == np.float32 else map(repr, column.tolist()))
        column = column.tolist()
    distinct = set(column)
    if _need_no_change(distinct):
        return list(column)
    written = {value: csv_cell(value) for value in distinct}
    return list(map(written.__getitem__, column))


def _need_no_change(cells: Collection[Any]) -> bool:
    """A quick test of a whole column, which spares each of its cells a look."""
    if set(map(type, cells)) != {str}:
        return False
    joined = f",{','.join(cells)},"
    return joined.count(",") == len(cells) + 1 and not _SUSPECT.search(joined)
