"""Delimited text, parsed by Arrow a block at a time on the rank's threads."""

from __future__ import annotations

import csv
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow

from ppdm_mpi.data.cells import COMMON_MISSING, clean
from ppdm_mpi.data.codes import code_text
from ppdm_mpi.data.limits import MAX_CLASSES
from ppdm_mpi.data.readers.bytestream import Block, count_lines
from ppdm_mpi.data.readers.columnar import TEXT, to_cells
from ppdm_mpi.data.readers.layout import ragged
from ppdm_mpi.data.readers.request import Request
from ppdm_mpi.data.readers.sniffing import SPACES, Dialect, tabbed
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.threads import thread_count

_NULLS = sorted(COMMON_MISSING | {f" {word}" for word in COMMON_MISSING})
#: More threads than this wait for the one that reads the file.
_MOST_THREADS = 8
#: A block's column with more different cells than this holds no classes, and its codes go by their values.
_MOST_SPELLINGS = MAX_CLASSES + 100
#: Each column of a block takes some time of its own, so the blocks of a wide file are joined to have so
#: many rows, in at most so many bytes.
_FEWEST_ROWS, _MOST_BYTES = 200, 64 << 20
_ROW_NAME = re.compile(rb'\d+|"[^"]*"')


def read_delimited(file: str, blocks: Iterator[Block], dialect: Dialect, request: Request) -> Iterator[Table]:
    """A table of no rows, and then one for each block."""
    parser = _Parser(file, dialect, request)
    yield parser.no_rows(())
    blocks = (rest for block in blocks if (rest := block.from_line(dialect.layout.first_line)).data)
    blocks = blocks if request.live else _with_enough_rows(blocks, dialect.layout.width)
    first = [] if request.live else list(islice(blocks, 3))
    if len(first) == 3:
        # glibc hands freed buffers back to the kernel until it has seen a larger one freed. This block
        # spares each later one its page faults.
        np.empty(3 << 20)
    if len(first) < 3 or (threads := min(thread_count(), _MOST_THREADS)) == 1:
        yield from map(parser.parse, chain(first, blocks))
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Table]] = deque()
        for block in chain(first, blocks):
            pending.append(pool.submit(parser.parse, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _with_enough_rows(blocks: Iterator[Block], width: int) -> Iterator[Block]:
    for block in blocks:
        rest = list(islice(blocks, min(8 * width * _FEWEST_ROWS, _MOST_BYTES) // (2 << 20)))
        data = b"".join(each.data for each in (block, *rest))
        yield Block(data, block.line, rest[-1].notes) if rest else block


class _Parser:
    """Parses blocks on the guess that they are regular, and looks closer only at those that are not."""

    def __init__(self, file: str, dialect: Dialect, request: Request) -> None:
        self.file, self.dialect, self.options = file, dialect, request.options
        self.live = request.live
        self.layout = layout = dialect.layout
        self.keep = set(request.typed(layout.header))
        self.delimiter = "\t" if dialect.delimiter == SPACES else dialect.delimiter
        self.spare = set(range(layout.width)) - set(layout.used)
        #: Cells that are read as text. That is slower, but gives the same numbers, so threads may race here.
        self.worded = layout.worded | self.spare | {layout.used[j] for j in request.exact(layout.header)}
        #: Cells that are read as text for their spelling, until they prove too varied to be categories.
        self.spelled = layout.padded | {layout.used[j] for j in request.spelled(layout.header)}
        if dialect.decimal == self.delimiter:
            self.worded = set(range(layout.width))
        self.headings = [list(map(clean, cells)) for cells in layout.headings]
        gap = re.escape(self.delimiter.encode())
        self.spaced_quote = re.compile(b"(?<=" + gap + b') +(?=")')
        self.blank = re.compile(rb"(\s|" + gap + rb'|"")*|```\w*|\x1a')

    def no_rows(self, notes: tuple[str, ...]) -> Table:
        return Table(self.layout.header, np.empty((0, len(self.layout.used))), file=self.file, notes=notes)

    def parse(self, block: Block) -> Table:
        data = block.data
        if self.dialect.delimiter == SPACES:
            data = b"\n".join(map(tabbed, data.split(b"\n")))
        elif b'"' in data and b" " in data and b' "' in data:
            data = self.spaced_quote.sub(b"", data)
        if self.options.guess_nothing:
            return self._cellwise(data, block)
        try:
            table = self._table(data, block, None)
            if self._is_regular(table, block.lines or count_lines(data)):
                return table
        except pa.ArrowInvalid:
            pass
        try:
            return self._irregular(data, block)
        except InputError as error:
            if not self.options.skip_broken_lines:
                raise
            table = self._cellwise(data, block)
            if not self.live and 2 * len(table) < count_lines(data):
                raise
            note = f"line {error.line} is broken, and is left out like any other such line: {error.cause}"
            return replace(table, notes=(*table.notes, note))

    def _irregular(self, data: bytes, block: Block) -> Table:
        data, lines, empty_lines = self._scrub(data, block.line)
        if empty_lines:
            note = f"rows of empty cells are left out, from line {empty_lines[0]}; write ? to keep them"
            block = block._replace(notes=(*block.notes, note))
        if not len(lines):
            return self.no_rows(block.notes)
        try:
            return self._table(data, block, lines)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"cannot parse the rows from here on ({error})", file=self.file, line=block.line
            ) from None

    def _cellwise(self, data: bytes, block: Block) -> Table:
        """Each line is a row or is left out, by what it holds itself. So a quoted cell cannot span lines."""
        lines = data.replace(b"\0", b"").split(b"\n")[:-1]
        rows = {at: row for at, line in enumerate(lines) if (row := self._whole_row(line))}
        if not rows:
            return self.no_rows(())
        return self._table(b"\n".join([*rows.values(), b""]), block, block.line + np.array(list(rows)))

    def _whole_row(self, line: bytes) -> bytes | None:
        """The line without a row name or a last separator, if it then has a cell for each column."""
        if self.blank.fullmatch(line) or len(line) > csv.field_size_limit():
            return None
        gap = self.delimiter.encode()
        surplus = line.count(gap) + 1 - self.layout.width
        if b'"' in line:
            cells = next(csv.reader([line.decode() + "\n"], delimiter=self.delimiter))
            if cells[-1].endswith("\n"):
                return None
            surplus = len(cells) - self.layout.width
        if surplus > 0 and line.endswith(gap * surplus):
            return line[:-surplus]
        name, _, rest = line.partition(gap)
        if surplus == 1 and self.dialect.row_names and _ROW_NAME.fullmatch(name):
            return rest
        return None if surplus else line

    def _is_regular(self, table: Table, lines: int) -> bool:
        """Whether each line is one row, and none is blank or a second header."""
        if len(table) != lines:
            return False
        for j, (_, levels) in table.words.items():
            if self.headings and self.headings[0][self.layout.used[j]] in levels:
                return False
        if self.options.keep_empty_rows:
            return True
        empty = np.flatnonzero(np.isnan(table.numbers[:, 0]))
        for codes, _ in table.words.values():
            empty = empty[codes[empty] < 0]
        return not np.isnan(table.numbers[empty]).all(axis=1).any()

    def _scrub(self, data: bytes, first: int) -> tuple[bytes, Ints, list[int]]:
        """The block's rows alone, their lines, and the lines of delimiters only. Refuses a ragged row."""
        lines = data.split(b"\n")[:-1]
        reader = csv.reader(
            (line.decode().replace("\0", "") + "\n" for line in lines),
            delimiter=self.delimiter,
        )
        rows, starts, empty_lines, at = [], [], [], 0
        for cells in reader:
            start, at = at, reader.line_num
            if at - start > 1 or (cells and cells[-1].endswith("\n")):
                self._check_quotes(cells, lines[at - 1], first + start)
            empty = len(cells) == self.layout.width and not "".join(cells).strip()
            wanted = empty and self.options.keep_empty_rows and len(cells) > 1
            if (self.blank.fullmatch(lines[start]) and not wanted) or self._is_heading(cells):
                if empty and not any(cells):
                    empty_lines.append(first + start)
                continue
            row = b"\n".join(lines[start:at])
            if (surplus := len(cells) - self.layout.width) != 0:
                if row.lstrip().startswith(b"#"):
                    continue
                if surplus > 0 and row.endswith(self.delimiter.encode() * surplus):
                    row = row[:-surplus]
                elif surplus < 0 and len(cells) > self.layout.used[-1]:
                    row += self.delimiter.encode() * -surplus
                else:
                    raise ragged(self.file, first + start, len(cells), self.layout.width)
            rows.append(row)
            starts.append(first + start)
        return b"\n".join([*rows, b""]), np.array(starts, dtype=np.int64), empty_lines

    def _check_quotes(self, cells: list[str], last_line: bytes, line: int) -> None:
        """A quote that is never closed swallows the rows after it."""
        swallowed = any(
            part.count(self.delimiter) == self.layout.width - 1 > 1
            for cell in cells
            for part in cell.split("\n")[1:-1]
        )
        mark = b'"'
        if (
            swallowed
            or mark not in last_line
            or (
                last_line.count(mark) == 1
                and cells[-1].encode().startswith(last_line.partition(mark)[2] + b"\n")
                and not last_line.endswith(mark)
            )
        ):
            raise InputError("a quote opens in this row and is not closed", file=self.file, line=line)

    def _is_heading(self, cells: list[str]) -> bool:
        """Files that were joined end to end repeat their header."""
        if not self.layout.header.named or not cells:
            return False
        first = clean(cells[0])
        return any(first == row[0] and list(map(clean, cells)) == row for row in self.headings)

    def _table(self, data: bytes, block: Block, lines: Ints | None) -> Table:
        columns = self._columns(data)
        if lines is None:
            lines = np.arange(block.line, block.line + len(columns[0]))
        elif len(lines) != len(columns[0]):
            raise pa.ArrowInvalid("its quotes are unbalanced")
        for j in self.spare:
            if any(text.strip() for text in columns[j].dictionary.to_pylist()):
                row = next(row for row, text in enumerate(columns[j].to_pylist()) if text.strip())
                raise InputError(
                    f"cell {j + 1} holds a value, but its column has no name and is empty in the first rows",
                    file=self.file,
                    line=int(lines[min(row, len(lines) - 1)]),
                )
        decimal = self.dialect.decimal
        table = Table.from_cells(
            self.layout.header,
            [to_cells(columns[place], decimal) for place in self.layout.used],
            file=self.file,
            lines=lines,
            notes=self.layout.notes + block.notes,
            decimal=decimal,
            delimiter=self.delimiter,
        )
        return replace(table, typed=self._typed(data, table.numbers.T)) if self.keep else table

    def _typed(self, data: bytes, numbers: Floats) -> dict[int, list[str]]:
        """The kept cells as typed, except numbers that a comma-separated file could not hold so."""
        places = [self.layout.used[j] for j in self.keep]
        columns = self._arrow(data, dict.fromkeys(places, pa.string()), places)
        marks = ",." if self.dialect.decimal == "," else ","
        typed = {}
        for j, column in zip(self.keep, columns, strict=True):
            typed[j] = cells = column.to_pylist()
            joined = "".join(cells)
            if any(mark in joined for mark in marks):
                for row, value in enumerate(numbers[j].tolist()):
                    if not math.isnan(value):
                        cells[row] = code_text(cells[row], value)
        return typed

    def _columns(self, data: bytes) -> list[pa.Array]:
        spelled = self.spelled - self.worded
        columns = self._text_or_numbers(data, spelled)
        if varied := {j for j in spelled if len(columns[j].dictionary) > _MOST_SPELLINGS}:
            self.spelled = spelled - varied
            return self._text_or_numbers(data, spelled - varied)
        return columns

    def _text_or_numbers(self, data: bytes, spelled: set[int]) -> list[pa.Array]:
        """Parse on the guess that all other columns hold numbers, and remember those that do not."""
        everything = range(self.layout.width)

        def parse(text: set[int]) -> list[pa.Array]:
            return self._arrow(data, {j: TEXT if j in text else pa.float64() for j in everything})

        text = self.worded | spelled
        try:
            return parse(text)
        except pa.ArrowInvalid:
            inferred = self._arrow(data, dict.fromkeys(text, TEXT))
        numbers = (pa.float64(), pa.int64(), pa.null())
        found = {j for j in everything if j not in text and inferred[j].type not in numbers}
        self.worded = self.worded | found
        try:
            return parse(text | found)
        except pa.ArrowInvalid:  # Arrow takes 0x1F for an integer, but not for a float
            return parse(set(everything))

    def _arrow(self, data: bytes, types: dict[int, pa.DataType], only: Iterable[int] = ()) -> list[pa.Array]:
        table = arrow.read_csv(
            pa.py_buffer(data),
            arrow.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(self.layout.width))),
            ),
            arrow.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=b'"' in data,
            ),
            arrow.ConvertOptions(
                column_types={str(j): kind for j, kind in types.items()},
                include_columns=list(map(str, only)),
                null_values=_NULLS,
                decimal_point=self.dialect.decimal or ".",
                check_utf8=False,
            ),
            memory_pool=pa.system_memory_pool(),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
