"""The user's own codes for a missing value, in every column or in one."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import clean, read_cell
from ppdm_mpi.data.codes import padding
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.matching import find_column, match_names, no_such_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table

#: A sign of equality that ends a comparison, as in <=5, names no column.
_SEPARATOR = re.compile(r"(?<=[^<>!=])=")


def _readings(code: str) -> list[tuple[str, str]]:
    """The ways to read a code as COL=VALUE. There can be several, since a column's name may hold `=`."""
    return [(code[: found.start()], code[found.end() :]) for found in _SEPARATOR.finditer(code)]


def everywhere(codes: Iterable[str]) -> tuple[str, ...]:
    """The codes that name no column."""
    return tuple(code for code in dict.fromkeys(codes) if not _SEPARATOR.search(code))


def apply_column_codes(
    table: Table, options: ColumnOptions, layout: Header, places: Mapping[str, int]
) -> tuple[Table, dict[str, tuple[str, ...]]]:
    """The table without the missing codes for single columns, and those codes by their names in `layout`.

    The table has the layout's columns at `places`.
    """
    if not options.declared.missing and not any(map(_readings, options.missing)):
        return table, {}
    names = {table.header.names[j]: name for name, j in places.items()}
    # As for other flags, a position counts in the agreed order, after any row names.
    content = set(table.header.content)
    positions = Header((*(name for name in table.header.names if name not in content), *layout.names))
    found: dict[str, tuple[str, ...]] = {}

    def add(column: str, codes: Sequence[str]) -> bool:
        own = match_names(table.header.names, [clean(column)]) if table.header.named else {}
        name = names.get(table.header.names[own[clean(column)]]) if own else find_column(positions, column)
        if name is not None:
            found[name] = tuple(dict.fromkeys([*found.get(name, ()), *codes]))
        return name is not None or bool(own)

    for column, codes in options.declared.missing.items():
        if not add(column, codes):
            raise table.error(no_such_column("the schema file", column, table.header))
    for code in options.missing:
        readings = _readings(code)
        if readings and not any(add(column, [value]) for column, value in readings):
            # A value that only happens to hold a sign of equality is a code for every column.
            if options.guess_nothing or not any(clean(code) in text.levels for text in table.words.values()):
                raise table.error(no_such_column("--missing", readings[0][0], table.header))
            found |= {name: tuple(dict.fromkeys([*found.get(name, ()), code])) for name in places}
    return without_in_columns(table, {places[name]: found[name] for name in found if name in places}), found


def without(table: Table, codes: Collection[str]) -> Table:
    """The table, with the given values read as missing in every column."""
    if not codes:
        return table
    special = {*table.words, *table.spellings, *table.narrow}
    gone = np.isin(table.numbers, code_numbers(codes, np.float64))
    gone[:, list(special)] = False
    if gone.any():
        table = replace(table, numbers=np.where(gone, np.nan, table.numbers))
    return without_in_columns(table, dict.fromkeys(special, codes))


def without_in_columns(table: Table, codes: Mapping[int, Collection[str]]) -> Table:
    """The table, with the given values read as missing in the columns at the given positions."""
    if not codes:
        return table
    numbers, words, spellings = table.numbers, dict(table.words), dict(table.spellings)
    for j, given in codes.items():
        gone = _holding(table, j, sorted(given))
        if not gone.any():
            continue
        if numbers is table.numbers:
            numbers = numbers.copy()
        numbers[gone, j] = np.nan
        for text in (words, spellings):
            if j in text and (rest := text.pop(j).only(~gone)).levels:
                text[j] = rest
    return replace(table, numbers=numbers, words=words, spellings=spellings)


def _holding(table: Table, j: int, codes: Sequence[str]) -> NDArray[np.bool_]:
    """The rows in which column j holds one of the codes."""
    typed = set(map(clean, codes))
    typed |= {
        text
        for code, text in table.value_labels.get(j, {}).items()
        if code in code_numbers(codes, np.float64)
    }
    # Where the column keeps its spellings, the code 042 is not also 0042.
    by_value = [code for code in typed if not (j in table.spellings and padding(code))]
    rows = np.isin(table.numbers[:, j], code_numbers(by_value, table.narrow.get(j, np.float64)))
    for text in (table.words, table.spellings):
        if j in text:
            rows |= text[j].where(typed.__contains__)
    return rows


@np.errstate(over="ignore")
def code_numbers(codes: Iterable[str], stored_as: type[np.floating[Any]]) -> list[float]:
    """The codes that are numbers, also as a file would hold them after rounding."""
    values = [cell for cell in map(read_cell, codes) if isinstance(cell, float)]
    # A fraction may have passed through single precision on its way into any file.
    rounded = [float(np.float32(value)) for value in values if value % 1]
    return [*values, *rounded, *(float(stored_as(value)) for value in values)]
