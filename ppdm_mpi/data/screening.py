"""A site's own checks of its columns, made before any of their values is sent."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, PLACEHOLDERS, is_number, listing, quote
from ppdm_mpi.data.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_MAGNITUDE, MAX_NAME_LENGTH
from ppdm_mpi.data.table import Table, TextCells
from ppdm_mpi.data.vocabulary import UNKNOWN, Vocabulary
from ppdm_mpi.errors import InputError

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([ T].*)?|\d\d?:\d\d(:\d\d.*)?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-+(]?[$€£¥] ?-?[\d.,]+\)?|[-+]?[\d.,]+ ?[%$€£¥]|[-+]?\d*[.,]\d+ ?[^\W\d]{1,4}")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|index|mrn))|.*[a-z](Id|ID)")


class NotAFeature(InputError):
    """A column of dates, identifiers or free text."""


def real_words(table: Table, j: int) -> dict[str, int]:
    """How often each word stands in column j, leaving out placeholders for a missing number."""
    return {word: n for word, n in table.word_counts(j).items() if word.casefold() not in PLACEHOLDERS}


def first_row(table: Table, j: int, words: Collection[str]) -> tuple[int, str]:
    """The first row in which column j holds one of `words`, and that word."""
    codes, levels = table.words[j]
    row = int(np.argmax(np.array([*(level in words for level in levels), False])[codes]))
    return row, levels[codes[row]]


def not_a_number(table: Table, j: int, words: Collection[str], context: str, remedy: str = "") -> InputError:
    """The error for the first of `words` in a column that should hold numbers."""
    row, word = first_row(table, j, words)
    start = f"column {quote(table.header.names[j])} holds {quote(word)}"
    if AMBIGUOUS_NUMBER.fullmatch(word):
        return table.error(
            f"{start}, whose comma may mark decimals or thousands; say which with --decimal comma or "
            "--decimal point",
            row,
        )
    if row == 0 and table.lines is not None and sum(map(table.word_counts(j).__getitem__, words)) == 1:
        remedy += ". If this row is the header, pass over the titles above it with --skip-lines"
    return table.error(f"{start}, {context}; correct it, or use --missing {quote(word)}{remedy}", row)


def check_numbers(table: Table, j: int) -> None:
    """Refuse words, infinities and absurd magnitudes in a column that must hold numbers."""
    if words := real_words(table, j):
        raise not_a_number(table, j, words, "which is not a number")
    if table.summary.huge[j]:
        row = int(np.argmax(np.abs(table.numbers[:, j]) > MAX_MAGNITUDE))
        raise table.error(
            f"column {quote(table.header.names[j])} holds {table.numbers[row, j]}, but numbers must be "
            f"finite and within ±{MAX_MAGNITUDE:g}; correct it, or use --missing={table.numbers[row, j]}",
            row,
        )


def screen_feature(table: Table, j: int, kind: str | None) -> TextCells | None:
    """Check feature j, and return its cells if they are categories.

    `kind` is what the user said that it holds, if anything: "number" or "category".
    """
    name = quote(table.header.names[j])
    if kind == "category":
        return _checked(table, j, table.categories(j), MAX_CATEGORIES, "categories")
    words, numbers = real_words(table, j), int(table.summary.present[j])
    if kind == "number" or not words:
        check_numbers(table, j)
        return None
    cells = sum(words.values())
    column = table.categories(j)
    fractions = numbers > 0 and bool((np.nan_to_num(table.numbers[:, j], posinf=0, neginf=0) % 1).any())
    if numbers > cells or fractions or all(AMBIGUOUS_NUMBER.fullmatch(word) for word in words):
        raise not_a_number(table, j, words, "among numbers", f", --categorical {name} or --drop {name}")
    for pattern, what in ((_DATE, "dates or times"), (_AMOUNT, "numbers with units")):
        if all(pattern.fullmatch(word) for word in words):
            row, word = first_row(table, j, words)
            raise table.error(
                f"column {name} holds {what}, such as {quote(word)}; turn them into plain numbers, "
                f"or use --drop {name} or --categorical {name}",
                row,
                NotAFeature if pattern is _DATE else InputError,
            )
    if _mostly_distinct(len(column.levels), cells + numbers) or _is_prose(words):
        raise table.error(identifiers(name, f"{len(column.levels):,}", cells + numbers), kind=NotAFeature)
    return _checked(table, j, column, MAX_CATEGORIES, "categories")


def screen_declared(table: Table, j: int, vocabulary: Vocabulary) -> TextCells:
    """The cells of column j, all of which the schema file must list."""
    column = table.categories(j)
    if (unknown := vocabulary.encode(column) == UNKNOWN).any():
        row = int(unknown.argmax())
        raise table.error(
            f"column {quote(table.header.names[j])} holds {quote(column.levels[column.codes[row]])}, but the "
            f"schema file allows only {listing(vocabulary.levels)}; correct it, or add it there",
            row,
        )
    return column


def screen_label(table: Table, j: int) -> TextCells:
    """The cells of the label, unless it is a measurement, an identifier or free text."""
    column = table.categories(j)
    name, rows = quote(table.header.names[j]), int((column.codes >= 0).sum())
    if table.summary.huge[j]:
        row = int(np.argmax(np.abs(table.numbers[:, j]) > MAX_MAGNITUDE))
        raise table.error(f"the label {name} is {table.numbers[row, j]}; correct it", row)
    distinct = len(column.levels)
    if (has_fractions(column.levels) and distinct > 20) or _mostly_distinct(distinct, rows):
        raise table.error(not_classes(name, f"{distinct:,}", rows))
    if _is_prose(table.word_counts(j)):
        raise table.error(f"the label {name} holds free text; choose a column of classes with --label")
    return _checked(table, j, column, MAX_CLASSES, "classes")


def has_fractions(levels: Iterable[str]) -> bool:
    return any(is_number(level) and not float(level).is_integer() for level in levels)


def identifiers(name: str, distinct: str, rows: int) -> str:
    return (
        f"column {name} looks like free text or an identifier ({distinct} different values in {rows:,} "
        f"rows), so none of its values was sent; use --drop {name}, or --categorical {name} if they are "
        "categories"
    )


def not_classes(name: str, distinct: str, rows: int) -> str:
    return (
        f"the label {name} looks continuous or like an identifier ({distinct} different values in {rows:,} "
        "rows), but must hold classes; choose another column with --label, or list them in a --schema file"
    )


def counts_rows(table: Table, j: int) -> bool:
    """Whether numeric column j looks like a row number or a numeric identifier."""
    column = table.numbers[:, j]
    if len(column) < 10 or table.summary.present[j] < len(column) or not float(column[0]).is_integer():
        return False
    if _ID_NAME.fullmatch(table.header.names[j]):
        return not (column % 1).any() and len(np.unique(column)) > 0.9 * len(column)
    return all((np.diff(part) > 0).all() and not (part % 1).any() for part in (column[:10], column))


def _mostly_distinct(distinct: int, rows: int) -> bool:
    """Plain from one site alone. A small site's values may all differ, so the sites also judge together."""
    return (distinct > 50 and distinct > 0.9 * rows) or (distinct > 200 and distinct > rows / 2)


def _is_prose(words: Mapping[str, int]) -> bool:
    sentences = sum(word.count(" ") >= 7 for word in words)
    return sentences > 5 and sentences > sum(words.values()) / 2


def _checked(table: Table, j: int, column: TextCells, limit: int, what: str) -> TextCells:
    name = quote(table.header.names[j])
    if len(column.levels) > limit:
        raise table.error(
            f"column {name} has {len(column.levels):,} {what}, more than the limit of {limit:,}"
        )
    if long := {level for level in column.levels if len(level) > MAX_NAME_LENGTH}:
        raise table.error(
            f"column {name} holds free text, longer than the limit of {MAX_NAME_LENGTH:,} characters; "
            f"use --drop {name}",
            first_row(table, j, long)[0],
        )
    return column
