"""Finding out how a delimited text file is written."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, quote
from ppdm_mpi.data.limits import MAX_LINE_BYTES
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers.bytestream import Block
from ppdm_mpi.data.readers.layout import SAMPLE_ROWS, Layout, Record, find_layout, modal_width
from ppdm_mpi.errors import InputError

#: Runs of spaces and tabs, as a delimiter.
SPACES = " "

_SEP_LINE = re.compile(r'"?sep=(.)"?[ \t]*', re.IGNORECASE)
_SPACED_CELL = re.compile(rb'"[^"]*(?:""[^"]*)*"|[^\s]+')
_GLUED = re.compile(r"\s*[-+]?[\d.]+[;|\s]+[-+]?[\d.]+\s*")
_FRACTION = re.compile(r"[-+]?\d*(?:[., ]\d{3})*([.,])\d+(?:[eE][-+]?\d+)?")


class Dialect(NamedTuple):
    delimiter: str
    #: None if nothing in the first rows settles it.
    decimal: str | None
    layout: Layout


def sniff(file: str, block: Block, options: ColumnOptions) -> Dialect:
    """The dialect of a file that begins with `block`, with whatever `options` fixes."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = [line.decode() for line in block.data.split(b"\n", 10 * SAMPLE_ROWS)[:-1]]
    delimiter = options.delimiter
    if hint := _SEP_LINE.fullmatch(lines[0]):
        delimiter, lines[0] = delimiter or hint[1], ""
    lines = _without_comments(lines)
    text = "".join(lines[: 2 * SAMPLE_ROWS])
    candidates = [delimiter] if delimiter else [mark for mark in "\t;|," if mark in text]
    if not delimiter and (" " in text or "\t" in text):
        candidates.append(SPACES)
    samples = {mark: _records(file, lines, block.line, mark) for mark in candidates or ","}
    delimiter = max(samples, key=lambda mark: _regularity(mark, samples[mark]))
    if not samples[delimiter]:
        raise InputError("the file is empty, but for separators or comments", file=file)
    layout = find_layout(file, samples[delimiter], options)
    rows = [record for record in samples[delimiter] if record.line >= layout.first_line]
    if delimiter == "," and '"' not in text:
        return Dialect(delimiter, options.decimal or ".", layout)
    return Dialect(delimiter, options.decimal or _decimal_mark(file, rows, delimiter), layout)


def tabbed(line: bytes) -> bytes:
    """A line whose cells stand between runs of spaces, with one tab between them instead."""
    return b"\t".join(_SPACED_CELL.findall(line) if b'"' in line else line.split())


def _without_comments(lines: Sequence[str]) -> list[str]:
    """Blank out leading comments, except the last, in which NumPy writes its header."""
    lines = ["" if line.startswith("```") else line for line in lines]
    start = next((at for at, line in enumerate(lines) if line.strip() and not line.startswith("# ")), 0)
    if start and lines[start - 1].startswith("# "):
        last, row = lines[start - 1][2:], lines[start]
        mark = next((mark for mark in "\t;|," if mark in row), None)
        fits = len(last.split(mark)) == len(row.split(mark)) and not re.search(
            r"[^\W\deE]{4}.*[^\W\deE]{4}", row
        )
        return [""] * (start - 1) + [last if fits else "", *lines[start:]]
    return lines


def _records(file: str, lines: Sequence[str], first: int, delimiter: str) -> list[Record]:
    source = (tabbed(line.encode()).decode() if delimiter == SPACES else line for line in lines)
    reader = csv.reader(
        (line.replace("\0", "") + "\n" for line in source),
        delimiter="\t" if delimiter == SPACES else delimiter,
        skipinitialspace=True,
    )
    records: list[Record] = []
    line = first
    try:
        for cells in reader:
            if "".join(cells).strip():
                records.append(Record(cells, line, first + reader.line_num - 1))
                if len(records) == SAMPLE_ROWS:
                    break
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"this is not delimited text ({error})", file=file, line=line) from None
    return records


def _regularity(delimiter: str, records: Sequence[Record]) -> float:
    """How many rows the delimiter cuts into equally many cells. Of equal scores, the first delimiter wins."""
    if not records or (width := modal_width(records)) == 1:
        return 0
    regular = [record.cells for record in records if len(record.cells) == width]
    if delimiter == SPACES:  # a title may have as many words as a row has cells
        return len(regular) - 0.25 - 0.5 * any(cell.endswith((",", ";")) for cell in regular[-1])
    # In "1,5 2,5" the comma is regular too, but it leaves two numbers in one cell.
    return len(regular) - 0.5 * (delimiter == "," and any(map(_GLUED.fullmatch, regular[-1])))


def _decimal_mark(file: str, rows: Sequence[Record], delimiter: str) -> str | None:
    marks, two_faced = set(), None
    for record in rows:
        for cell in record.cells:
            if fraction := _FRACTION.fullmatch(cell := cell.strip()):
                if AMBIGUOUS_NUMBER.fullmatch(cell):
                    two_faced = two_faced or (cell, record.line)
                elif cell.count(fraction[1]) == 1:
                    marks.add(fraction[1])
    if len(marks) == 1:
        return marks.pop()
    if two_faced and delimiter == ";" and "." in two_faced[0]:
        raise InputError(
            f"the point in {quote(two_faced[0])} may mark decimals or thousands; say which with "
            "--decimal point or --decimal comma",
            file=file,
            line=two_faced[1],
        )
    return None
