"""From the agreed columns to the model's. Dates and wide categories stay if they bear on the label."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.study.census import take_census
from ppdm_mpi.study.deriving import calendars, level_means
from ppdm_mpi.study.deriving.outcomes import CHOICES, Outcomes
from ppdm_mpi.study.folds import deal_rows

RELEASES = (*calendars.RELEASES, *level_means.RELEASES, CHOICES)


async def derive_columns(fed: Federation, data: SiteData, outcome: Outcome) -> SiteData:
    """The rows with each date and wide category replaced by what is derived from it, if anything."""
    schema, X, y = data
    if not any(column.is_dated or column.is_wide for column in schema.columns):
        return data
    fed.site.enter("deriving columns")
    census = await take_census(fed, data, outcome)
    outcomes = Outcomes.of(census, y, schema.classes)
    found: list[tuple[Column, Floats]] = []
    idle, stamps, (folds, _) = [], [], await deal_rows(fed, data, census.scaler("standard"))
    blocks = np.split(X, np.cumsum([len(column.fill) for column in schema.columns])[:-1], axis=1)
    for column, values in zip(schema.columns, blocks, strict=True):
        made, accepted = [(column, values)], column.name in data.accepted
        if column.is_dated and not accepted and await calendars.sorts_labels(fed, values[:, 0], data):
            stamps.append(column.name)
            continue
        if column.is_dated:
            made = await calendars.calendar_columns(fed, column, values[:, 0], outcomes, accepted)
        elif column.is_wide:
            made = await level_means.mean_columns(fed, column, values[:, 0], outcomes, folds.index)
        idle += [column.name] * (not made)
        found += made

    remarks = {
        "left out, since the rows were stamped in the order of their labels; use --accept if not": stamps,
        "left out, since the dates or the many levels show no effect on the label": idle,
    }
    lines = [f"{what}: column{'s' * (len(c) > 1)} {listing(c)}" for what, c in remarks.items() if c]
    if not found:
        raise FederationError(f"no feature is left. Columns were {'; and '.join(lines)}")
    for line in lines:
        fed.site.announce(line)
    columns, X = tuple(column for column, _ in found), np.hstack([values for _, values in found])
    moments = await column_moments(fed, X)
    schema = replace(schema, columns=columns, warnings=(*schema.warnings, *lines)).with_moments(moments)
    # Derived columns cannot tell copies, and the means of levels were taken for these folds.
    keys = folds.keys if any(column.derived for column in columns) else None
    return replace(data, schema=schema, X=X, moments=moments, keys=keys)
