"""A file's cells in memory, before anyone has decided what its columns are for."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import clean, number_text, quote, read_cell
from ppdm_mpi.data.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH, check_size
from ppdm_mpi.errors import InputError
from ppdm_mpi.maths.arrays import Floats, Ints

#: The name of the label in formats that keep it apart from the features.
TARGET = "label"

BATCH_CELLS = 1 << 19

_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)*|rownames|row\.names|__index_level_\d+__")


class Header(NamedTuple):
    """What a file says about its columns."""

    names: tuple[str, ...]
    #: False where the file has no names, and `names` are positions.
    named: bool = True
    #: The last column is the label, by the file's format.
    has_target: bool = False
    #: Columns are numbered, and one that the file never mentions is zero.
    sparse: bool = False

    @classmethod
    def of(cls, names: Iterable[object], file: str | None = None, line: int | None = None) -> Header:
        """A header of cleaned names. A column with no name gets the one that pandas would give it."""
        cleaned = tuple(clean(str(name)) or f"Unnamed: {j}" for j, name in enumerate(names))
        for name, count in Counter(cleaned).items():
            if count > 1:
                cause = f"{count} columns are called {quote(name)}; give each its own name"
                raise InputError(cause, file=file, line=line)
            if len(name) > MAX_NAME_LENGTH:
                cause = f"a column name is longer than the limit of {MAX_NAME_LENGTH:,} characters"
                raise InputError(cause, file=file, line=line)
        return cls(cleaned)

    @classmethod
    def numbered(cls, width: int) -> Header:
        return cls(tuple(map(str, range(width))), named=False)

    @property
    def content(self) -> list[str]:
        """The names, without those of R's row names and pandas' index."""
        return [name for name in self.names if not _ROW_NAMES.fullmatch(name)]

    def with_target(self, name: str) -> Header:
        """This header with a label as its last column, under a name that no other has."""
        while name in self.names:
            name += "'"
        return self._replace(names=(*self.names, name), has_target=True)

    def spanning(self, names: Iterable[str]) -> Header:
        """This sparse header, with the numbered columns among `names` too."""
        indices = {int(name) for name in (*self.names, *names) if name.isascii() and name.isdigit()}
        return self._replace(names=(*map(str, sorted(indices)), TARGET))


class TextCells(NamedTuple):
    """The cells of one column that hold text: row i holds levels[codes[i]], or no text if codes[i] is -1."""

    codes: NDArray[np.int32]
    levels: Sequence[str]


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

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def from_arrays(cls, X: Any, y: Any = None) -> Table:
        """A table of a matrix or DataFrame X (n, d) and, as its last column, labels y (n,)."""
        if hasattr(X, "columns"):
            named = any(isinstance(name, str) for name in X.columns)
            header = Header.of(X.columns) if named else Header.numbered(len(X.columns))
            table = cls.from_columns(header, [np.asarray(X[name]) for name in X.columns])
        else:
            X = np.asarray(X)
            if X.ndim != 2:
                raise InputError(f"X must be a matrix with a row per example, but its shape is {X.shape}")
            header = Header.numbered(X.shape[1])
            if X.dtype.kind in "fiu":
                table = cls(header, X.astype(np.float64, copy=False))
            else:
                table = cls.from_columns(header, list(X.T))
        return table if y is None else table.with_target(np.asarray(y))

    @classmethod
    def from_columns(
        cls, header: Header, columns: Sequence[NDArray[Any]], decimal: str | None = None
    ) -> Table:
        """A table of equally long vectors, whose items may be of any type."""
        numbers = np.empty((len(columns[0]) if columns else 0, len(columns)))
        words = {}
        for j, column in enumerate(columns):
            if column.dtype.kind in "fiu":
                numbers[:, j] = column
                continue
            if column.dtype.kind == "c":
                raise InputError(f"column {quote(header.names[j])} holds complex numbers")
            index: dict[str, int] = {}
            items = column.astype(str) if column.dtype.kind in "Mm" else column
            codes = [index.setdefault(_as_text(item), len(index)) for item in items.tolist()]
            numbers[:, j], found = decode(np.array(codes, dtype=np.int32), list(index), decimal)
            if found is not None:
                words[j] = found
        return cls(header, numbers, words)

    def with_target(self, y: NDArray[Any]) -> Table:
        """This table with the labels y (n,) as a last column."""
        if y.shape not in ((len(self),), (len(self), 1)):
            raise InputError(f"there are {len(self):,} rows, but the labels have shape {y.shape}")
        labels = Table.from_columns(Header((TARGET,)), [y.reshape(-1)])
        header = self.header.with_target(TARGET)
        words = {**self.words, **{len(self.header.names): found for found in labels.words.values()}}
        return replace(self, header=header, numbers=np.hstack([self.numbers, labels.numbers]), words=words)

    def take(self, rows: Ints) -> Table:
        """A table of the given rows."""
        words = {j: TextCells(found.codes[rows], found.levels) for j, found in self.words.items()}
        if self.lines is not None:
            return Table(self.header, self.numbers[rows], words, self.file, self.lines[rows])
        origins = self.first_row + rows if self.origins is None else self.origins[rows]
        return Table(self.header, self.numbers[rows], words, self.file, origins=origins)

    def labelled(self, j: int, warn: Callable[[str], None]) -> Table:
        """This table without the rows in which column j is missing."""
        if (long := np.abs(self.numbers[:, j]) >= 2**53).any() and np.isfinite(self.numbers[long, j]).all():
            cause = "this label has too many digits to be told from its neighbours; put a letter before it"
            raise self.error(cause, int(long.argmax()))
        gaps = self.words[j].codes < 0 if j in self.words else np.ones(len(self), dtype=bool)
        if self.summary.present[j]:
            gaps &= np.isnan(self.numbers[:, j])
        if not gaps.any():
            return self
        if not gaps.all():
            count = int(gaps.sum())
            warn(
                str(
                    self.error(
                        f"{count:,} row{'s' * (count > 1)} without a label left out", int(gaps.argmax())
                    )
                )
            )
        return self.take(np.flatnonzero(~gaps))

    def spanning(self, names: Iterable[str]) -> Table:
        """This table, with a column of zeros for each of `names` that a sparse file leaves out."""
        if not self.header.sparse or (header := self.header.spanning(names)) == self.header:
            return self
        check_size(len(self), len(header.names), self.file)
        place = {name: j for j, name in enumerate(header.names)}
        moved = [place[name] for name in self.header.names]
        numbers = np.zeros((len(self), len(place)))
        numbers[:, moved] = self.numbers
        return replace(
            self, header=header, numbers=numbers, words={moved[j]: w for j, w in self.words.items()}
        )

    def without(self, missing: Collection[str]) -> Table:
        """This table, with the given values read as missing."""
        if not missing:
            return self
        cells = [read_cell(text) for text in missing]
        numbers, values = self.numbers, [cell for cell in cells if isinstance(cell, float)]
        if values and (hidden := np.isin(numbers, values)).any():
            numbers = np.where(hidden, np.nan, numbers)
        words = {}
        for j, (codes, levels) in self.words.items():
            gone = [code for code, level in enumerate(levels) if level in cells]
            words[j] = TextCells(np.where(np.isin(codes, gone), np.int32(-1), codes), levels)
        return replace(self, numbers=numbers, words=words)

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
        if j not in self.words:
            return {}
        codes, levels = self.words[j]
        counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
        return {levels[code]: int(counts[code]) for code in np.flatnonzero(counts).tolist()}

    def categories(self, j: int) -> TextCells:
        """Column j as categories: its numbers count as words too, and every level occurs."""
        codes = np.full(len(self), -1, dtype=np.int32)
        levels: list[str] = []
        if j in self.words:
            found = self.words[j]
            used = np.flatnonzero(np.bincount(found.codes + 1)[1:])
            recode = np.full(len(found.levels) + 1, -1, dtype=np.int32)
            recode[used] = np.arange(len(used))
            codes, levels = recode[found.codes], [found.levels[code] for code in used.tolist()]
        if self.summary.present[j]:
            column = np.ascontiguousarray(self.numbers[:, j])
            present = ~np.isnan(column)
            values = np.unique(column[present])
            codes[present] = np.searchsorted(values, column[present]) + len(levels)
            levels += map(number_text, values.tolist())
        return TextCells(codes, levels)

    def text(self, j: int) -> list[str]:
        """Column j for writing out: as typed if the reader kept that, and empty where a cell is missing."""
        if j in self.typed:
            return self.typed[j]
        codes, levels = self.categories(j)
        return np.array([*levels, ""], dtype=object)[codes].tolist()

    def error(self, cause: str, row: int | None = None, kind: type[InputError] = InputError) -> InputError:
        """An error that names this table's file and, if given, the place of a row in it."""
        if row is not None and self.lines is None:
            place = self.first_row + row if self.origins is None else self.origins[row]
            return kind(f"row {place} (from 0): {cause}", file=self.file)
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


def decode(
    codes: NDArray[np.int32], texts: Sequence[str], decimal: str | None
) -> tuple[Floats, TextCells | None]:
    """Sort the cells texts[codes] into numbers and words. A code of -1 is a missing cell."""
    values = np.full(len(texts) + 1, np.nan)
    recode = np.full(len(texts) + 1, -1, dtype=np.int32)
    index: dict[str, int] = {}
    for code, text in enumerate(texts):
        cell = read_cell(text, decimal)
        if isinstance(cell, str):
            recode[code] = index.setdefault(cell, len(index))
        else:
            values[code] = cell
    return values[codes], TextCells(recode[codes], list(index)) if index else None


def _as_text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode("utf-8", "backslashreplace")
    if isinstance(item, float):  # the exponent keeps 1.234 from being read as a grouped number
        return "" if math.isnan(item) else f"{item:.17e}"
    return "" if item is None else str(item)
