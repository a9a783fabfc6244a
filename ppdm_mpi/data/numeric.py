"""Columns that must hold numbers: which words they may hold, and what those stand for."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from ppdm_mpi.data.cells import (
    AMBIGUOUS_NUMBER,
    FORMULA_ERRORS,
    PLACEHOLDERS,
    TRUTHS,
    UNSAVED_FORMULA,
    counted,
    listing,
    quote,
    read_limit,
)
from ppdm_mpi.data.limits import MAX_MAGNITUDE
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats

Warn = Callable[[str], None]

#: The most words that one message names.
_MOST_NAMED = 8


def real_words(table: Table, j: int) -> dict[str, int]:
    """How often each word stands in column j, leaving out placeholders for a missing number."""
    return {word: n for word, n in table.word_counts(j).items() if word.casefold() not in PLACEHOLDERS}


def _stands_for(word: str, decimal: str | None) -> float | None:
    truth = TRUTHS.get(word.casefold())
    return read_limit(word, decimal) if truth is None else float(truth)


def number_words(table: Table, j: int) -> dict[str, float]:
    """The words of column j that stand for a number, such as <5 and True, and their numbers."""
    found = {word: _stands_for(word, table.decimal) for word in table.word_counts(j)}
    return {word: number for word, number in found.items() if number is not None}


def truth_words(table: Table, j: int) -> list[str]:
    return [word for word in table.word_counts(j) if word.casefold() in TRUTHS]


def stray_words(table: Table, j: int) -> dict[str, int]:
    """How often each word that cannot stand among numbers stands in column j."""
    return {w: n for w, n in real_words(table, j).items() if _stands_for(w, table.decimal) is None}


def first_row(table: Table, j: int, words: Collection[str]) -> tuple[int, str]:
    """The first row in which column j holds one of `words`, and that word."""
    cells = table.words[j]
    row = int(np.argmax(cells.where(words.__contains__)))
    return row, cells.levels[cells.codes[row]]


def not_a_number(table: Table, j: int, words: Collection[str], context: str, remedy: str = "") -> InputError:
    """The error for `words` in a column that should hold numbers. It names the line of the first."""
    row, word = first_row(table, j, words)
    name = quote(table.header.names[j])
    if AMBIGUOUS_NUMBER.fullmatch(word.lstrip("<>=≤≥ ")):
        return table.error(
            f"column {name} holds {quote(word)}, whose comma may mark decimals or thousands; say which with "
            "--decimal comma or --decimal point",
            row,
        )
    if row == 0 and table.lines is not None and sum(map(table.word_counts(j).__getitem__, words)) == 1:
        remedy += ". If this row is the header, pass over the titles above it with --skip-lines"
    named = list(dict.fromkeys([word, *words]))
    others = [other for other in _words_among_numbers(table) if other not in words]
    if len(named) > _MOST_NAMED:
        named, others = [word], []
    elif len(named) + len(others) > _MOST_NAMED:
        others = []
    elsewhere = f", and other columns hold {listing(others)}" if others else ""
    flags = " ".join(f"--missing {quote(each)}" for each in (*named, *others))
    cause = f"column {name} holds {listing(named)}, {context}{elsewhere}"
    if not table.summary.present[j] and len(words) > 1:  # to call them missing would empty the column
        return table.error(f"{cause}; write them as numbers{remedy}", row)
    return table.error(f"{cause}; correct it, or use {flags}{remedy}", row)


def _words_among_numbers(table: Table) -> list[str]:
    """The stray words of all columns that mostly hold numbers, so that one message can name them all."""
    mostly_numbers = np.flatnonzero(table.summary.present > len(table) / 2).tolist()
    return list(dict.fromkeys(word for j in mostly_numbers[:1000] for word in stray_words(table, j)))


def check_numbers(table: Table, j: int) -> None:
    """Refuse words, infinities and absurd magnitudes in a column that must hold numbers."""
    if words := stray_words(table, j):
        raise not_a_number(
            table, j, words, "which is not a number" if len(words) == 1 else "where numbers must stand"
        )
    if table.summary.huge[j]:
        row = int(np.argmax(np.abs(table.numbers[:, j]) > MAX_MAGNITUDE))
        raise table.error(
            f"column {quote(table.header.names[j])} holds {table.numbers[row, j]}, but numbers must be "
            f"finite and within ±{MAX_MAGNITUDE:g}; correct it, or use --missing={table.numbers[row, j]}",
            row,
        )


def read_number_words(table: Table, j: int, numbers: Floats, warn: Warn) -> None:
    """Write into `numbers` (n,) what the words of column j stand for: 5 for <5, and 1 for True."""
    if not (found := number_words(table, j)):
        return
    codes, levels = table.words[j]
    values = np.array([*(found.get(level, np.nan) for level in levels), np.nan])[codes]
    np.copyto(numbers, values, where=~np.isnan(values))
    name = quote(table.header.names[j])
    if not (limits := sorted(found.keys() - truth_words(table, j))):
        warn(f"in column {name}, True is read as 1 and False as 0")
        return
    warn(
        f"column {name} holds {listing(limits, 4)}, which {'is' if len(limits) == 1 else 'are'} read "
        f"as the number at the limit; use --missing for another reading, or --categorical {name} in training"
    )


def check_formulas(table: Table, j: int, warn: Warn) -> None:
    """Refuse a spreadsheet's formulas that have no saved value, and warn of those that failed."""
    if j not in table.spellings:
        return
    cells, name = table.spellings[j], quote(table.header.names[j])
    if UNSAVED_FORMULA in cells.levels and (unsaved := cells.where(UNSAVED_FORMULA.__eq__)).any():
        raise table.error(
            f"column {name} holds {counted(int(unsaved.sum()), 'formula')} with no saved value; open the "
            "workbook in a spreadsheet program and save it again, which calculates them",
            int(unsaved.argmax()),
        )
    if not FORMULA_ERRORS.isdisjoint(cells.levels) and (failed := sorted(FORMULA_ERRORS & {*cells.counts()})):
        warn(f"column {name} holds {listing(failed)} from a failed formula, which counts as missing")
