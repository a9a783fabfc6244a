"""Excel workbooks. A sheet is rewritten as CSV, row for line, so that its header is found the same way."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, listing, quote
from ppdm_mpi.data.limits import check_bytes
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers.bytestream import Block, reading
from ppdm_mpi.data.readers.delimited import read_delimited
from ppdm_mpi.data.readers.sniffing import sniff
from ppdm_mpi.data.table import Header, Table
from ppdm_mpi.errors import InputError

_BLOCK_ROWS = 5_000
_MOST_ROWS = 1 << 20  # Excel's own limit


def read_workbook(
    file: str, options: ColumnOptions, keep: Callable[[Header], Iterable[int]]
) -> Iterator[Table]:
    try:
        import openpyxl
    except ImportError:
        cause = "a workbook needs the `xlsx` extra: run `pip install openpyxl`, or export the sheet as CSV"
        raise InputError(cause, file=file) from None
    with reading(file, "workbook", Exception), open(file, "rb") as stream:
        check_bytes(
            sum(member.file_size for member in zipfile.ZipFile(stream).infolist()), "its sheets", file
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and other parts that hold no cells
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            blocks = _blocks(file, _sheet(file, book, options.table), options.skip_lines)
            if (first := next(blocks, None)) is None:
                raise InputError("the file is empty", file=file)
            dialect = sniff(file, first, replace(options, delimiter=","))
            yield from read_delimited(file, chain([first], blocks), dialect, keep)


def _sheet(file: str, book: Any, wanted: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # writers often declare a wrong size
    if wanted is None:
        tables = [name for name, sheet in sheets.items() if len(sheets) == 1 or _holds_table(sheet)]
        if len(tables) != 1:
            cause = f"there are several sheets, {listing(tables or sheets)}; choose one with --table"
            raise InputError(cause, file=file)
        wanted = tables[0]
    if wanted not in sheets:
        raise InputError(f"--table: there is no sheet {quote(wanted)}, only {listing(sheets)}", file=file)
    return sheets[wanted]


def _holds_table(sheet: Any) -> bool:
    """Whether it has several rows of several cells, which an empty sheet or one of remarks has not."""
    return sum(len(row) - row.count(None) > 1 for row in islice(sheet.values, 200)) > 1


def _blocks(file: str, sheet: Any, skip: int) -> Iterator[Block]:
    source, line, width = islice(sheet.values, skip, None), skip + 1, 0
    while rows := [[_cell(value) for value in row] for row in islice(source, _BLOCK_ROWS)]:
        if line > _MOST_ROWS:
            raise InputError(f"the sheet declares more than Excel's {_MOST_ROWS:,} rows", file=file)
        for row in rows:
            while row and not row[-1]:
                row.pop()
        if width := width or max(map(len, rows)):
            text = "".join(",".join(row + [""] * (width - len(row))) + "\n" for row in rows)
            yield Block(text.encode(), line)
        line += len(rows)


def _cell(value: object) -> str:
    text = "" if value is None else " ".join(str(value).split())
    if isinstance(value, float) and AMBIGUOUS_NUMBER.fullmatch(text):
        return text + "0"  # a number cell is never in doubt about its decimal mark
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
