"""A file's cells in memory, before anyone has decided what its columns are for."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import DOTTED_MISSING, is_number, number_text, quote
from ppdm_mpi.data.header import TARGET, Header
from ppdm_mpi.data.limits import MAX_MAGNITUDE, check_size
from ppdm_mpi.data.text_cells import Cells, TextCells, decode_items
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats, Ints

BATCH_CELLS = 1 << 19


class Summary(NamedTuple):
    """Per column, how many cells hold numbers, and whether any is infinite or beyond the limit."""

    present: Ints
    huge: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of cells. Each cell is a number, a word or missing."""

    header: Header
    #: (rows, columns); NaN where the cell is a word or missing.
    numbers: Floats
    #: By position, for the columns that hold any words.
    words: Mapping[int, TextCells] = field(default_factory=dict)
    file: str | None = None
    #: Each row's line in the file, where the format has lines.
    lines: Ints | None = None
    #: What the reader assumed, to be shown as warnings.
    notes: tuple[str, ...] = ()
    #: By position, the cells as typed, for the columns that the reader was asked to keep so.
    typed: Mapping[int, list[str]] = field(default_factory=dict)
    #: The rows that come before this batch in a file without lines.
    first_row: int = 0
    #: Each row's place in the table from which this one was taken, where there are no lines.
    origins: Ints | None = None
    #: By position, the text of numbers such as 0414 and of missing cells such as NA. The readers keep it
    #: for columns that may serve as labels or categories.
    spellings: Mapping[int, TextCells] = field(default_factory=dict)
    #: By position, the type of the columns that were stored with less than double precision.
    narrow: Mapping[int, type[np.floating[Any]]] = field(default_factory=dict)
    #: The file's decimal mark, if it is known.
    decimal: str | None = None
    #: The mark between cells, if the file is text.
    delimiter: str | None = None
    #: By position, what each code is called, for the columns whose words are the value labels of codes.
    value_labels: Mapping[int, Mapping[float, str]] = field(default_factory=dict)
    #: Once `--where` is applied: for each column that it searched for a word, the rows that each value had.
    before_filter: Mapping[str, Mapping[str, int]] | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def from_arrays(cls, X: Any, y: Any = None) -> Table:
        """A table of a matrix or DataFrame X (n, d) and, as its last column, labels y (n,)."""
        if hasattr(X, "columns"):
            named = any(isinstance(name, str) for name in X.columns)
            header = Header.of(X.columns) if named else Header.numbered(len(X.columns))
            columns = [column for _, column in X.items()] if hasattr(X, "iloc") else [X[c] for c in X.columns]
            table = cls.from_columns(header, list(map(np.asarray, columns)))
        else:
            X = np.asarray(X)
            if X.ndim != 2:
                raise InputError(f"X must be a matrix with a row per example, but its shape is {X.shape}")
            header = Header.numbered(X.shape[1])
            if X.dtype.kind in "fiu":
                narrow = dict.fromkeys(range(X.shape[1]), X.dtype.type) if _is_narrow(X) else {}
                table = cls(header, X.astype(np.float64, copy=False), narrow=narrow)
            else:
                table = cls.from_columns(header, list(X.T))
        return table if y is None else table.with_target(np.asarray(y))

    @classmethod
    def from_columns(
        cls, header: Header, columns: Sequence[NDArray[Any]], decimal: str | None = None
    ) -> Table:
        """A table of equally long vectors, whose items may be of any type."""
        for name, column in zip(header.names, columns, strict=True):
            if column.dtype.kind == "c":
                raise InputError(f"column {quote(name)} holds complex numbers")
        return cls.from_cells(header, [decode_items(column, decimal) for column in columns], decimal=decimal)

    @classmethod
    def from_cells(cls, header: Header, columns: Sequence[Cells], **details: Any) -> Table:
        """A table of equally long columns. The `details` are its other fields."""
        numbers = np.empty((len(columns), len(columns[0].numbers) if columns else 0))
        for j, column in enumerate(columns):
            numbers[j] = column.numbers
        return cls(
            header,
            numbers.T,
            {j: column.words for j, column in enumerate(columns) if column.words},
            spellings={j: column.spellings for j, column in enumerate(columns) if column.spellings},
            narrow={j: c.numbers.dtype.type for j, c in enumerate(columns) if _is_narrow(c.numbers)},
            **details,
        )

    def with_target(self, y: NDArray[Any]) -> Table:
        """This table with the labels y (n,) as a last column."""
        if y.shape not in ((len(self),), (len(self), 1)):
            raise InputError(f"there are {len(self):,} rows, but the labels have shape {y.shape}")
        labels, last = Table.from_columns(Header((TARGET,)), [y.reshape(-1)]), len(self.header.names)
        return replace(
            self,
            header=self.header.with_target(TARGET),
            numbers=np.hstack([self.numbers, labels.numbers]),
            words={**self.words, **{last + j: found for j, found in labels.words.items()}},
            spellings={**self.spellings, **{last + j: found for j, found in labels.spellings.items()}},
        )

    def take(self, rows: Ints) -> Table:
        """A table of the given rows."""
        origins = self.first_row + rows if self.origins is None else self.origins[rows]
        return replace(
            self,
            numbers=self.numbers[rows],
            words={j: cells.take(rows) for j, cells in self.words.items()},
            spellings={j: cells.take(rows) for j, cells in self.spellings.items()},
            typed={j: [cells[row] for row in rows.tolist()] for j, cells in self.typed.items()},
            lines=None if self.lines is None else self.lines[rows],
            origins=origins if self.lines is None else None,
        )

    def without_cells(self) -> Table:
        """A table of no columns, whose `error` still names the place of each row."""
        places: dict[str, Any] = {"lines": self.lines, "first_row": self.first_row, "origins": self.origins}
        return Table(
            Header(()), np.empty((len(self), 0)), file=self.file, before_filter=self.before_filter, **places
        )

    def spanning(self, names: Iterable[str]) -> Table:
        """This table, with a column of zeros for each of `names` that a sparse file leaves out."""
        if not self.header.sparse or (header := self.header.spanning(names)) == self.header:
            return self
        check_size(len(self), len(header.names), self.file)
        place = {name: j for j, name in enumerate(header.names)}
        moved = [place[name] for name in self.header.names]
        numbers = np.zeros((len(self), len(place)))
        numbers[:, moved] = self.numbers
        words = {moved[j]: cells for j, cells in self.words.items()}
        spellings = {moved[j]: cells for j, cells in self.spellings.items()}
        return replace(self, header=header, numbers=numbers, words=words, spellings=spellings)

    @cached_property
    def summary(self) -> Summary:
        width = self.numbers.shape[1]
        count, huge = np.full(width, len(self)), np.zeros(width, dtype=bool)
        for rows in row_tiles(*self.numbers.shape):
            tile = self.numbers[rows]
            if (gaps := np.isnan(tile)).any():
                count -= np.einsum("ij->j", gaps, dtype=np.int32)
            if max(np.fmax.reduce(tile, axis=None), -np.fmin.reduce(tile, axis=None)) > MAX_MAGNITUDE:
                huge |= (np.abs(tile) > MAX_MAGNITUDE).any(axis=0)
        return Summary(count, huge)

    def word_counts(self, j: int) -> dict[str, int]:
        """How often each word stands in column j."""
        return self.words[j].counts() if j in self.words else {}

    def categories(self, j: int, listed: Container[str] | None = None) -> TextCells:
        """Column j as categories: its numbers count as words too, and every level occurs.

        A mark for a missing value, such as NA, is a category only if it is `listed`.
        """
        if listed is None:
            # Among the likes of .py and .txt, .c is not Stata's mark.
            dotted = any(word[0] == "." and word[1:].isalpha() for word in self.word_counts(j))
            listed = DOTTED_MISSING - {"."} if dotted else ()
        return self._as_text(j, lambda typed: is_number(typed) or typed in listed)

    def text(self, j: int) -> list[str]:
        """Column j for writing out, as typed as far as the reader kept that."""
        if j in self.typed:
            return self.typed[j]
        codes, levels = self._as_text(j, lambda typed: typed != "NaT")
        return np.array([*levels, ""], dtype=object)[codes].tolist()

    def _as_text(self, j: int, wanted: Callable[[str], bool]) -> TextCells:
        """Column j's words, its `wanted` spellings, and its other numbers in their plainest spelling."""
        cells = TextCells(np.full(len(self), -1, dtype=np.int32), [])
        if j in self.words:
            cells = self.words[j].only(self.words[j].codes >= 0)
        if j in self.spellings:
            cells = cells.joined(self.spellings[j].only(self.spellings[j].where(wanted)))
        if self.summary.present[j]:
            column = np.ascontiguousarray(self.numbers[:, j])
            rest = ~np.isnan(column) & (cells.codes < 0)
            values = np.unique(column[rest])
            cells.codes[rest] = np.searchsorted(values, column[rest]) + len(cells.levels)
            cells = TextCells(cells.codes, [*cells.levels, *map(number_text, values.tolist())])
        return cells

    def place(self, row: int) -> str:
        """Where a row stands in its file, for a message."""
        if self.lines is not None:
            return f"line {self.lines[row]}"
        return f"row {self.first_row + row if self.origins is None else self.origins[row]} (from 0)"

    def error(self, cause: str, row: int | None = None, kind: type[InputError] = InputError) -> InputError:
        """An error that names this table's file and, if given, the place of a row in it."""
        if row is not None and self.lines is None:
            return kind(f"{self.place(row)}: {cause}", file=self.file)
        line = None if row is None or self.lines is None else int(self.lines[row])
        return kind(cause, file=self.file, line=line)


def row_tiles(rows: int, width: int) -> list[slice]:
    """Slices of rows whose cells fit in the processor's cache."""
    step = max(1, (1 << 16) // max(width, 1))
    return [slice(start, start + step) for start in range(0, rows, step)]


def batch_rows(width: int) -> int:
    """The rows in a batch of a few megabytes."""
    return max(1, BATCH_CELLS // max(width, 1))


def row_batches(rows: int, width: int) -> list[slice]:
    step = batch_rows(width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _is_narrow(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" and array.dtype.itemsize < 8
