"""A site's own checks of its columns, made before any of their values is sent."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from ppdm_mpi.data.cells import AMBIGUOUS_NUMBER, PLACEHOLDERS, listing, quote
from ppdm_mpi.data.codes import has_fractions, padding, value_key
from ppdm_mpi.data.dates import DATE_OR_TIME
from ppdm_mpi.data.identifiers import ID_NAME
from ppdm_mpi.data.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_INDICATORS, MAX_MAGNITUDE, MAX_NAME_LENGTH
from ppdm_mpi.data.numeric import check_numbers, first_row, not_a_number, real_words, stray_words
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.vocabulary import UNKNOWN, Vocabulary
from ppdm_mpi.errors import InputError

_AMOUNT = re.compile(r"[-+(]?[$€£¥] ?-?[\d.,]+\)?|[-+]?[\d.,]+ ?[%$€£¥]|[-+]?\d*[.,]\d+ ?[^\W\d]{1,4}")
_WITH_UNIT = re.compile(r"[-+]?\d+(?:[.,]\d+)* ?((?:[^\W\d_]|[°%‰])[\w/^°%.·]{0,11})")
_TWO_CAPITALS = re.compile("[A-Z]{2}")


class NotAFeature(InputError):
    """A column of dates, identifiers or free text."""


def screen_feature(table: Table, j: int, kind: str | None, labelled: bool) -> TextCells | None:
    """Check feature j, and return its cells if they are categories.

    `kind` is what the user said that it holds, if anything: "number" or "category".
    """
    name = quote(table.header.names[j])
    if kind == "category" or (kind is None and j in table.value_labels):
        return _checked(table, j, table.categories(j), MAX_CATEGORIES, "categories")
    words, numbers = stray_words(table, j), int(table.summary.present[j])
    if kind == "number" or not words:
        check_numbers(table, j)
        return None
    column, cells = table.categories(j), sum(real_words(table, j).values())
    fractions = numbers > 0 and bool((np.nan_to_num(table.numbers[:, j], posinf=0, neginf=0) % 1).any())
    # Beside many different numbers, the likes of <5 are measurements too. Beside few, they name ranges.
    measured = len(column.levels) - len(table.word_counts(j)) >= 5
    outnumbered = numbers + cells > 2 * sum(words.values()) if measured else numbers > cells
    if outnumbered or fractions or all(AMBIGUOUS_NUMBER.fullmatch(word.lstrip("<>=≤≥ ")) for word in words):
        raise not_a_number(table, j, words, "among numbers", f", --categorical {name} or --drop {name}")
    if not labelled and all(map(DATE_OR_TIME.fullmatch, words)):
        raise table.error(f"column {name} holds dates or times", kind=NotAFeature)
    if _have_units(words):
        row, word = first_row(table, j, words)
        raise table.error(
            f"column {name} holds numbers with units, such as {quote(word)}; turn them into plain numbers, "
            f"or use --drop {name} or --categorical {name}",
            row,
        )
    # With a label, a category may have so many levels that few of them recur at one site.
    distinct, rows = len(column.levels), cells + numbers
    if (distinct > max(50, 0.99 * rows) if labelled else _mostly_distinct(distinct, rows)) or _is_prose(
        words
    ):
        raise table.error(identifiers(name, f"{len(column.levels):,}", cells + numbers), kind=NotAFeature)
    return _checked(table, j, column, MAX_CATEGORIES, "categories")


def screen_declared(table: Table, j: int, vocabulary: Vocabulary) -> TextCells:
    """The cells of column j, all of which the schema file must list."""
    column = table.categories(j, vocabulary)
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


def _have_units(words: Mapping[str, int]) -> bool:
    """Whether the words are amounts such as 39.1 mm. A few that recur, such as 10mg, may be categories."""
    if all(map(_AMOUNT.fullmatch, words)):
        return True
    if len(words) <= max(8, sum(words.values()) / 4) and len(words) <= 100:
        return False
    units = {found[1] if (found := _WITH_UNIT.fullmatch(word)) else None for word in words}
    return None not in units and len(units) <= 3


def padded_numbers(table: Table, j: int) -> list[str]:
    """The whole numbers of column j that are written with leading zeros, as codes are."""
    spelled = table.spellings[j].counts() if j in table.spellings else {}
    return [word for word in spelled if padding(word) == word]


def holds_numeric_codes(table: Table, j: int) -> bool:
    """Whether numeric column j shows that it holds codes, by recurring pairs such as 042 and 0042."""
    if not (padded := padded_numbers(table, j)):
        return False
    levels = table.categories(j).levels
    spellings = Counter(value_key(level) for level in levels if level.isdigit())
    few = len(levels) <= min(max(20, len(table) / 4), MAX_INDICATORS)
    return few and any(spellings[value_key(word)] > 1 for word in padded)


def category_remarks(table: Table, j: int, column: TextCells, is_label: bool) -> list[str]:
    """Warnings about cells of column j, read as `column`, that may be meant otherwise."""
    name, remarks = quote(table.header.names[j]), []
    dashes = [level for level in column.levels if level in PLACEHOLDERS and not level[0].isalpha()]
    if is_label and dashes and not any("+" in level for level in column.levels):
        remarks.append(
            f"{quote(dashes[0])} in the label {name} is taken as a class; if it marks a missing one, "
            f"use --missing={quote(dashes[0])}"
        )
    hidden = j in table.spellings and "NA" in table.spellings[j].counts() and "NA" not in column.levels
    if hidden and not is_label and column.levels and all(map(_TWO_CAPITALS.fullmatch, column.levels)):
        remarks.append(
            f"'NA' in column {name} counts as missing; if it is a code like {quote(column.levels[0])}, list "
            "the column's values in a --schema file"
        )
    return remarks


def identifiers(name: str, distinct: str, rows: int) -> str:
    return (
        f"column {name} looks like free text or an identifier ({distinct} different values in {rows:,} "
        f"rows), so none of its values was sent; use --drop {name}, or --group {name} if it ties rows "
        f"together, or --categorical {name} if they are categories"
    )


def not_classes(name: str, distinct: str, rows: int) -> str:
    return (
        f"the label {name} looks continuous or like an identifier ({distinct} different values in {rows:,} "
        "rows), but must hold classes; use --task regress to predict a number, choose another column with "
        "--label, or list the classes in a --schema file"
    )


def counts_rows(table: Table, j: int) -> bool:
    """Whether numeric column j looks like a row number or a numeric identifier."""
    column = table.numbers[:, j]
    if len(column) < 10 or table.summary.present[j] < len(column) or not float(column[0]).is_integer():
        return False
    if ID_NAME.fullmatch(table.header.names[j]):
        return not (column % 1).any() and len(np.unique(column)) > 0.9 * len(column)
    return all((np.diff(part) > 0).all() and not (part % 1).any() for part in (column[:10], column))


def are_scattered(distinct: int, rows: int) -> bool:
    """Whether all rows together hold too many different values for those to be categories or classes."""
    return (distinct > 20 and distinct > rows / 2) or (distinct > 100 and distinct > rows / 4)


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
