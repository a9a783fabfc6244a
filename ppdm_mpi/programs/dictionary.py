"""Fitting a dictionary: consent, agreement on the features, and EM."""

from __future__ import annotations

from dataclasses import asdict, replace

import numpy as np

from ppdm_mpi.data.cells import is_number, listing
from ppdm_mpi.data.matching import find_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.screening import counts_rows
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.mixture import FAMILIES
from ppdm_mpi.protocols import agreement
from ppdm_mpi.protocols.agreement import agree
from ppdm_mpi.protocols.dictionary import (
    Dictionary,
    DictionarySettings,
    Profile,
    first_unsupported,
    learn_dictionary,
    learning,
)
from ppdm_mpi.protocols.dictionary.markers import VARYING_SITES, site_markers


def dictionary_plan(settings: DictionarySettings, columns: ColumnOptions) -> Plan:
    # Whether a site adapts the atoms, or compares with going alone, is its own affair.
    shared = {**asdict(settings), "adapt": None, "compare": None, **agreement.shared_settings(columns)}
    return Plan("dictionary fit", [*agreement.RELEASES, VARYING_SITES, *learning.RELEASES], shared)


async def fit(
    fed: Federation, table: Table, columns: ColumnOptions, settings: DictionarySettings, one_source: bool
) -> tuple[Schema, Dictionary, Profile]:
    """Learn from this site's table. `one_source` says that all sites' rows come from one file."""
    await consent(fed, dictionary_plan(settings, columns), len(table))
    schema, X = await _agree_on_features(fed, table, columns, settings.family, one_source)
    del table
    return schema, *await learn_dictionary(fed, X, settings, schema.features, _variables(schema))


def _variables(schema: Schema) -> Ints:
    """(d,): the column of the files from which each encoded feature comes."""
    return np.repeat(np.arange(len(schema.columns)), [len(column.features) for column in schema.columns])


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
    schema, X = await _without_site_names(fed, schema, X, given)
    if problem := first_unsupported(FAMILIES[family], X, schema.features):
        raise table.error(problem[1], problem[0])
    return schema, X


def _holds_codes(table: Table, j: int) -> bool:
    """Whether column j holds whole numbers, and is no row number."""
    column = table.numbers[:, j]
    return j not in table.words and not (np.floor(column) < column).any() and not counts_rows(table, j)


async def _without_site_names(
    fed: Federation, schema: Schema, X: Floats, options: ColumnOptions
) -> tuple[Schema, Floats]:
    """Set aside text that only names the site, unless the user asked for it. Warn of numbers that do."""
    variable, means = _variables(schema), np.concatenate([column.fill for column in schema.columns])
    marks = np.bincount(variable, ~await site_markers(fed, X, means)) == 0
    asked = {find_column(schema.layout, name) for name in (*options.categorical, *options.declared.columns)}
    aside: list[str] = []
    used: list[str] = []
    for column in (schema.columns[j] for j in np.flatnonzero(marks)):
        text = column.categories is not None and not all(map(is_number, column.categories.levels))
        (aside if text and column.name not in asked else used).append(column.name)
    if used:
        fed.site.announce(
            f"constant at each site but not between them: {listing(used)}. The shared atoms will give away "
            "each site's weights to whoever knows its value; use --drop to prevent that"
        )
    if not aside:
        return schema, X
    kept = np.array([column.name not in aside for column in schema.columns])
    if not kept.any():
        raise FederationError(f"no feature is left: {listing(aside)} only tells the sites apart")
    fed.site.announce(f"set aside as naming the site: {listing(aside)}")
    columns = tuple(column for column in schema.columns if column.name not in aside)
    return replace(schema, columns=columns), X.compress(kept[variable], axis=1)
