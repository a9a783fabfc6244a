"""Sorting a column of text into numbers and words, and keeping what the numbers lose of their spelling."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import clean, number_text, read_cell
from ppdm_mpi.data.codes import code_text
from ppdm_mpi.numerics.arrays import Floats, Ints

#: A word as it stands. A column of times has a new one in every row, too many to try each as a number.
_TIDY_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:T[\w:.+-]+)?(?: [\w:.+-]+)*", re.ASCII)


class TextCells(NamedTuple):
    """Some cells of one column: row i holds levels[codes[i]], or none of them if codes[i] is -1."""

    codes: NDArray[np.int32]
    levels: Sequence[str]

    def take(self, rows: Ints | slice) -> TextCells:
        return TextCells(self.codes[rows], self.levels)

    def counts(self) -> dict[str, int]:
        """How often each level occurs, for those that do."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return {self.levels[code]: int(counts[code]) for code in np.flatnonzero(counts).tolist()}

    def where(self, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """The rows whose level passes the test."""
        return np.array([*(bool(test(level)) for level in self.levels), False])[self.codes]

    def only(self, rows: NDArray[np.bool_]) -> TextCells:
        """The cells of the marked rows alone, and only the levels that occur in them."""
        codes = np.where(rows, self.codes, np.int32(-1))
        used = np.flatnonzero(np.bincount(codes + 1)[1:])
        recode = np.full(len(self.levels) + 1, -1, dtype=np.int32)
        recode[used] = np.arange(len(used))
        return TextCells(recode[codes], [self.levels[code] for code in used.tolist()])

    def joined(self, other: TextCells) -> TextCells:
        """These cells and `other`, which lie in other rows and have other levels."""
        codes = np.where(other.codes < 0, self.codes, other.codes + np.int32(len(self.levels)))
        return TextCells(codes, [*self.levels, *other.levels])


class Cells(NamedTuple):
    """One column, as a table holds it. See `Table` for the fields."""

    numbers: NDArray[Any]
    words: TextCells | None = None
    spellings: TextCells | None = None


def decode(codes: NDArray[np.int32], texts: Sequence[str], decimal: str | None) -> Cells:
    """The column whose cells are texts[codes]. A code of -1 is an empty cell."""
    if texts and all(map(_TIDY_DATE.fullmatch, texts)) and len(set(texts)) == len(texts):
        return Cells(np.full(len(codes), np.nan), TextCells(codes.astype(np.int32), list(texts)))
    values: Floats = np.full(len(texts) + 1, np.nan)
    word_codes, spelling_codes = np.full((2, len(texts) + 1), -1, dtype=np.int32)
    words: dict[str, int] = {}
    spellings: dict[str, int] = {}
    read = _remembered if len(texts) <= _MOST_REMEMBERED else _read
    for code, text in enumerate(texts):
        cell, typed = (read if len(text) < 100 else _read)(text, decimal)
        if isinstance(cell, str):
            word_codes[code] = words.setdefault(cell, len(words))
            continue
        values[code] = cell
        if typed:
            spelling_codes[code] = spellings.setdefault(typed, len(spellings))
    return Cells(
        values[codes],
        TextCells(word_codes[codes], list(words)) if words else None,
        TextCells(spelling_codes[codes], list(spellings)) if spellings else None,
    )


def decode_items(column: NDArray[Any], decimal: str | None) -> Cells:
    """The same for a vector whose items may be of any type. A duration is its seconds."""
    if column.dtype.kind in "fiu":
        return Cells(column)
    if column.dtype.kind == "m":
        return Cells(column / np.timedelta64(1, "s"))
    index: dict[str, int] = {}
    items = column.astype(str) if column.dtype.kind == "M" else column
    codes = [index.setdefault(_as_text(item), len(index)) for item in items.tolist()]
    return decode(np.array(codes, dtype=np.int32), list(index), decimal)


def _read(text: str, decimal: str | None) -> tuple[float | str, str]:
    """A cell's number or word, and its spelling if the number does not tell it."""
    cell = read_cell(text, decimal)
    if isinstance(cell, str):
        return cell, ""
    if math.isnan(cell):
        return cell, clean(text)
    plain = number_text(cell)
    typed = plain if text == plain else code_text(text, cell)
    return cell, "" if typed == plain else typed


#: A file's batches mostly repeat the same few thousand texts.
_MOST_REMEMBERED = 1 << 13
_remembered = lru_cache(_MOST_REMEMBERED)(_read)


def _as_text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode("utf-8", "backslashreplace")
    if isinstance(item, float):  # the exponent keeps 1.234 from being read as a grouped number
        return "" if math.isnan(item) else f"{item:.17e}"
    return "" if item is None else str(item)
