"""Finding the table in a file's first rows: its titles, its header and its spare columns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, LABEL_NAMES, PLACEHOLDERS, clean, quote, read_cell
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Header
from ppdm_mpi.errors import InputError

#: The rows that are looked at. Titles and the header must lie in their first half.
SAMPLE_ROWS = 60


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
    first_line: int
    #: The header's cells, to know them if they come again.
    heading: list[str]
    notes: tuple[str, ...]


def modal_width(records: Sequence[Record]) -> int:
    """The commonest number of cells in the later half of the rows; of equally common ones, the first."""
    return Counter(len(record.cells) for record in records[len(records) // 2 :]).most_common(1)[0][0]


def find_layout(file: str, records: Sequence[Record], options: ColumnOptions) -> Layout:
    """Tell titles, header and data apart, or say why that cannot be done."""
    width = modal_width(records)
    check_size(0, width, file)
    full = [record.cells for record in records if len(record.cells) == width]
    # Ten rows are enough to know the columns by, and cheap enough for a thousand small files.
    probe = [[_kind(cell) for cell in cells] for cells in full[len(full) // 2 :][-10:]]
    numeric = [j for j, kinds in enumerate(zip(*probe, strict=True)) if kinds.count(float) > kinds.count(str)]
    if len(records) == 1 and not numeric and options.header is not False:
        raise InputError("the file has a header but no rows", file=file)

    at = _table_start(records, width, numeric)
    for record in records[:at]:
        if width > 3 and _filled(record.cells) > max(width / 2, 2) and len(record.cells) != width:
            raise ragged(file, record.line, len(record.cells), width)
    top, body = records[at], [r.cells for r in records[at + 1 :] if len(r.cells) == width]
    named = _is_header(file, top, body, numeric, options) if options.header is None else options.header
    names = _fit(file, top, body, width) if named else []
    rows = body if named else [top.cells, *body]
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
    notes = (
        (f"the table is taken to begin at line {top.line}; what stands above is ignored",) if titles else ()
    )
    worded = {j for kinds in probe for j, kind in enumerate(kinds) if kind is str}
    return Layout(header, width, used, worded, top.end + 1 if named else top.line, names, notes)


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
    for at, (cells, _, _) in enumerate(records[: SAMPLE_ROWS // 2]):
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
        if (distinct := len({clean(cell) for cell in cells} - {""})) > most:
            best, most = at, distinct
    return best or 0


def _is_header(
    file: str, top: Record, body: Sequence[Sequence[str]], numeric: Collection[int], options: ColumnOptions
) -> bool:
    cells = [clean(cell) for cell in top.cells]
    kinds = [_kind(cells[j]) for j in numeric if j < len(cells)]
    if str in kinds and float not in kinds:
        return True
    flags = {clean(c) for c in (options.label, *options.drop, *options.categorical) if isinstance(c, str)}
    columns = {j: [clean(row[j]) for row in body if j < len(row)] for j in range(len(cells))} if body else {}
    words = [j for j, cell in enumerate(cells) if _kind(cell) is str and not AMBIGUOUS_NUMBER.fullmatch(cell)]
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
