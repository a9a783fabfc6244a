"""CSV that reads back exactly, and whose text a spreadsheet will not run as a formula."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import FORMULA, is_number

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n|]|^#')
_NUMBERS = re.compile(r"[0-9.,-]*")
_ODD_MINUS = re.compile(r"[^,]-|-[^0-9]")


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
    return [(",".join(row) or '""') + "\n" for row in zip(*map(_cells, columns), strict=True)]


def _cells(column: Any) -> list[str]:
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iu" or (column.dtype.kind == "f" and not np.isnan(column).any()):
            return list(map(str, column) if column.dtype == np.float32 else map(repr, column.tolist()))
        column = column.tolist()
    elif column and all(type(value) is str for value in column) and _only_numbers(column):
        return list(column)
    written = {value: csv_cell(value) for value in set(column)}
    return [written[value] for value in column]


def _only_numbers(cells: Sequence[str]) -> bool:
    """A quick test of a whole column, which spares each of its cells a look."""
    joined = ",".join(cells)
    plain = _NUMBERS.fullmatch(joined) is not None and joined.count(",") == len(cells) - 1
    return plain and not ("-" in joined and _ODD_MINUS.search(joined))
