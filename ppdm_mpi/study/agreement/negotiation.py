"""Agreeing on columns, categories and classes, in five steps, each of which every site must pass.

1. Column names go to site 0, which chooses the label and the features and tells all.
2. Each site checks its own columns, and suspect ones get their plain reading: see `readings`. A sum
   says how many sites hold numbers, codes or text in each.
3. Sums of counts by hash show how many different values the label and each text column have, and which of
   them are too rare to use. Identifiers and free text are stopped here, even if every site is tiny.
4. Only now do common labels and categories go to site 0, which joins their spellings and tells all.
5. Sums give each category's count and each feature's mean, which stands in for missing values.

On the way, what a total would give away sits out: see `small_groups`. A site may be left without rows.

Site 0, and the sites on the way to it, learn each site's column names and common values. All
sites learn their union, and the totals. Any message that quotes a site's cells stays at that site, and so do
its groups and a label that is a number.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from ppdm_mpi.data import missing
from ppdm_mpi.data.cells import counted, listing
from ppdm_mpi.data.column import Column, indicators
from ppdm_mpi.data.dates import DateReader
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.identifiers import tying_columns
from ppdm_mpi.data.limits import MOST_INDICATORS
from ppdm_mpi.data.matching import ColumnPlan, plan_columns
from ppdm_mpi.data.options import EXPOSURE, TIME, WEIGHTS, ColumnOptions
from ppdm_mpi.data.own_rows import OwnRows, Readings, no_rows, own_rows
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.moments import RELEASES as MOMENTS
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.agreement import filters, small_groups, vocabularies
from ppdm_mpi.study.agreement.kinds import KINDS, agree_on_kinds
from ppdm_mpi.study.agreement.near_copies import without_near_copies
from ppdm_mpi.study.agreement.vocabularies import Candidate, Values, agree_on_values
from ppdm_mpi.study.checks import readings

_NAMED = "Each site's column names went to site 0, and to any site between. All sites learned their union."
OWN_COLUMNS = Release("column names", _NAMED, "public", SITE_ZERO)
AGREED_COLUMNS = Release("agreed columns", _NAMED, "public")
RELEASES = (
    OWN_COLUMNS,
    AGREED_COLUMNS,
    readings.VOTES,
    filters.FILTERS,
    KINDS,
    *limits.RELEASES,
    *vocabularies.RELEASES,
    *MOMENTS,
)

#: A kernel's detail follows its smallest class. So a class that has under this share of the rows, and under
#: so many, sits out if two others are left.
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_ROWS = 0.005, 50


async def agree(
    fed: Federation,
    table: Table,
    options: ColumnOptions | None = None,
    labelled: bool = True,
    *,
    impute: bool = True,
    one_source: bool = False,
    consume: bool = False,
    for_kernel: bool = False,
    most_indicators: int = MOST_INDICATORS,
) -> SiteData:
    """This site's rows in the encoding that all sites share.

    Without `labelled`, there is a label only if one is named, and columns of dates, row numbers, identifiers
    or free text are set aside. Without `impute`, gaps stay NaN. `one_source` says that all sites' rows come
    from one file, so that different spellings are different values. With `consume`, the table's memory is
    reused for the result, and the table must not be used again. `options.task` says what the label holds.
    `for_kernel` lets negligible classes sit out too. With a label, a date is one column of years, and a
    category of more levels than `most_indicators` is one of codes: see `deriving`.
    """
    negotiation = Negotiation(
        fed, options or ColumnOptions(), labelled, one_source, _raise, for_kernel, most_indicators
    )
    agreed = await negotiation.run(table, consume)
    assert agreed is not None  # the first problem has raised
    data = await without_near_copies(fed, agreed.data) if labelled else agreed.data
    if not data.schema.columns:
        raise no_features(fed)
    if impute and (agreed.moments.count < agreed.rows).any():
        data.schema.impute(data.X)
    return data


def no_features(fed: Federation) -> FederationError:
    return FederationError(
        f"no feature is left: a column needs {fed.min_rows} values in the whole federation (--min-rows), "
        "or two categories with that many each"
    )


@dataclass(frozen=True)
class Agreed:
    """The outcome at one site. Gaps in `data.X` are still NaN; the rest is the same at all sites."""

    data: SiteData
    rows: int
    moments: Moments
    #: For each column that was to be a feature, the values present in the federation.
    present: dict[str, int]
    #: For the label and each categorical column, the rows of each class or common category.
    counts: dict[str, dict[str, int]]
    #: The columns whose commonest category includes rare ones.
    joined: list[str]


def _raise(error: InputError) -> None:
    raise error


class Negotiation:
    """One site's part. If `report` returns, the site goes on without the file or column in question."""

    def __init__(
        self,
        fed: Federation,
        options: ColumnOptions,
        labelled: bool,
        one_source: bool = False,
        report: Callable[[InputError], None] = _raise,
        for_kernel: bool = False,
        most_indicators: int = MOST_INDICATORS,
    ) -> None:
        self.for_kernel, self.most_indicators = for_kernel, most_indicators
        self.fed, self.site, self.options = fed, fed.site, options
        self.labelled, self.one_source, self._report = labelled, one_source, report
        self.declared = options.declared
        self.sound = True

    def report(self, error: InputError) -> None:
        self.sound = False
        self._report(error)

    async def read(self, table: Table | None) -> tuple[ColumnPlan, OwnRows, Readings] | None:
        """The first steps, which settle the site's rows and how they are read, and sum none of them."""
        plan = await self._agree_on_columns(table)
        if plan is None:
            return None
        label = plan.label if self.labelled else None
        own = self._own_rows(table, plan, label, None)
        read = await readings.agree_on_readings(self.fed, own, plan, self.options, self.labelled)
        if own.places and (
            read.missing or read.by_code or any(c.test == "is" for c in self.options.conditions)
        ):
            own = self._own_rows(table, plan, label, read)
        if self.options.where and not await self.fed.any(filters.FILTERS, not self.sound):
            await filters.check_filters(self.fed, own.table, self.options)
        return plan, own, read

    async def run(self, table: Table | None, consume: bool = True) -> Agreed | None:
        """The outcome, or None if any site has reported a problem. An unreadable `table` is None."""
        if (found := await self.read(table)) is None:
            return None
        plan, own, read = found
        label = plan.label if self.labelled else None
        target = label if self.options.numeric_label else None
        table, warn = own.table, self._warn_of(own.table)
        held = own if len(table) else own._replace(places={})  # without rows, no column counts as empty
        kinds = await agree_on_kinds(
            self.fed, held, plan, self.options, self.labelled, self.sound, self.report, warn
        )
        self.sound, rows, present, numeric, candidates, lines = kinds
        for line in (lines := [*read.lines, *await self._incomplete(own, rows), *lines]):
            self.site.announce(line)
        ties = dict(tying_columns(table, plan, own.places)) if label and plan.group is None else {}
        taking_part = not self.sound or await small_groups.site_takes_part(self.fed, len(table), rows)
        own, candidates = _only(np.full(len(table), taking_part), own, candidates)
        values = await self._agree_on_classes([c for c in candidates if c.is_label], rows)
        for name, classes in values.items():
            unknown = [value for value in classes.rare if classes.vocabulary.code(value) < 0]
            if cause := self.options.outcome.objection(
                name, [*classes.counts], unknown, self.options.positive
            ):
                row = int(classes.rare_rows.argmax()) if unknown else None
                self.report(FederationError(cause) if row is None else own.table.error(cause, row))
            elif classes.rare:
                self.site.warn(
                    f"{counted(int(classes.rare_rows.sum()), 'row')} with the label {listing(classes.rare)} "
                    "sit out: other sites hold too few such rows to hide them in a total"
                )
            own, candidates = _only(~classes.rare_rows, own, candidates)
        if plan.by_site and not small_groups.may_stand_alone(self.fed, len(own.table)):
            own, candidates = _only(np.zeros(len(own.table), bool), own, candidates)
        categories = [c for c in candidates if not c.is_label]
        values |= await agree_on_values(self.fed, categories, self.one_source, self.labelled, self.report)
        if not self.sound:
            return None

        table = own.table
        columns = []
        for name in plan.features:
            if name in numeric:
                columns.append(numeric[name])
            elif name in values and len(levels := values[name].vocabulary.levels) > 1:
                derives = self.labelled and not self.options.formula
                is_wide = derives and values[name].is_wide(self.most_indicators)
                fill = (0.0,) * (1 if is_wide else len(levels[indicators(len(levels))]))
                columns.append(Column(name, fill, values[name].vocabulary.also(read.aliases.get(name))))
        schema = Schema(
            tuple(columns),
            plan.layout,
            plan.label,
            values[label].vocabulary.also(read.aliases.get(label)) if label and not target else Vocabulary(),
            missing.everywhere(self.options.missing),
            numeric=target is not None,
            group=plan.group,
            column_missing=own.column_missing,
            time=plan.amounts.get(TIME),
            exposure=plan.amounts.get(EXPOSURE),
        )
        X = schema.matrix(
            table, own.places, warn, consume=consume, training=True, dates=DateReader(self.options.dates)
        )
        y = next((schema.labels.encode(c.cells) for c in candidates if c.is_label), own.numbers)
        small_groups.join_rare_levels(schema, X, values, self.site.warn)
        numbers = np.flatnonzero([schema.columns[j].categories is None for j in schema.variables])
        names = [schema.features[j] for j in numbers]
        flattened = await small_groups.hide_lone_values(self.fed, X, numbers, names, self.site.warn)
        if target and own.numbers is not None:
            await small_groups.hide_lone_values(
                self.fed, own.numbers[:, None], np.arange(1), [target], self.site.warn
            )
        rows = int(await self.fed.sum_counts(KINDS, len(X)))
        moments = await column_moments(self.fed, X)
        if gappy := dict.fromkeys(schema.sources[j] for j in np.flatnonzero(moments.count < rows)):
            lines.append(f"values are missing in {listing(gappy)}, and were filled in")
        schema = replace(schema.with_moments(moments), warnings=tuple(lines) if self.labelled else ())
        origin = table.without_cells()
        data = SiteData(schema, X, y, own.groups, origin, own.rows, moments, ties, plan.accepted)
        data = replace(
            data, times=own.amounts.get(TIME), weights=own.amounts.get(WEIGHTS), flattened=flattened
        )
        counts = {name: agreed.counts for name, agreed in values.items()}
        present |= {name: sum(counts[name].values()) for name in present if counts.get(name)}
        present |= dict(zip(names, moments.count[numbers].tolist(), strict=True))
        joined = [name for name, agreed in values.items() if agreed.joined and name != label]
        return Agreed(
            data, rows, moments, {name: min(n, rows) for name, n in present.items()}, counts, joined
        )

    async def _incomplete(self, own: OwnRows, rows: int) -> list[str]:
        """A line on the rows that --complete-cases has left out, beside the federation's other `rows`."""
        if not self.options.complete_cases or not (
            count := int(await self.fed.sum_counts(KINDS, own.incomplete))
        ):
            return []
        if self.sound and not rows:
            raise FederationError("--complete-cases leaves no row; use --drop for the columns with most gaps")
        if own.incomplete and not len(own.table):
            self.site.warn("--complete-cases leaves no row here")
        return [f"--complete-cases left out {count:,} of {counted(count + rows, 'row')}, for a missing value"]

    async def _agree_on_classes(self, label: list[Candidate], rows: int) -> dict[str, Values]:
        fed = self.fed
        agree_with = partial(agree_on_values, fed, label, self.one_source, self.labelled, self.report)
        fewest = limits.fewest_rows(fed) if fed.limited else 1
        negligible = int(min(_NEGLIGIBLE_SHARE * rows, _NEGLIGIBLE_ROWS))
        if fed.limited and self.for_kernel and negligible > fewest:
            found = await agree_with(negligible)
            if not self.sound or all(len(classes.counts) > 1 for classes in found.values()):
                return found
        return await agree_with(fewest)

    async def _agree_on_columns(self, table: Table | None) -> ColumnPlan | None:
        headers = await self.fed.gather(OWN_COLUMNS, None if table is None else table.header)
        holders: dict[Header, list[int]] = {}
        for site, header in enumerate(headers or ()):
            if header is not None:
                holders.setdefault(_header(header), []).append(site)
        chosen = (
            asdict(plan_columns(holders, self.options, self.declared, self.labelled)) if holders else None
        )
        if (chosen := await self.fed.broadcast(AGREED_COLUMNS, chosen)) is None:
            return None
        plan = ColumnPlan(**{**chosen, "layout": _header(chosen["layout"])})
        for problem in plan.problems:
            self.report(FederationError(problem))
        for warning in plan.warnings:
            self.site.announce(warning)
        return plan

    def _own_rows(
        self, table: Table | None, plan: ColumnPlan, label: str | None, read: Readings | None
    ) -> OwnRows:
        if table is not None:
            try:
                return own_rows(table, plan, label, self.options, self.site.warn, read)
            except InputError as error:
                self.report(error)
        self.sound = False
        return no_rows(plan)

    def _warn_of(self, table: Table) -> Callable[[str], None]:
        """Warn of this site's cells. Sites that share a file and a warning give it once."""
        warn = self.site.warn
        if not self.one_source:
            return lambda text: warn(str(table.error(text)))
        given: set[str] = self.site.shared(("warnings of cells", table.file), set)

        def once(text: str) -> None:
            if text not in given:
                given.add(text)
                warn(str(table.error(text)))

        return once


def _only(kept: np.ndarray, own: OwnRows, candidates: list[Candidate]) -> tuple[OwnRows, list[Candidate]]:
    """The marked rows alone."""
    if kept.all():
        return own, candidates
    rows = np.flatnonzero(kept)
    numbers = None if own.numbers is None else own.numbers[rows]
    groups = None if own.groups is None else own.groups[rows]
    own = own._replace(table=own.table.take(rows), rows=own.rows[rows], numbers=numbers, groups=groups)
    own = own._replace(amounts={flag: values[rows] for flag, values in own.amounts.items()})
    return own, [c._replace(cells=c.cells.only(kept).take(rows)) for c in candidates]


def _header(value: list) -> Header:
    return Header(tuple(value[0]), *value[1:])
