"""Keeping the rows that pass `--where`. Cells are read as training reads them, and a gap passes no test.

Some missing codes are only found later, by the sites together. Until then a filter is `provisional`: it keeps
every row that `is missing` asks about, and must be applied again.
"""

from __future__ import annotations

import operator
import re
from dataclasses import replace

import numpy as np

from ppdm_mpi.data import missing
from ppdm_mpi.data.cells import is_number, listing, quote, read_cell
from ppdm_mpi.data.codes import has_fractions, share_a_value, spelling, value_key
from ppdm_mpi.data.conditions import Condition
from ppdm_mpi.data.matching import find_column, match_names, no_such_column
from ppdm_mpi.data.numeric import check_numbers, first_row, read_number_words, real_words, stray_words
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.value_labels import as_declared
from ppdm_mpi.data.vocabulary import ABSENT, UNKNOWN, Vocabulary
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
#: Dates in this form sort as their text does.
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def filtered(
    table: Table, options: ColumnOptions, may_be_empty: bool = False, provisional: bool = False
) -> Table:
    """The rows that pass. Other sites may have some, if it `may_be_empty`."""
    kept = filter_rows(table, options, provisional)[0]
    if options.where and not (len(kept) or may_be_empty or options.guess_nothing):
        raise table.error(leaves_nothing(options))
    return kept


def leaves_nothing(options: ColumnOptions) -> str:
    return f"--where {' and '.join(map(quote, options.where))} leaves no rows"


def filter_rows(table: Table, options: ColumnOptions, provisional: bool = False) -> tuple[Table, Ints]:
    """The rows that pass, and their positions. A table that has lost further values can be filtered again."""
    if not options.where:
        return table, np.arange(len(table))
    cells, passes = _Cells(table, options, provisional), np.ones(len(table), bool)
    for alternatives in options.filters:
        passes &= np.any([np.all(list(map(cells.meet, each)), axis=0) for each in alternatives], axis=0)
    rows = np.flatnonzero(passes)
    before = cells.words if table.before_filter is None else table.before_filter
    return replace(table.take(rows), before_filter=before), rows


def numbers_in(table: Table, j: int) -> Floats:
    """Column j, with the numbers that words such as <5 stand for."""
    numbers = table.numbers[:, j].copy()
    read_number_words(table, j, numbers, lambda text: None)
    return numbers


class _Cells:
    """A table without its missing codes, of which conditions can be asked."""

    def __init__(self, table: Table, options: ColumnOptions, provisional: bool) -> None:
        header, declared = table.header, options.declared
        places = {name: j for j, name in enumerate(header.names)}
        given = declared.label if options.label is None else options.label
        label = header.names[-1] if given is None else find_column(header, given)
        table = as_declared(table, header, places, label, options)
        table = missing.without(table, missing.everywhere(options.missing))
        self.table = missing.apply_column_codes(table, options, header, places)[0]
        listed = {find_column(header, name): kind for name, kind in declared.columns.items()}
        self.listed = listed | {label: declared.classes} if declared.classes else listed
        #: Under --epsilon no row may stop the run, or change how another is read.
        self.blind = options.guess_nothing
        self.provisional = provisional and not self.blind
        #: Whether a cell that does not fit is an error.
        self.strict = table.before_filter is None and not self.blind
        #: For each column that is searched for a word, the rows of each of its values.
        self.words: dict[str, dict[str, int]] = {}

    def meet(self, condition: Condition) -> Flags:
        table, (column, test, values) = self.table, condition
        header = table.header
        # Each site may have its columns in another order, so a position does not stand for a name.
        name = find_column(header, column)
        if name is None or (header.named and not match_names(header.names, [column])):
            raise table.error(no_such_column("--where", column, header))
        j, listed = header.names.index(name), self.listed.get(name)
        vocabulary = listed if isinstance(listed, Vocabulary) else None
        if test in ORDERS:
            return self._compare(j, test, values[0])
        present, among = self._look_up(j, condition, vocabulary)
        absent = ~present | self.provisional
        return {"in": among, "not in": present & ~among, "is": absent, "is not": present}[test]

    def _compare(self, j: int, test: str, value: str) -> Flags:
        table, name = self.table, quote(self.table.header.names[j])
        if _DATE.fullmatch(value):
            cells, words = table.categories(j), real_words(table, j)
            if self.strict and (table.summary.present[j] or not all(map(_DATE.match, words))):
                odd = [word for word in words if not _DATE.match(word)]
                cause = f"--where: column {name} must hold dates that begin with the year, like {value}"
                raise table.error(cause, first_row(table, j, odd)[0] if odd else None)
            return cells.where(lambda word: _DATE.match(word) and ORDERS[test](word[: len(value)], value))
        if isinstance(bound := read_cell(value), str) or np.isnan(bound):
            raise table.error(f"--where: {test} takes a number or a date like 2024-12-31, not {quote(value)}")
        if self.strict:
            check_numbers(table, j)
        return np.asarray(ORDERS[test](numbers_in(table, j), self._as_stored(j, bound)))

    def _look_up(self, j: int, condition: Condition, listed: Vocabulary | None) -> tuple[Flags, Flags]:
        """The rows that have a value, and those that have one of the condition's."""
        table, name = self.table, quote(self.table.header.names[j])
        values = list(map(spelling, condition.values))
        if listed is not None:
            if unknown := [value for value in values if listed.code(value) == UNKNOWN]:
                cause = f"the schema file gives column {name} the values {listing(listed.levels)}"
                raise table.error(f"--where: {cause}, and not {listing(unknown)}")
            codes = listed.encode(table.categories(j, listed))
            return codes != ABSENT, np.isin(codes, list(map(listed.code, values)))
        keys, cells = list(map(value_key, values)), table.categories(j, () if self.blind else None)
        has_text = self.blind or bool(stray_words(table, j))
        if not all(map(is_number, keys)):
            self.words[condition.column] = {value_key(word): n for word, n in cells.counts().items()}
        elif self.strict and values and has_text and not table.summary.present[j]:
            raise table.error(
                f"--where: column {name} holds {listing(cells.levels)}, and no numbers such as {values[0]}"
            )
        # Among codes, 250.1 is not 250.10.
        exact = not self.blind and (share_a_value(cells.levels) or (has_text and has_fractions(cells.levels)))
        among = Vocabulary(tuple(dict.fromkeys(values)), strict=exact).encode(cells) >= 0
        if j in table.narrow:
            among |= np.isin(
                numbers_in(table, j), [self._as_stored(j, float(k)) for k in keys if is_number(k)]
            )
        return cells.codes >= 0 if has_text else among | ~np.isnan(numbers_in(table, j)), among

    @np.errstate(over="ignore")
    def _as_stored(self, j: int, number: float) -> float:
        """18.1 is another number in a file of single precision."""
        return float(self.table.narrow.get(j, np.float64)(number))
