"""Fitting a dictionary: consent, agreement on the features, and EM."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import is_number, listing, quote
from ppdm_mpi.data.matching import find_column, no_such_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.screening import counts_rows
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.time_order import oldest_first
from ppdm_mpi.data.times import TimeReader, find_time_column, with_other_half
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.releases import Plan
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.monitoring.atoms import FAMILIES
from ppdm_mpi.monitoring.counters import counting_columns
from ppdm_mpi.monitoring.protocol import (
    Dictionary,
    DictionarySettings,
    Profile,
    first_unsupported,
    learn_dictionary,
    learning,
)
from ppdm_mpi.monitoring.protocol.markers import VARYING_SITES, find_markers
from ppdm_mpi.monitoring.timing import check_times
from ppdm_mpi.monitoring.watching import blank_wild_cells, column_places, without_copies
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.study.agreement import negotiation
from ppdm_mpi.study.agreement.negotiation import agree

MOST_LOOKS = 4


class Learned(NamedTuple):
    dictionary: Dictionary
    schema: Schema
    times: tuple[str, ...]  # the columns of times
    profile: Profile


def dictionary_plan(settings: DictionarySettings, columns: ColumnOptions) -> Plan:
    # Whether a site adapts the atoms, or compares with going alone, is its own affair.
    shared = {**asdict(settings), "adapt": None, "compare": None, **columns.shared()}
    return Plan(
        "dictionary fit", [*negotiation.RELEASES, VARYING_SITES, *learning.RELEASES], shared, resumable=True
    )


async def fit(
    fed: Federation, table: Table, columns: ColumnOptions, settings: DictionarySettings, one_source: bool
) -> Learned:
    """Learn from this site's table. `one_source` says that all sites' rows come from one file."""
    await consent(fed, dictionary_plan(settings, columns), len(table))
    _hint_at_time(fed, table, columns, settings)
    table, times, names = in_time_order(table, columns, settings)
    columns = replace(
        columns, drop=(*columns.drop, *settings.time_columns, *names[len(settings.time_columns) :])
    )
    schema, X = await _agree_on_features(fed, table, columns, settings.family, one_source)
    await _blank_wild_cells(fed, table, schema, X)
    if not (takes_part := len(X) > 0):
        X = schema.encode(table, fed.site.warn, impute=False)
        _check_support(table, schema, X, settings.family)
    if FAMILIES[settings.family].continuous and not settings.ordered:
        X = without_copies(table, X, fed.site.warn)
    del table
    dictionary, profile = await learn_dictionary(
        fed, X, settings, schema.features, schema.variables, times, takes_part
    )
    named = tuple(filter(None, (find_column(schema.layout, column) for column in settings.time_columns)))
    return Learned(dictionary, _with_moments(schema, dictionary), named, profile)


def stretches(table: Table, columns: ColumnOptions, settings: DictionarySettings, sites: int) -> list[Ints]:
    """Each site's rows, when one table is split by time."""
    if len(table) < sites:
        raise FederationError(f"{len(table):,} rows cannot be split among {sites:,} sites")
    order = oldest_first(_times(table, columns, settings)[0]) if settings.time_columns else None
    return np.array_split(np.arange(len(table)) if order is None else order, sites)


def in_time_order(
    table: Table, columns: ColumnOptions, settings: DictionarySettings
) -> tuple[Table, Floats | None, list[str]]:
    """The table oldest first, its times, and the names of their columns, if any were given."""
    if not settings.time_columns:
        return table, None, []
    times, names = _times(table, columns, settings)
    order = oldest_first(times)
    return (table, times, names) if order is None else (table.take(order), times[order], names)


def _times(table: Table, columns: ColumnOptions, settings: DictionarySettings) -> tuple[Floats, list[str]]:
    places = []
    for column in settings.time_columns:
        if (name := find_column(table.header, column)) is None:
            raise table.error(no_such_column("--time", column, table.header))
        places.append(table.header.names.index(name))
    places = with_other_half(table, places)
    times = TimeReader(columns.dates).read(table, places)[0]
    check_times(table, places[0], times)
    return times, [table.header.names[j] for j in places]


def _hint_at_time(
    fed: Federation, table: Table, columns: ColumnOptions, settings: DictionarySettings
) -> None:
    dropped = {find_column(table.header, column) for column in columns.drop}
    if not settings.ordered and (name := find_time_column(table)) and name not in dropped:
        fed.site.announce(
            f"column {quote(name)} looks like a time. If rows are in time order, --time {quote(name)} "
            "gives fewer false alarms on later rows, and joins alarms into events"
        )


async def _agree_on_features(
    fed: Federation, table: Table, given: ColumnOptions, family: str, one_source: bool
) -> tuple[Schema, Floats]:
    """This site's rows in the agreed encoding, with NaN for gaps."""
    options = given
    if family == "categorical":
        # Site 0's choice is the one that counts.
        names = enumerate(table.header.names)
        codes = [name for j, name in names if _holds_codes(table, j)]
        options = replace(options, categorical=(*options.categorical, *codes))
    fed.site.enter("agreeing on columns")
    schema, X, _ = await agree(fed, table, options, labelled=False, impute=False, one_source=one_source)
    schema, X = await _without_markers(fed, table, schema, X, given, family)
    _check_support(table, schema, X, family)
    return schema, X


def _check_support(table: Table, schema: Schema, X: Floats, family: str) -> None:
    if problem := first_unsupported(FAMILIES[family], X, schema.features):
        raise table.error(problem[1], problem[0])


def _holds_codes(table: Table, j: int) -> bool:
    """Whether column j holds whole numbers, and is no row number."""
    column = table.numbers[:, j]
    return j not in table.words and not (np.floor(column) < column).any() and not counts_rows(table, j)


async def _without_markers(
    fed: Federation, table: Table, schema: Schema, X: Floats, options: ColumnOptions, family: str
) -> tuple[Schema, Floats]:
    """Set aside counters, and text that only names the site, unless the user asked for them."""
    places, counting = column_places(table, schema), counting_columns(table)
    own = np.array([name in places and counting[places[name]] for name in schema.sources])
    markers = await find_markers(fed, X, np.concatenate([column.fill for column in schema.columns]), own)
    asked = {find_column(schema.layout, name) for name in (*options.categorical, *options.declared.columns)}
    names_site, counts, idle_flag = (np.bincount(schema.variables, ~marks) == 0 for marks in markers)

    counters: list[str] = []
    site_names: list[str] = []
    site_numbers: list[str] = []
    flags: list[str] = []
    for j, column in enumerate(schema.columns):
        text = column.categories is not None and not all(map(is_number, column.categories.levels))
        if counts[j] and column.name not in asked:
            counters.append(column.name)
        elif names_site[j]:
            (site_names if text and column.name not in asked else site_numbers).append(column.name)
        elif idle_flag[j] and column.categories is None and family != "bernoulli":
            flags.append(column.name)
    kept = np.array([column.name not in (*counters, *site_names) for column in schema.columns])
    if not kept.any():
        raise FederationError(
            f"no feature is left: {listing([*counters, *site_names])} only tells the sites or the rows apart"
        )
    for names, remark in (
        (counters, _COUNTERS),
        (site_names, _NAMES),
        (site_numbers, _NUMBERS),
        (flags, _FLAGS),
    ):
        if names:
            fed.site.announce(remark.format(listing(names)))
    if kept.all():
        return schema, X
    columns = tuple(column for column, keep in zip(schema.columns, kept, strict=True) if keep)
    return replace(schema, columns=columns), X.compress(kept[schema.variables], axis=1)


_COUNTERS = "set aside as counters, clocks or unit numbers: {}. To keep one, list it in a --schema file"
_NAMES = "set aside as naming the site: {}"
_NUMBERS = (
    "constant at each site but not between them: {}. The shared atoms will give away each site's weights to "
    "whoever knows its value; use --drop to prevent that"
)
_FLAGS = (
    "used as a feature, though it holds only 0 or 1 and is constant at most sites: {}. Any change in it will "
    "raise an alarm; if it is a label that marks faults, use --drop"
)


async def _blank_wild_cells(fed: Federation, table: Table, schema: Schema, X: Floats) -> None:
    """The wildest cell can hide milder ones, so the sites look again until no count of values falls."""
    counts = np.empty(0, np.int64)
    for _ in range(MOST_LOOKS):
        moments = await column_moments(fed, X)
        if np.array_equal(moments.count, counts):
            return
        counts = moments.count
        blank_wild_cells(table, schema, X, counts, moments.mean, moments.std, fed.site.warn)


def _with_moments(schema: Schema, dictionary: Dictionary) -> Schema:
    """The schema with the moments that leave out wild cells. Two sets in one file would give those away."""
    moments = dictionary.family.columns
    columns = (
        column if column.categories else replace(column, fill=(moments.mean[j],), spread=moments.std[j])
        for column, j in zip(schema.columns, moments.starts, strict=True)
    )
    return replace(schema, columns=tuple(columns))
