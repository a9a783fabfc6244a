"""Excel workbooks. A sheet is rewritten as CSV, row for line, so that its header is found the same way."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, UNSAVED_FORMULA, listing, quote
from ppdm_mpi.data.limits import check_bytes
from ppdm_mpi.data.readers.bytestream import Block, reading
from ppdm_mpi.data.readers.delimited import read_delimited
from ppdm_mpi.data.readers.request import Request
from ppdm_mpi.data.readers.sniffing import sniff
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError

_BLOCK_ROWS = 5_000
_MOST_ROWS = 1 << 20  # Excel's own limit
_FORMULA = re.compile(rb"<(\w+:)?f[ >]")
#: A formula's value is absent or empty, or it is the 0 that writers which cannot calculate put there.
_NO_VALUE = re.compile(rb"</(\w+:)?f>\s*(<(\w+:)?v\s*/>|<(\w+:)?v></|</(\w+:)?c>)")
_NONZERO_VALUE = re.compile(rb"</(\w+:)?f>\s*<(\w+:)?v>(?!0?<)")


def read_workbook(file: str, request: Request) -> Iterator[Table]:
    try:
        import openpyxl
    except ImportError:
        cause = "a workbook needs the `xlsx` extra: run `pip install openpyxl`, or export the sheet as CSV"
        raise InputError(cause, file=file) from None
    options = request.options
    with reading(file, "workbook", Exception), open(file, "rb") as stream, ExitStack() as stack:
        archive = zipfile.ZipFile(stream)
        check_bytes(sum(member.file_size for member in archive.infolist()), "its sheets", file)

        def load(values: bool) -> Any:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and other parts that hold no cells
                book = openpyxl.load_workbook(stream, read_only=True, data_only=values, keep_links=False)
            return stack.enter_context(closing(book))

        # The library gives either formulas or their values, so seeing both takes a second pass.
        unsaved = _unsaved_values(archive)
        formulas = _sheet(file, load(values=False), options.table) if unsaved else None
        sheet = _sheet(file, load(values=True), formulas.title if formulas else options.table)
        rows = _marking_unsaved(sheet, formulas, unsaved) if formulas else sheet.values
        blocks = _blocks(file, rows, options.skip_lines)
        if (first := next(blocks, None)) is None:
            raise InputError("the file is empty", file=file)
        dialect = sniff(file, first, replace(options, delimiter=","))
        yield from read_delimited(file, chain([first], blocks), dialect, request)


def _unsaved_values(archive: zipfile.ZipFile) -> tuple[int | None, ...]:
    """What the library reads for a formula that was never calculated. Empty if there can be none."""
    formulas = empty = calculated = False
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and _FORMULA.search(sheet := archive.read(name)):
            formulas = True
            empty |= bool(_NO_VALUE.search(sheet))
            calculated |= bool(_NONZERO_VALUE.search(sheet))
    if formulas and not calculated and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
        return None, 0
    return (None,) if empty else ()


def _marking_unsaved(sheet: Any, formulas: Any, unsaved: tuple[int | None, ...]) -> Iterator[list[object]]:
    for saved, written in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True):
        yield [
            # A formula that gave empty text has the type "str".
            UNSAVED_FORMULA
            if source.data_type == "f" and cell.data_type == "n" and cell.value in unsaved
            else cell.value
            for cell, source in zip(saved, written, strict=True)
        ]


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


def _blocks(file: str, values: Iterator[Any], skip: int) -> Iterator[Block]:
    source, line, width = islice(values, skip, None), skip + 1, 0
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
        return text + "e+0"  # a number cell is never in doubt about its decimal mark
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
