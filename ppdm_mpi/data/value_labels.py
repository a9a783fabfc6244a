"""The value labels of SPSS and Stata. What a code is called counts, since each site numbers its own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ppdm_mpi.data.cells import clean, is_number, listing, quote, read_cell
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.matching import find_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.vocabulary import Vocabulary

_NO_ANSWER = (
    r"refus\w*( to (answer|say))?|declined?( to \w+)?|prefers? not to \w+|(do ?n.?t|do(es)? not|did not) "
    r"(know|answer|remember)|(can.?t|cannot) (say|remember)|not sure|unsure|unknown|missing( (data|values?))?"
    r"|no (answer|response|reply|data|information)|non.?response|inapplicable|does not apply"
    r"|not (known|applicable|available|answered|ascertained|asked|stated|recorded|reported|measured|done)"
    r"|(valid |legitimate )?skip(ped)?|dk|rf|iap|n/?a|keine angabe|wei(ß|ss) nicht|verweigert|fehlend"
    r"|ne sait pas|no sabe|no contesta"
)
#: Also with its code in front, and as in "Don't know / refused".
_MISSING = re.compile(rf"[\W\d]*({_NO_ANSWER})((\W+|\W+or\W+)({_NO_ANSWER}))*\W*", re.IGNORECASE)
#: A column holds categories if this share of its values has a label. Otherwise a few numbers have remarks.
_MOSTLY = 0.9


def with_labels(table: Table, labels: Mapping[int, Mapping[float, str]], options: ColumnOptions) -> Table:
    """The table with a gap for each code that is called a non-answer, and with categories by their names.

    `labels` gives, by position, what each code is called. The table's numbers are changed in place.
    """
    words, named, notes = dict(table.words), {}, []
    accepted = {find_column(table.header, name) for name in options.accept}
    for j, given in labels.items():
        if table.header.names[j] in accepted:
            continue
        column, called = table.numbers[:, j], {code: clean(text) for code, text in given.items()}
        gaps = {code: text for code, text in called.items() if _MISSING.fullmatch(text)}
        if found := [text for code, text in gaps.items() if (column == code).any()]:
            column[np.isin(column, list(gaps))] = np.nan
            notes.append(f"in column {quote(table.header.names[j])}, {listing(found)} counts as missing")
        names = {code: text for code, text in sorted(called.items()) if code not in gaps}
        if len(names) < 2 or not all(isinstance(read_cell(text), str) for text in names.values()):
            continue
        known, present = np.isin(column, list(names)), ~np.isnan(column)
        between = ~known & (column > min(names)) & (column < max(names))  # a scale with only its ends named
        mostly = known.sum() >= _MOSTLY * present.sum() and not between.any()
        if mostly or options.guess_nothing:  # then the schema file says which columns are numbers
            levels, places = np.unique(list(names.values()), return_inverse=True)
            codes = np.full(len(column), -1, np.int32)
            codes[known] = places[np.searchsorted(list(names), column[known])]
            words[j], named[j] = TextCells(codes, levels.tolist()), names
            column[known] = np.nan
    return replace(table, words=words, value_labels=named, notes=(*table.notes, *notes))


def as_declared(
    table: Table, layout: Header, places: Mapping[str, int], label: str | None, options: ColumnOptions
) -> Table:
    """The table with codes where the schema file or the task asks for numbers. See `as_expected`."""
    declared = options.declared
    expected: dict[str | None, Vocabulary | None] = {
        find_column(layout, name): kind if isinstance(kind, Vocabulary) else None
        for name, kind in declared.columns.items()
        if kind not in (None, "category")
    }
    if options.numeric_label or declared.classes:
        expected[label] = declared.classes
    return as_expected(table, {j: expected[name] for name, j in places.items() if name in expected})


def as_expected(table: Table, expected: Mapping[int, Vocabulary | None]) -> Table:
    """The table with codes where a number is expected (None), or categories that are all numbers."""
    numbered = (j for j, values in expected.items() if not values or all(map(is_number, values.levels)))
    return with_codes(table, numbered) if table.value_labels else table


def with_codes(table: Table, columns: Iterable[int]) -> Table:
    """The table with the file's own numbers again in those of the columns that were read by their labels."""
    if not (chosen := [j for j in columns if j in table.value_labels and j in table.words]):
        return table
    numbers, words = table.numbers.copy(), dict(table.words)
    for j in chosen:
        code_of = {text: code for code, text in reversed(list(table.value_labels[j].items()))}
        codes, levels = words.pop(j)
        numbers[codes >= 0, j] = np.array([code_of[level] for level in levels])[codes[codes >= 0]]
    rest = {j: names for j, names in table.value_labels.items() if j not in chosen}
    return replace(table, numbers=numbers, words=words, value_labels=rest)
