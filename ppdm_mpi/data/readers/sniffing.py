"""Finding out how a delimited text file is written."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, quote
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.limits import MAX_LINE_BYTES, check_size
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers.bytestream import Block
from ppdm_mpi.data.readers.layout import SAMPLE_ROWS, Layout, Record, find_layout
from ppdm_mpi.errors import InputError

#: Runs of spaces and tabs, as a delimiter.
SPACES = " "

_SEP_LINE = re.compile(r'"?sep=(.)"?[ \t]*', re.IGNORECASE)
_SPACED_CELL = re.compile(rb'"[^"]*(?:""[^"]*)*"|[^\s]+')
#: In order of preference, where several cut the rows evenly.
_MARKS = "\t;|,"
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"')
_DECIMAL_COMMA = re.compile(r"(?<!\S)[-+]?[\d.]*,\d+(?:[eE][-+]?\d+)?(?!\S)")
_CELL_TEXT = re.compile(r"[^\t;|,]+")
_FRACTION = re.compile(r"[-+]?\d*(?:[., ]\d{3})*([.,])\d+(?:[eE][-+]?\d+)?")


class Dialect(NamedTuple):
    delimiter: str
    #: None if nothing in the first rows settles it.
    decimal: str | None
    layout: Layout
    #: A row with one cell more than the header may begin with its name, as R writes it.
    row_names: bool = False


def sniff(file: str, block: Block, options: ColumnOptions) -> Dialect:
    """The dialect of a file that begins with `block`, with whatever `options` fixes."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = [line.decode() for line in block.data.split(b"\n", 10 * SAMPLE_ROWS)[:-1]]
    delimiter = options.delimiter
    if hint := _SEP_LINE.fullmatch(lines[0]):
        delimiter, lines[0] = delimiter or hint[1], ""
    if options.guess_nothing:
        return _from_first_line(file, lines, block.line, delimiter, options)
    lines = _without_comments(lines)
    delimiter = delimiter or _delimiter(lines)
    if not (records := _records(file, lines, block.line, delimiter)):
        raise InputError("the file is empty, but for separators or comments", file=file)
    layout = find_layout(file, records, options)
    rows = [record for record in records if record.line >= layout.first_line]
    if delimiter == "," and not any('"' in line for line in lines[: 2 * SAMPLE_ROWS]):
        return Dialect(delimiter, options.decimal or ".", layout)
    return Dialect(delimiter, options.decimal or _decimal_mark(file, rows, delimiter), layout)


def _from_first_line(
    file: str, lines: Sequence[str], first: int, delimiter: str | None, options: ColumnOptions
) -> Dialect:
    """A dialect that no later row has a say in. The first line is the header, unless `options` says not."""
    at = next((at for at, line in enumerate(lines) if line.strip()), 0)
    delimiter = delimiter or _delimiter(lines[at : at + 1])
    if not (records := _records(file, lines[at : at + 1], first + at, delimiter)):
        raise InputError("the first line holds no names", file=file, line=first + at)
    cells, line, _ = records[0]
    check_size(0, len(cells), file)
    named, everything = options.header is not False, list(range(len(cells)))
    header = Header.of(cells, file, line) if named else Header.numbered(len(cells))
    layout = Layout(header, len(cells), everything, set(), set(), line + named, [], ())
    # R quotes its names, or else writes no commas.
    row_names = named and (delimiter != "," or lines[at].startswith('"'))
    return Dialect(delimiter, options.decimal, layout, row_names)


def _delimiter(lines: Sequence[str]) -> str:
    """The mark between cells, or SPACES."""
    text = _QUOTED.sub("x", "\n".join(lines[: 3 * SAMPLE_ROWS]))
    rows = [row for row in text.split("\n") if row.strip(_MARKS + " ")][:SAMPLE_ROWS]
    if all(len(row.split()) > 1 for row in rows if "," in row):
        rows = [_DECIMAL_COMMA.sub("0", row) if "," in row else row for row in rows]  # as in 1,5 2,5
    # Titles stand in the first half, so the later half's median is a row of data.
    later = sorted(rows[len(rows) // 2 :], key=lambda row: (sum(map(row.count, _MARKS)), len(row.split())))
    typical = later[len(later) // 2] if later else ""
    marks = "".join(mark for mark in _MARKS if mark in typical)
    if not marks:
        return SPACES if len(typical.split()) > 1 else ","

    delimiter = marks if len(marks) == 1 else _choose(marks, rows, typical)
    # The sniffer knows no runs of spaces. They win where they cut more rows evenly than its choice does,
    # unless that fails only in a few titles.
    width, count = len(typical.split()), typical.count(delimiter)
    uneven = [at for at, row in enumerate(rows) if row.count(delimiter) != count]
    if delimiter != "\t" and max(uneven, default=0) < min(5, len(rows) // 4):
        return delimiter
    return SPACES if width > 1 and sum(len(row.split()) != width for row in rows) < len(uneven) else delimiter


def _choose(marks: str, rows: Sequence[str], typical: str) -> str:
    """The one of a typical row's marks that the header and the other rows hold equally often."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(marks)
    # The sniffer wants regular rows, so it is shown a few at a time, until the titles are behind it.
    for start in range(len(rows)):
        shown = (_CELL_TEXT.sub("", row) or "x" for row in (*rows[start : start + 9], typical))
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(shown), marks).delimiter
    return marks[0]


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


def _decimal_mark(file: str, rows: Sequence[Record], delimiter: str) -> str | None:
    marks, ambiguous = set(), None
    for record in rows:
        for cell in record.cells:
            if fraction := _FRACTION.fullmatch(cell := cell.strip()):
                if AMBIGUOUS_NUMBER.fullmatch(cell):
                    ambiguous = ambiguous or (cell, record.line)
                elif cell.count(fraction[1]) == 1:
                    marks.add(fraction[1])
    if len(marks) == 1:
        return marks.pop()
    if ambiguous and delimiter == ";" and "." in ambiguous[0]:
        raise InputError(
            f"the point in {quote(ambiguous[0])} may mark decimals or thousands; say which with "
            "--decimal point or --decimal comma",
            file=file,
            line=ambiguous[1],
        )
    return None
