"""Finding the table in a file's first rows: its titles, its header and its spare columns."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from ppdm_mpi.data.cells import (
    AMBIGUOUS_NUMBER,
    LABEL_NAMES,
    PLACEHOLDERS,
    clean,
    quote,
    read_cell,
    read_limit,
)
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.errors import InputError

#: The rows that are looked at. Titles and the header must lie in their first half.
SAMPLE_ROWS = 60

_MOST_DESCRIPTIONS = 5
_PADDED = re.compile(r"^ *0[0-9]+ *$", re.MULTILINE)
#: A date, a time or an amount, but not a unit such as 10^9/L or 1/min.
_MEASURED = re.compile(r"[-+$€£¥]?\d+([-/.:,]\d.*|[ %].*|[^\W\d]+)?")


class Record(NamedTuple):
    """One row that is not blank, and the lines that it stands on."""

    cells: list[str]
    line: int
    end: int


class Layout(NamedTuple):
    header: Header
    #: The cells in a row, and the positions of those that are columns; the others are empty.
    width: int
    used: list[int]
    #: The positions at which the first rows hold text.
    worded: set[int]
    #: The positions at which they hold numbers with leading zeros.
    padded: set[int]
    first_line: int
    #: The cells of the header and of the descriptions under it, to know them if they come again.
    headings: list[list[str]]
    notes: tuple[str, ...]


def modal_width(records: Sequence[Record]) -> int:
    """The commonest number of cells in the later half of the rows; of equally common ones, the first."""
    return Counter(len(record.cells) for record in records[len(records) // 2 :]).most_common(1)[0][0]


def find_layout(file: str, records: Sequence[Record], options: ColumnOptions) -> Layout:
    """Tell titles, header and data apart, or say why that cannot be done."""
    if len(records) > 1 and records[0].cells[0] == "TOA5":  # a Campbell logger's line about its station
        records = records[1:]
    width = modal_width(records)
    check_size(0, width, file)
    full = [record.cells for record in records if len(record.cells) == width]
    # Ten rows are enough to know the columns by, and cheap enough for a thousand small files.
    probe = full[len(full) // 2 :][-10:]
    kinds = {j: [_kind(cells[j]) for cells in probe] for j in _judged(width)}
    numeric = [j for j, found in kinds.items() if found.count(float) > found.count(str)]
    if len(records) == 1 and not numeric and options.header is not False:
        raise InputError("the file has a header but no rows", file=file)

    at = _table_start(records, width, numeric)
    for record in records[:at]:
        if width > 3 and _filled(record.cells) > max(width / 2, 2) and len(record.cells) != width:
            raise ragged(file, record.line, len(record.cells), width)
    top, below = records[at], records[at + 1 :]
    measured = [j for j in numeric if j or top.cells[0].strip()]  # pandas' index numbers every row
    described = _descriptions(below, width, measured, options)
    body = [record.cells for record in below[described:] if len(record.cells) == width]
    named = _is_header(file, top, body, numeric, options) if options.header is None else options.header
    names = _fit(file, top, body, width) if named else []
    described *= named
    rows = body if named else [top.cells, *(r.cells for r in below if len(r.cells) == width)]
    used = [
        j
        for j in range(width)
        if (clean(names[j]) if named else j < width - 1)
        or any(cells[j].strip() for cells in rows if j < len(cells))
    ]
    if named and options.header is None and [names[j] for j in used] == [str(j) for j in range(len(used))]:
        header = Header.numbered(len(used))
    else:
        header = Header.of([names[j] for j in used], file, top.line) if named else Header.numbered(len(used))
    titles = [r for r in records[:at] if not r.cells[0].startswith(("#", "```"))]
    notes = [f"the table is taken to begin at line {top.line}; what stands above is ignored"] * bool(titles)
    last = records[at + described]
    if described:
        lines = f"line {last.line} is" if described == 1 else f"lines {below[0].line} to {last.end} are"
        notes.append(f"{lines} passed over, as units or descriptions of the columns")
    worded = {j for j, found in kinds.items() if str in found}
    headings = [names, *(record.cells for record in below[:described])] if named else []
    first_line = last.end + 1 if named else top.line
    return Layout(header, width, used, worded, _padded(rows), first_line, headings, tuple(notes))


def _judged(width: int) -> list[int]:
    """The columns by which rows are told apart. In a very wide file, those at its ends are enough."""
    return [*range(min(width, 1000)), *range(max(width - 20, 1000), width)]


def _padded(rows: Sequence[Sequence[str]]) -> set[int]:
    """The columns that hold numbers with leading zeros."""
    return {j for j, cells in enumerate(zip(*rows, strict=False)) if _PADDED.search("\n".join(cells))}


def _descriptions(
    below: Sequence[Record], width: int, numeric: Collection[int], options: ColumnOptions
) -> int:
    """How many of the rows under a header give units or descriptions, and are no data."""
    for at, record in enumerate(below[:3]):  # the last of the rows that Qualtrics adds
        if all(cell.startswith('{"ImportId"') for cell in record.cells):
            return at + 1
    data = [record.cells for record in below[_MOST_DESCRIPTIONS:] or below[-1:]]
    count = 0
    while count < min(_MOST_DESCRIPTIONS, len(below) - 1) and len(below[count].cells) <= width + 1:
        others = [cells for cells in data if cells is not below[count].cells]
        if not _describes(list(map(clean, below[count].cells)), others, numeric, options):
            break
        count += 1
    return count


def _describes(
    cells: Sequence[str], data: Sequence[Sequence[str]], numeric: Collection[int], options: ColumnOptions
) -> bool:
    """Whether a row has words where the data has numbers, and no cell that looks like the data."""
    above_numbers = [cells[j] for j in numeric if j < len(cells)]
    words = sum(_kind(cell) is str for cell in above_numbers)
    numbers = [cell for cell in above_numbers if _kind(cell) is float]
    # A quantity without a unit may have a dash, or 1.
    only_dashes = set(cells) - {""} in ({"-"}, {"–"}, {"—"})
    if not only_dashes and (words <= len(numbers) or set(numbers) - {"1"}):
        return False
    # A scale such as 0-10 looks like an amount, so above the numbers only a majority of those counts.
    amounts = [j for j, cell in enumerate(cells) if _kind(cell) is str and _is_amount(cell)]
    if amounts and (2 * len(amounts) > words or not set(amounts) <= set(numeric)):
        return False
    return not any(
        cell in options.missing or any(clean(row[j]) == cell for row in data if j < len(row))
        for j, cell in enumerate(cells)
        if _kind(cell) is str or (only_dashes and cell)
    )


def _is_amount(cell: str) -> bool:
    return _MEASURED.fullmatch(cell) is not None or read_limit(cell) is not None


def ragged(file: str, line: int, cells: int, width: int) -> InputError:
    hint = "a quote or a decimal comma may be the cause" if cells > width else "the row may be cut short"
    return InputError(
        f"this row has {cells} cell{'s' * (cells != 1)} where the others have {width}; {hint}. "
        "For titles use --skip-lines, and for another separator --delimiter",
        file=file,
        line=line,
    )


def _kind(cell: str) -> type | None:
    """float, str, or None for a missing cell."""
    try:
        return None if math.isnan(float(cell)) else float
    except ValueError:
        value = read_cell(cell, ".")
    if isinstance(value, str):
        return None if value.casefold() in PLACEHOLDERS else str
    return None if math.isnan(value) else float


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _table_start(records: Sequence[Record], width: int, numeric: Collection[int]) -> int:
    """The index of the header, or of the first row if there is none."""
    best, most = None, 0
    for at, (cells, line, _) in enumerate(records[: SAMPLE_ROWS // 2]):
        filled = _filled(cells)
        if abs(len(cells) - width) > 1 or (filled == 1 and width > 2) or (len(cells) == 1 < width):
            if len(cells) == width and any(_kind(cells[j]) is float for j in numeric):
                return at if best is None else best
            continue
        kinds = [_kind(cells[j]) for j in numeric if j < len(cells)]
        is_data = kinds.count(str) <= kinds.count(float) and (float in kinds or filled > width / 2)
        if is_data and (filled > 2 or width <= 3 or _kind(cells[0]) is not str or 0 not in numeric):
            # Above a row of data, only a row that names most columns is a header.
            return best if best is not None and (most > 2 or width <= 4) else at
        distinct = len({clean(cell) for cell in cells} - {""})
        # Units follow their header directly, but a title may stand apart, or end in a colon.
        after_title = at > 0 and (line > records[at - 1].end + 1 or records[at - 1].cells[0].endswith(":"))
        if distinct > most or (
            distinct == most and after_title and records[at + 1 :] and records[at + 1].line == line + 1
        ):
            best, most = at, distinct
    return best or 0


def _is_header(
    file: str, top: Record, body: Sequence[Sequence[str]], numeric: Collection[int], options: ColumnOptions
) -> bool:
    cells = [clean(cell) for cell in top.cells]
    kinds = [_kind(cells[j]) for j in numeric if j < len(cells)]
    judged = _judged(len(cells))
    limits = [(j, cells[j]) for j in judged if read_limit(cells[j]) is not None]
    recurs = any(j < len(row) and clean(row[j]) == cell for j, cell in limits for row in body)
    if str in kinds and float not in kinds and not recurs:
        return True
    flags = {clean(c) for c in (options.label, *options.drop, *options.categorical) if isinstance(c, str)}
    columns = {j: [clean(row[j]) for row in body if j < len(row)] for j in judged} if body else {}
    words = [j for j in judged if _kind(cells[j]) is str and not AMBIGUOUS_NUMBER.fullmatch(cells[j])]
    new = [j for j in words if cells[j] not in columns.get(j, ())]
    if any(cells[j] in flags or cells[j].casefold() in LABEL_NAMES for j in new):
        return True
    counting = [cell for cell in cells if _kind(cell) is float]
    if len(counting) > 2 and counting == [str(j) for j in range(len(counting))] and len(new) == len(words):
        return True  # what pandas writes for columns with no names
    if len(new) < len(words) / 2 or not new:
        unclear = str in kinds and len(new) == len(words)
    elif not numeric:
        # With text alone, a header shows by standing above columns whose values repeat.
        repeating = [j for j in words if len(set(columns.get(j, ()))) <= len(body) / 2]
        if body and len(new) == len(words) and len(set(cells)) == len(cells):
            return True
        unclear = bool(body) and all(j in new for j in repeating)
    elif str in kinds:
        if len(new) == len(words) and (len(new) > 1 or kinds.count(str) >= kinds.count(float)):
            return True
        unclear = len(new) == len(words)
    else:
        values = [read_cell(cell, ".") for cell in counting]
        rising = len(values) > 3 and all(a < b for a, b in pairwise(values))  # type: ignore[operator]
        unclear = rising and any(len(set(columns.get(j, ()))) <= len(body) / 4 for j in new)
    if unclear:
        raise InputError(
            f"this row may be a header or data, since it holds both numbers and {quote(cells[new[0]])}; "
            "say which with --header or --no-header"
            if float in kinds
            else "this row may be a header or data; say which with --header or --no-header",
            file=file,
            line=top.line,
        )
    return False


def _fit(file: str, top: Record, body: Sequence[Sequence[str]], width: int) -> list[str]:
    """The header's cells, one for each cell of a row."""
    names = list(top.cells)
    if len(names) == width + 1 and not names[-1].strip():
        return names[:-1]
    if len(names) == width - 1:
        if not any(cells[-1].strip() for cells in body):
            return [*names, ""]
        first = [cells[0].strip() for cells in body]
        if len(set(first)) == len(first) and all(cell.isdecimal() or _kind(cell) is str for cell in first):
            return ["", *names]  # R's row names have no header cell
    if len(names) != width:
        raise InputError(
            f"the header has {len(names)} names, but the rows have {width} cells; correct it, or name the "
            "separator with --delimiter",
            file=file,
            line=top.line,
        )
    return names
