"""Describing the federation's columns: by the sums that the agreement makes, by quantiles, and by groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppdm_mpi.data.column import indicators
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.releases import Plan
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.study.agreement import negotiation
from ppdm_mpi.study.agreement.negotiation import Agreed, Negotiation
from ppdm_mpi.study.describing import quantiles, survival
from ppdm_mpi.study.describing.groups import Groups, agree_on_groups, cells_of
from ppdm_mpi.study.describing.numbers import WITHHELD, describe_numbers
from ppdm_mpi.study.describing.table_one import GROUP_COUNTS, by_group


@dataclass(frozen=True)
class Description:
    """What to describe. It is the same at all sites."""

    given: ColumnOptions
    labelled: bool = True
    by: str | None = None
    one_source: bool = False

    def __post_init__(self) -> None:
        if self.given.outcome.timed and not self.labelled:
            raise InputError("--task survival needs a label that says whether the event happened")

    @property
    def columns(self) -> ColumnOptions:
        """Unless a label is named, `by` stands in for it, and the last column is one like any other."""
        given = self.given
        unnamed = given.label is None and given.declared.label is None and given.declared.classes is None
        stands_in = self.by is not None and self.labelled and unnamed and given.task == "classify"
        return replace(given, label=self.by) if stands_in else given

    def plan(self, limited: bool) -> Plan:
        releases = [*negotiation.RELEASES, *(quantiles.RELEASES if limited else [quantiles.ORDER])]
        if self.by is not None:
            releases += [GROUP_COUNTS, quantiles.WHOLE]
        if self.given.outcome.timed:
            releases += survival.RELEASES
        settings = {
            "task of the label": self.given.task,
            "labelled": self.labelled,
            "by": self.by,
            **self.columns.shared(),
        }
        return Plan("stats", releases, settings)


async def describe(fed: Federation, table: Table, asked: Description) -> dict[str, Any]:
    """The `rows`, the `label`, its `classes` and the `columns`, as JSON values; and those of any groups."""
    await consent(fed, asked.plan(fed.limited), len(table))
    fed.site.enter("agreeing on columns")
    agreed, groups = await _agree(fed, table, asked)
    schema = agreed.data.schema
    fed.site.enter("finding quantiles")
    label = schema.label if asked.labelled else None
    found = {
        "sites": fed.site.count,
        "site_names": fed.site.names and list(fed.site.names),
        "where": list(asked.columns.where),
        "rows": agreed.rows,
        "label": label,
        "classes": agreed.counts.get(str(label), {}),
        "columns": await _columns(fed, agreed, for_table=groups is not None),
        "exact_quantiles": not fed.limited,
    }
    if groups is not None:
        fed.site.enter("comparing the groups")
        found |= await _groups(fed, agreed.data, groups, found)
    if (outcome := asked.columns.outcome).timed:
        fed.site.enter("drawing the survival curves")
        schema, _, y = outcome.labelled(agreed.data, asked.columns.positive)
        found |= outcome.summary(schema) | await survival.describe_survival(fed, y, groups)
    return found


async def _agree(fed: Federation, table: Table, asked: Description) -> tuple[Agreed, Groups | None]:
    columns, groups = asked.columns, None
    if asked.by is not None:
        read = await Negotiation(fed, columns, asked.labelled, asked.one_source).read(table)
        assert read is not None  # the first problem has raised
        plan, own, _ = read
        groups = await agree_on_groups(fed, cells_of(plan, own, columns, asked.by), asked.one_source)
        kept = groups.codes >= 0
        table, groups = table.take(own.rows[kept]), groups._replace(codes=groups.codes[kept])
    agreed = await Negotiation(fed, columns, asked.labelled, asked.one_source).run(table)
    assert agreed is not None
    return agreed, groups and groups._replace(codes=groups.codes[agreed.data.rows])


async def _columns(fed: Federation, agreed: Agreed, for_table: bool) -> dict[str, dict[str, Any]]:
    schema, X, _ = agreed.data
    numeric = [
        j for j, variable in enumerate(schema.variables) if schema.columns[variable].categories is None
    ]
    moments = Moments(*(values[numeric] for values in vars(agreed.moments).values()))
    X = X if len(numeric) == X.shape[1] else X.take(numeric, axis=1)
    names = [column.name for column in schema.columns if column.categories is None]
    numbers = dict(zip(names, await describe_numbers(fed, X, moments, for_table), strict=True))
    described: dict[str, dict[str, Any]] = {}
    for name, count in agreed.present.items():
        counts = agreed.counts.get(name)
        figures = numbers.get(name, WITHHELD) if counts is None else {"categories": counts}
        described[name] = {"count": count, "missing": agreed.rows - count, **figures}
        if counts and name in agreed.joined:
            described[name]["holds_rare"] = max(counts, key=counts.__getitem__)
    return described


async def _groups(fed: Federation, data: SiteData, groups: Groups, found: dict[str, Any]) -> dict[str, Any]:
    """The label is compared like any column, and a group's `classes` are its categories."""
    cells, overall, label = _cells(data, found["columns"]), dict(found["columns"]), found["label"]
    if label is not None and data.y is not None:
        cells[label], overall[label] = data.y.astype(np.float64), {"count": found["rows"], "missing": 0}
        if found["classes"]:
            overall[label]["categories"] = found["classes"]
        else:
            y = cells[label][:, None]
            overall[label] |= (await describe_numbers(fed, y, await column_moments(fed, y), True))[0]
    cells.pop(groups.column, None)
    compared = await by_group(fed, groups, cells, overall)
    for name, group in compared["groups"].items():
        classes = {name: group["rows"]} if label == groups.column else {}
        if found["classes"] and not classes:
            classes = group["columns"].pop(label)["categories"]
        group |= {"label": label, "classes": classes}
    columns = found["columns"] if found["classes"] else overall
    return {"by": groups.column, "columns": columns, **compared}


def _cells(data: SiteData, described: dict[str, Any]) -> dict[str, Floats]:
    """Each column's number or level's code in each row, and NaN for a gap."""
    cells, variables = {}, data.schema.variables
    for j, column in enumerate(data.schema.columns):
        features = data.X[:, variables == j]
        levels = 0 if column.categories is None else len(column.categories.levels)
        cells[column.name] = (
            features[:, 0] if features.shape[1] == 1 else features @ np.arange(levels)[indicators(levels)]
        )
        if column.is_wide:  # a rare level counts as the commonest, as it does in the totals
            commonest = np.argmax(list(described[column.name]["categories"].values()))
            cells[column.name][cells[column.name] == levels] = commonest
    return cells
