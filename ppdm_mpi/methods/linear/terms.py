"""The columns that get a coefficient: the encoded features as they are, or those of a formula."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.column import LevelMeans
from ppdm_mpi.data.formula import parse
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.linear import thin
from ppdm_mpi.methods.linear.design import Design
from ppdm_mpi.methods.linear.expansion import Expansion
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.method import Task


@dataclass(frozen=True)
class Terms:
    #: This site's values (n, columns), in which a gap may be NaN, and the federation's moments of them.
    values: Floats
    moments: Moments
    #: The places of the columns that get a coefficient, their names, and the term of each.
    used: Ints
    names: list[str]
    terms: list[str]
    #: For each category, the level that the others are compared with.
    references: dict[str, str]
    design: Design | None = None
    knots: dict[str, list[float]] = field(default_factory=dict)

    def without(self, places: Collection[int]) -> Terms:
        """Less the used columns at these places."""
        kept = [k for k in range(len(self.used)) if k not in places]
        names, terms = [self.names[k] for k in kept], [self.terms[k] for k in kept]
        return replace(self, used=self.used[kept], names=names, terms=terms)


async def choose_terms(task: Task, most: int, compared: Flags | None) -> Terms:
    """At most so many columns. In a stratified model, `compared` marks the rows that a site compares."""
    schema, gappy = task.data.schema, task.census.moments.count < task.census.rows
    columns = (schema.columns[j] for j in np.unique(schema.variables[gappy]))
    if names := list(dict.fromkeys(c.source for c in columns if not isinstance(c.derived, LevelMeans))):
        task.fed.site.announce(
            f"the federation's mean stands in for the missing values in {listing(names)}. The standard "
            "errors make no allowance for that; --complete-cases leaves such rows out"
        )
    terms = await (_of_formula if task.settings.formula else _of_features)(task, most, compared)
    if compared is not None and not terms.names:
        raise FederationError("no column is left that varies within a site, so none can have a hazard ratio")
    return terms


async def _of_formula(task: Task, most: int, compared: Flags | None) -> Terms:
    fed, data, schema = task.fed, task.data, task.data.schema
    assert data.origin is not None
    available = tuple(column.name for column in schema.columns if column.name != schema.exposure)
    expansion = Expansion(fed, data, compared)
    design = await expansion.design(parse(task.settings.formula, available), most)
    values = design.values(expansion.X, fed.site.index, data.origin.error)
    names = [column.name for column in design.columns]
    if compared is None:  # the agreement has seen to the features as they are
        new = [j for j, column in enumerate(design.columns) if column.expression[0] != "feature"]
        await thin.refuse_lone_values(fed, values[:, new], [names[j] for j in new])
    else:
        both = np.hstack([values, data.X])[compared]
        await thin.refuse_lone_values(fed, both, [*names, *schema.features])
    moments = await column_moments(fed, values)
    used = await _varying(fed, values, moments, np.arange(len(names)), names, compared)
    terms = [design.columns[j].term for j in used]
    return Terms(
        values, moments, used, [names[j] for j in used], terms, expansion.references, design, expansion.knots
    )


async def _of_features(task: Task, most: int, compared: Flags | None) -> Terms:
    """All but reference levels, constants and the exposure."""
    fed, (schema, X, _), moments = task.fed, task.data, task.census.moments
    variables, sources = schema.variables, schema.sources
    is_reference = (np.diff(variables, prepend=-1) > 0) & (np.bincount(variables)[variables] > 1)
    wanted = np.flatnonzero(~is_reference & [name != schema.exposure for name in sources])
    used = await _varying(fed, X, moments, wanted, list(schema.features), compared)
    if compared is not None and (lone := await _given_away(fed, task.data, compared)).any():
        fed.site.announce(
            "left out, since a total would give away the few rows that stand out in them: "
            f"{listing([schema.columns[j].name for j in np.unique(variables[lone])])}"
        )
        used = used[~np.isin(variables[used], variables[lone])]
    # Whole columns are left out from the last on, since a choice by the label would bias the tests.
    if len(beyond := variables[used[most:]]):
        if beyond[0] == variables[used[0]]:
            raise FederationError(
                f"column {quote(schema.columns[beyond[0]].name)} has too many levels for the rows that a "
                "site could isolate. Use --drop, or add --allow-row-sharing if that is permitted"
            )
        fed.site.announce(
            f"left out, since totals over more terms could give rows away: "
            f"{listing([schema.columns[j].name for j in np.unique(beyond)])}. Choose the columns yourself "
            "with --drop, or add --allow-row-sharing if that is permitted"
        )
        used = used[variables[used] < beyond[0]]
    terms = [schema.columns[j].name for j in variables[used]]
    references = {c.name: c.categories.levels[0] for c in schema.columns if c.categories and c.name in terms}
    return Terms(X, moments, used, [schema.features[j] for j in used], terms, references)


async def _given_away(fed: Federation, data: SiteData, compared: Flags) -> Flags:
    """The features in which a few of the `compared` rows stand out, or did until they were flattened."""
    flattened = await fed.any(limits.SMALL_GROUPS, [name in data.flattened for name in data.schema.features])
    return flattened | await thin.lone_columns(fed, data.X[compared])


async def _varying(
    fed: Federation, values: Floats, moments: Moments, wanted: Ints, names: list[str], compared: Flags | None
) -> Ints:
    """Those of the `wanted` columns that vary: within some site, if the model is stratified."""
    varies, among = moments.std > 0, "all rows"
    if compared is not None:
        own = values[compared]
        highest, lowest = (end.reduce(own, initial=np.nan) for end in (np.fmax, np.fmin))
        varies, among = varies & await fed.any(limits.SMALL_GROUPS, highest > lowest), "all rows of each site"
    if constant := [names[j] for j in wanted[~varies[wanted]]]:
        fed.site.announce(f"without a coefficient, being the same in {among}: {listing(constant)}")
    return wanted[varies[wanted]]
