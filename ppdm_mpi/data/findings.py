"""What a site finds in one of its columns. The sites add these up to agree on the column's kind."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data import screening
from ppdm_mpi.data.dates import DateReader, holds_dates
from ppdm_mpi.data.identifiers import numbers_rows
from ppdm_mpi.data.numeric import check_formulas, number_words
from ppdm_mpi.data.schema import ignore
from ppdm_mpi.data.suspects import FEWEST_ROWS
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.times import DAY_FIRST, MONTH_FIRST
from ppdm_mpi.data.vocabulary import Vocabulary


class Finding(IntEnum):
    NUMBERS = 0
    WORDS = 1
    #: No values, or only words such as "none", which are categories if other sites have words.
    EMPTY = 2
    #: Only words such as <5 or True, which are numbers if other sites have numbers.
    LIMITS = 3
    #: Numbers that look like a row number or an identifier.
    COUNTER = 4
    #: Numbers with leading zeros.
    PADDED = 5
    #: Numbers that only their leading zeros tell apart.
    CODES = 6
    #: Dates, identifiers or free text, which a run without a label sets aside.
    UNFIT = 7
    #: The site has reported a problem.
    FAULTY = 8
    #: Numbers that plainly are a row number or an identifier, and enough numbers that are not.
    ROW_NUMBERS = 9
    MEASURED = 10
    #: Dates or times; and how those such as 3/4/2024 are written.
    DATES = 11
    DAY_FIRST = 12
    MONTH_FIRST = 13


ORDERS = {Finding.DAY_FIRST: DAY_FIRST, Finding.MONTH_FIRST: MONTH_FIRST}


class Examined(NamedTuple):
    findings: Sequence[Finding]
    #: The cells that hold a value.
    present: int = 0
    #: The cells, if they are categories.
    cells: TextCells | None = None
    #: Warnings for this site alone.
    remarks: Sequence[str] = ()


def examine(
    table: Table,
    j: int,
    kind: str | None,
    listed: Vocabulary | None,
    labelled: bool,
    dates: DateReader | None = None,
) -> Examined:
    """Check column j. `kind` is "label", "number", "category" or None, and `listed` its declared values.

    With a reader of `dates`, a column may hold those.
    """
    check_formulas(table, j, ignore)
    if dates and kind is None and listed is None and holds_dates(table, j):
        present = int(np.count_nonzero(~np.isnan(dates.read(table, j))))
        return Examined([Finding.DATES, *(key for key in ORDERS if ORDERS[key] == dates.orders[j])], present)
    try:
        if listed is not None:
            cells: TextCells | None = screening.screen_declared(table, j, listed)
        elif kind == "label":
            cells = screening.screen_label(table, j)
        else:
            cells = screening.screen_feature(table, j, kind, labelled)
    except screening.NotAFeature:
        if labelled:
            raise
        return Examined([Finding.UNFIT])
    if cells is not None:
        remarks = [] if listed else screening.category_remarks(table, j, cells, kind == "label")
        return Examined([Finding.WORDS], int((cells.codes >= 0).sum()), cells, remarks)

    numbers, counts = int(table.summary.present[j]), table.word_counts(j)
    present = numbers + sum(counts[word] for word in number_words(table, j))
    if not present:
        return Examined([Finding.EMPTY])
    if kind == "number":
        return Examined([Finding.NUMBERS], present)
    if not numbers:
        return Examined([Finding.LIMITS], present)
    if labelled and numbers_rows(table, j):
        return Examined([Finding.NUMBERS, Finding.ROW_NUMBERS], present)
    if screening.counts_rows(table, j):
        return (
            Examined([Finding.NUMBERS, Finding.COUNTER], present) if labelled else Examined([Finding.UNFIT])
        )
    if screening.holds_numeric_codes(table, j):
        return Examined([Finding.CODES], present)
    further = {Finding.PADDED: screening.padded_numbers(table, j), Finding.MEASURED: numbers >= FEWEST_ROWS}
    return Examined([Finding.NUMBERS, *filter(further.get, further)], present)
