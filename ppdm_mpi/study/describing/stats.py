"""Describing the federation's columns: by the sums that the agreement makes, and by quantiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.outcomes.confusion import number_or_none
from ppdm_mpi.study.agreement import negotiation
from ppdm_mpi.study.describing import quantiles

SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)


async def describe(
    fed: Federation, table: Table, columns: ColumnOptions, labelled: bool, one_source: bool
) -> dict[str, Any]:
    """The `rows`, the `label`, its `classes` and the `columns`, as JSON values."""
    settings = {"labelled": labelled, **columns.shared()}
    await consent(fed, Plan("stats", [*negotiation.RELEASES, *quantiles.RELEASES], settings), len(table))
    fed.site.enter("agreeing on columns")
    agreed = await negotiation.Negotiation(fed, columns, labelled, one_source).run(table)
    assert agreed is not None  # the first problem has raised
    schema, X, _ = agreed.data

    fed.site.enter("finding quantiles")
    numeric = [
        j for j, variable in enumerate(schema.variables) if schema.columns[variable].categories is None
    ]
    moments = Moments(*(values[numeric] for values in vars(agreed.moments).values()))
    X = X if len(numeric) == X.shape[1] else X.take(numeric, axis=1)
    found = await quantiles.column_quantiles(fed, X, moments, SHARES)
    names = [column.name for column in schema.columns if column.categories is None]
    numbers = dict(zip(names, np.column_stack([moments.mean, moments.std, found]), strict=True))

    described: dict[str, dict[str, Any]] = {}
    for name, count in agreed.present.items():
        described[name] = {"count": count, "missing": agreed.rows - count}
        if name in agreed.counts:
            described[name]["categories"] = agreed.counts[name]
        else:
            mean, std, *cuts = map(number_or_none, numbers.get(name, np.full(2 + len(SHARES), np.nan)))
            described[name] |= {
                "mean": mean,
                "std": std,
                "quantiles": dict(zip(map(str, SHARES), cuts, strict=True)),
            }
    label = schema.label if labelled else None
    return {
        "rows": agreed.rows,
        "label": label,
        "classes": agreed.counts.get(str(label), {}),
        "columns": described,
    }
