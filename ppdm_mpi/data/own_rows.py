"""A site's table under the agreed plan: where its columns are, and which of its rows can be trained on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data import labels, missing
from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.filters import filter_rows
from ppdm_mpi.data.groups import Hashes, group_hashes
from ppdm_mpi.data.matching import ColumnPlan, by_position, locate, match_names
from ppdm_mpi.data.numeric import Warn
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.value_labels import as_declared, with_codes
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints


@dataclass
class Readings:
    """What the sites have settled, by column. It is the same at all of them."""

    #: The codes for a missing value.
    missing: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The columns that are read by their codes, though some sites have value labels for them.
    by_code: list[str] = field(default_factory=list)
    #: The value label of each code, where all sites have the same.
    aliases: dict[str, dict[str, str]] = field(default_factory=dict)
    #: A line for each reading.
    lines: list[str] = field(default_factory=list)


class OwnRows(NamedTuple):
    #: Without the missing codes, and without the rows that have no label.
    table: Table
    #: Those rows' positions in the table as it was read.
    rows: Ints
    #: Where the table has each of the plan's columns.
    places: Mapping[str, int]
    #: The missing codes for single columns, by their names in the plan.
    column_missing: Mapping[str, tuple[str, ...]]
    #: The label, if it is a number.
    numbers: Floats | None = None
    groups: Hashes | None = None
    #: Each row's time, weight and exposure, by their flags.
    amounts: Mapping[str, Floats] = {}
    #: The rows that --complete-cases has left out.
    incomplete: int = 0


def no_rows(plan: ColumnPlan) -> OwnRows:
    """What a site has whose file cannot be used."""
    return OwnRows(Table(plan.layout, np.empty((0, len(plan.layout.names)))), np.arange(0), {}, {})


def own_rows(
    table: Table,
    plan: ColumnPlan,
    label: str | None,
    options: ColumnOptions,
    warn: Warn,
    readings: Readings | None,
) -> OwnRows:
    """Raises InputError if the table does not fit the plan, or has no usable row.

    Until there are `readings`, the filters are provisional.
    """
    provisional, readings = readings is None, readings or Readings()
    table = missing.without(table, missing.everywhere(options.missing))
    if plan.layout.sparse:
        table = table.spanning(plan.layout.names)
    try:
        places = locate(table.header, plan.layout, plan.label, plan.needed, partial=False)
    except InputError as error:
        raise table.error(error.cause) from None
    if by_position(table.header, plan.layout) and plan.layout.named:
        warn(f"{table.file or 'the table'} has no header, so its columns are matched by position")
    table = as_declared(table, plan.layout, places, label, options)
    table, codes = missing.apply_column_codes(table, options, plan.layout, places)
    table = with_codes(table, [places[name] for name in readings.by_code if name in places])
    table = missing.without_in_columns(
        table, {places[n]: c for n, c in readings.missing.items() if n in places}
    )
    codes |= {name: (*codes.get(name, ()), *more) for name, more in readings.missing.items()}
    # A value that the sites have agreed to read as missing passes no filter.
    table, passed = filter_rows(table, options, provisional)
    rows, numbers, groups, incomplete = np.arange(len(table)), None, None, 0
    if label is not None and label in places and options.numeric_label:
        table, rows = labels.with_number(table, places[label], warn)
    elif label is not None and label in places:
        table, rows = labels.with_class(table, places[label], options.declared.classes, warn)
    if not len(table) and not options.where:
        raise table.error(f"no row has a value for the label {quote(label)}" if label else "no rows")
    if options.complete_cases and (gaps := _incomplete(table, plan, places, options)).any():
        table, rows, incomplete = table.take(np.flatnonzero(~gaps)), rows[~gaps], int(gaps.sum())
    needed = {flag: places[name] for flag, name in plan.amounts.items() if name in places}
    table, kept, amounts = labels.with_amounts(table, needed, warn)
    if label is not None and label in places and options.numeric_label:
        numbers = labels.label_numbers(table, places[label], lambda text: warn(str(table.error(text))))
    if plan.group is not None and plan.group in places:
        groups = group_hashes(table, places[plan.group], warn)
    return OwnRows(table, passed[rows[kept]], places, codes, numbers, groups, amounts, incomplete)


def _incomplete(table: Table, plan: ColumnPlan, places: Mapping[str, int], options: ColumnOptions) -> Flags:
    declared = options.declared.columns
    listed = {plan.features[j]: declared[name] for name, j in match_names(plan.features, declared).items()}
    gaps = np.zeros(len(table), bool)
    for name in places.keys() & plan.features:
        levels = known if isinstance(known := listed.get(name), Vocabulary) else None
        gaps |= labels.has_gaps(table, places[name], plan.kinds.get(name) == "category", levels)
    return gaps
