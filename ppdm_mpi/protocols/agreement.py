"""Agreeing on columns, categories and classes, in five steps, each of which every site must pass.

1. Column names go to site 0, which chooses the label and the features and tells all.
2. Each site checks its own columns. A sum says how many sites hold numbers or text in each.
3. Sums of counts by hash show how many different values the label and each text column have, and which of
   them are too rare to use. Identifiers and free text are stopped here, even if every site is tiny.
4. Only now do labels and common categories go to site 0, which joins their spellings and tells all.
5. Sums give each category's count and each feature's mean, which stands in for missing values.

Site 0, and the sites on the way to it, learn each site's column names, labels and common categories. All
sites learn their union, and the totals. Any message that quotes a site's cells stays at that site.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ppdm_mpi.data import screening
from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.matching import ColumnPlan, by_position, locate, match_names, plan_columns
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Column, Schema, SiteData, indicators
from ppdm_mpi.data.table import Header, Table, TextCells
from ppdm_mpi.data.vocabulary import ABSENT, Vocabulary
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.scaling import Moments
from ppdm_mpi.protocols import vocabularies
from ppdm_mpi.protocols.moments import RELEASES as MOMENTS
from ppdm_mpi.protocols.moments import column_moments
from ppdm_mpi.protocols.vocabularies import Candidate, agree_on_values

# What step 2 sums for each column: its values present, then how many sites find each of the rest.
_PRESENT, _NUMBERS, _WORDS, _EMPTY, _COUNTER, _UNFIT, _FAULTY = range(7)

_NAMED = "Each site's column names went to site 0, through other sites. All sites learned their union."
OWN_COLUMNS = Release("column names", _NAMED, "public", SITE_ZERO)
AGREED_COLUMNS = Release("agreed columns", _NAMED, "public")
KINDS = Release(
    "values present and kinds of column",
    "All sites learned the federation's number of rows and of values in each column, and how many sites "
    "hold numbers, text or nothing in it.",
)
RELEASES = (OWN_COLUMNS, AGREED_COLUMNS, KINDS, *vocabularies.RELEASES, *MOMENTS)


def shared_settings(options: ColumnOptions) -> dict[str, Any]:
    """What all sites must have been told alike about the columns. Reading flags may differ between sites."""
    declared = options.declared
    listed = [
        [name, getattr(values, "levels", values)] for name, values in sorted(declared.columns.items())
    ] + [declared.classes and declared.classes.levels]
    return {
        "label": options.label,
        "drop": sorted(map(str, options.drop)),
        # An estimator adds the positions of a DataFrame's categories, which may differ between sites.
        "categorical": sorted(name for name in options.categorical if isinstance(name, str)),
        "digest of the schema file": hashlib.sha256(repr(listed).encode()).hexdigest()[:12],
    }


async def agree(
    fed: Federation,
    table: Table,
    options: ColumnOptions | None = None,
    labelled: bool = True,
    *,
    impute: bool = True,
    one_source: bool = False,
    consume: bool = False,
) -> SiteData:
    """This site's rows in the encoding that all sites share.

    Without `labelled`, there is a label only if one is named, and columns of dates, row numbers, identifiers
    or free text are set aside. Without `impute`, gaps stay NaN. `one_source` says that all sites' rows come
    from one file, so that different spellings are different values. With `consume`, the table's memory is
    reused for the result, and the table must not be used again.
    """
    agreed = await Negotiation(fed, options or ColumnOptions(), labelled, one_source).run(table, consume)
    assert agreed is not None  # the first problem has raised
    schema, X, y = agreed.data
    if not schema.columns:
        raise no_features(fed)
    if impute and (agreed.moments.count < agreed.rows).any():
        schema.impute(X)
    return SiteData(schema, X, y)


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
    ) -> None:
        self.fed, self.site, self.options = fed, fed.site, options
        self.labelled, self.one_source, self._report = labelled, one_source, report
        self.declared = options.declared
        self.sound = True
        self.places: dict[str, int] = {}

    def report(self, error: InputError) -> None:
        self.sound = False
        self._report(error)

    async def run(self, table: Table | None, consume: bool = True) -> Agreed | None:
        """The outcome, or None if any site has reported a problem. An unreadable `table` is None."""
        plan = await self._agree_on_columns(table)
        if plan is None:
            return None
        label = plan.label if self.labelled else None
        table = self._own_rows(table, plan, label)
        rows, present, numeric, candidates = await self._agree_on_kinds(table, plan, label)
        values = await agree_on_values(self.fed, candidates, self.one_source, self.labelled, self.report)
        if not self.sound:
            return None

        columns = []
        for name in plan.features:
            if name in numeric:
                columns.append(Column(name, (0.0,)))
            elif name in values:
                levels = values[name].vocabulary.levels
                if len(levels) > 1:
                    fill = (0.0,) * len(levels[indicators(len(levels))])
                    columns.append(Column(name, fill, values[name].vocabulary))
        classes = values[label].vocabulary if label else Vocabulary()
        schema = Schema(tuple(columns), plan.layout, plan.label, classes, tuple(self.options.missing))
        X = schema.matrix(table, self.places, consume=consume)
        y = next((classes.encode(c.cells) for c in candidates if c.is_label), None)
        moments = await column_moments(self.fed, X)
        means = iter(moments.mean.tolist())
        columns = [replace(column, fill=tuple(next(means) for _ in column.fill)) for column in columns]
        counts = {name: agreed.counts for name, agreed in values.items()}
        return Agreed(SiteData(replace(schema, columns=tuple(columns)), X, y), rows, moments, present, counts)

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

    def _own_rows(self, table: Table | None, plan: ColumnPlan, label: str | None) -> Table:
        """This site's table without unlabelled rows, or an empty one if it cannot be used. Sets `places`."""
        nothing = Table(plan.layout, np.empty((0, len(plan.layout.names))))
        if table is None:
            self.sound = False
            return nothing
        table = table.without(self.options.missing)
        if plan.layout.sparse:
            table = table.spanning(plan.layout.names)
        try:
            places = locate(table.header, plan.layout, plan.label, plan.features, partial=False)
        except InputError as error:
            self.report(table.error(error.cause))
            return nothing
        if by_position(table.header, plan.layout) and plan.layout.named:
            self.site.warn(
                f"{table.file or 'the table'} has no header, so its columns are matched by position"
            )
        if label in places:
            table = table.labelled(places[str(label)], self.site.warn)
        if not len(table):
            self.report(
                table.error(f"no row has a value for the label {quote(label)}" if label else "no rows")
            )
            return nothing
        self.places = places
        return table

    async def _agree_on_kinds(
        self, table: Table, plan: ColumnPlan, label: str | None
    ) -> tuple[int, dict[str, int], set[str], list[Candidate]]:
        """The federation's rows, each feature's count, the numeric features, and the other columns."""
        names = [*plan.features, *([label] if label else [])]
        fixed = {
            names[j]: listed
            for name, j in match_names(names, self.declared.columns).items()
            if isinstance(listed := self.declared.columns[name], Vocabulary)
        }
        if label and self.declared.classes:
            fixed[label] = self.declared.classes
        own = np.zeros((len(names) + 1, _FAULTY + 1), dtype=np.int64)
        cells: dict[str, TextCells] = {}
        for name, findings in zip(names, own, strict=False):
            if name in self.places:
                kind = "label" if name == label else plan.kinds.get(name)
                found, findings[_PRESENT], column = self._screen(table, name, kind, fixed.get(name))
                findings[found] = 1
                if column is not None:
                    cells[name] = column
        own[-1, [_PRESENT, _FAULTY]] = len(table), not self.sound
        total = await self.fed.sum_counts(KINDS, own)
        self.sound = not total[-1, _FAULTY]

        numeric, candidates, scarce = set(), [], []
        for name, mine, all_sites in zip(names, own.tolist(), total.tolist(), strict=False):
            if all_sites[_FAULTY] or all_sites[_UNFIT]:
                continue
            if all_sites[_NUMBERS] and all_sites[_WORDS]:
                self._refuse_mixture(table, name, mine, all_sites)
            elif all_sites[_WORDS] or name == label:
                column = cells.get(name, TextCells(np.empty(0, dtype=np.int32), []))
                candidates.append(Candidate(name, column, name == label, name in plan.kinds, fixed.get(name)))
            elif all_sites[_PRESENT] >= self.fed.min_rows:
                numeric.add(name)
            else:
                scarce.append(name)

        def where(finding: int) -> list[str]:
            return [names[j] for j in np.flatnonzero(total[:-1, finding]) if names[j] not in scarce]

        self._announce(where(_UNFIT), "set aside as dates, row numbers, identifiers or free text")
        self._announce(
            where(_COUNTER),
            "used as a feature, though it looks like a row number or identifier; "
            "use --drop unless it is a measurement",
        )
        if self.sound:
            self._announce(scarce, f"left out, with fewer than {self.fed.min_rows} values in the federation")
            self._announce(where(_EMPTY), "empty at some sites, where the federation's mean stands in")
        present = {
            name: int(total[j, _PRESENT]) for j, name in enumerate(plan.features) if not total[j, _UNFIT]
        }
        return int(total[-1, _PRESENT]), present, numeric, candidates

    def _screen(
        self, table: Table, name: str, kind: str | None, fixed: Vocabulary | None
    ) -> tuple[list[int], int, TextCells | None]:
        """This site's findings on one column, its values present, and its cells if they may be categories."""
        j = self.places[name]
        try:
            if fixed is not None:
                column = screening.screen_declared(table, j, fixed)
            elif kind == "label":
                column = screening.screen_label(table, j)
            elif (found := screening.screen_feature(table, j, kind)) is not None:
                column = found
            elif present := int(table.summary.present[j]):
                counter = kind is None and screening.counts_rows(table, j)
                if counter and not self.labelled:
                    return [_UNFIT], 0, None
                return [_NUMBERS, _COUNTER] if counter else [_NUMBERS], present, None
            else:  # a word such as "none" is a category if other sites have words here
                return [_EMPTY], 0, table.categories(j)
        except InputError as error:
            if isinstance(error, screening.NotAFeature) and not self.labelled:
                return [_UNFIT], 0, None
            self.report(error)
            return [_FAULTY], 0, None
        return [_WORDS], int((column.codes != ABSENT).sum()), column

    def _refuse_mixture(self, table: Table, name: str, mine: list[int], total: list[int]) -> None:
        """Some sites hold numbers in a column and some text. Those with text say so, with an example."""
        self.sound = False
        if mine[_WORDS]:
            j, others = self.places[name], total[_NUMBERS]
            context = f"but only numbers at {others} other site{'s' * (others > 1)}"
            remedy = f", --categorical {quote(name)}, or a --schema file that maps the spellings"
            self.report(screening.not_a_number(table, j, screening.real_words(table, j), context, remedy))

    def _announce(self, names: list[str], what: str) -> None:
        if names:
            self.site.announce(f"{what}: column{'s' * (len(names) > 1)} {listing(names)}")


def _header(value: list) -> Header:
    return Header(tuple(value[0]), *value[1:])
