"""The limits across a study's analyses: no difference of their totals may rest on a few rows.

Before any row is summed, each site works out which of its rows each analysis will take. Then the sites look
for a combination of totals that isolates some (see `overlaps`):

1. among the totals over each analysis's rows, groups, classes and the thresholds in its formula;
2. among the same totals of each column with gaps, which rest on the rows that have a value;
3. among the models, whose sums over products of columns need five rows for each column that they share, and
   also hold the totals of each category and flag.
"""

from __future__ import annotations

import operator
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.codes import value_key
from ppdm_mpi.data.filters import ORDERS, numbers_in
from ppdm_mpi.data.formula import parse
from ppdm_mpi.data.matching import ColumnPlan, find_column
from ppdm_mpi.data.numeric import stray_words
from ppdm_mpi.data.own_rows import OwnRows
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import ROWS_PER_FEATURE
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Flags
from ppdm_mpi.privacy import limits
from ppdm_mpi.privacy.overlaps import OVERLAPS, owners_that_isolate
from ppdm_mpi.study.agreement.small_groups import SMALL_SITES_FACTOR
from ppdm_mpi.study.agreement.vocabularies import Candidate
from ppdm_mpi.study.describing.groups import MOST_GROUPS, cells_of
from ppdm_mpi.study.sitting.analyses import Analysis
from ppdm_mpi.study.validation.folding import SITE_FACTOR

_BUCKETS = 2048
_TESTS = ORDERS | {"==": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Reach:
    """The rows of a site's table that an analysis takes."""

    analysis: Analysis
    plan: ColumnPlan
    own: OwnRows
    #: (table's rows, sets): all that it takes, and then those of each group or class that it sums apart.
    sets: Flags

    def spread(self, marks: Flags) -> Flags:
        """Marks of its `own` rows, as marks of the table's."""
        return _spread(marks, self.own, len(self.sets))


async def reach_of(fed: Federation, analysis: Analysis, plan: ColumnPlan, own: OwnRows, rows: int) -> Reach:
    """The table has `rows`, of which the agreement's first steps have left `own`."""
    taken, sets = np.ones(len(own.rows), bool), []
    taken &= len(taken) >= SITE_FACTOR * limits.fewest_rows(fed) * analysis.site_by_site
    taken &= len(taken) >= limits.fewest_for_figures(fed) * plan.by_site
    label = plan.label if analysis.labelled and not analysis.columns.numeric_label else None
    for column, apart in ((analysis.by, True), (label, analysis.fits)):
        if column is not None:
            levels = await _common_levels(fed, cells_of(plan, own, analysis.columns, column), taken)
            taken &= levels.any(axis=1)
            sets += [levels] * apart
    for term in parse(analysis.columns.formula).terms if analysis.columns.formula else ():
        sets += [marks[:, None] for factor in term for marks in _thresholds(factor.tree, plan, own)]
    return Reach(analysis, plan, own, _spread(np.column_stack([taken, *sets]) & taken[:, None], own, rows))


async def refuse_small_differences(fed: Federation, reaches: Sequence[Reach]) -> None:
    fewest = limits.fewest_rows(fed)
    await _refuse(fed, reaches, [each.sets for each in reaches], fewest)
    by_site = [each for each in reaches if each.analysis.site_by_site or each.plan.by_site]
    await _refuse(fed, by_site, [each.sets for each in by_site], fewest, " at one site", site_by_site=True)
    # A site that has nearly all the rows may be left alone with them: see `site_takes_part`.
    counts = [each.sets[:, 0].sum() for each in reaches]
    vote = await limits.vote_on_groups(fed, counts, SMALL_SITES_FACTOR * fewest)
    if (vote.kept & ~vote.whole).any():
        sets = [each.sets & own for each, own in zip(reaches, vote.own | ~vote.kept, strict=True)]
        await _refuse(fed, reaches, sets, fewest)

    models = [each for each in reaches if each.analysis.fits]
    rows = [each.sets[:, :1] for each in models]
    differ = await fed.any(OVERLAPS, any((a != b).any() for a, b in combinations(rows, 2)))
    models = models if differ or by_site else []
    for count, model in list(enumerate(models, 1))[1:]:
        earlier = {name for each in models[: count - 1] for name in each.plan.features}
        needed = ROWS_PER_FEATURE * len(earlier.intersection(model.plan.features))
        await _refuse(fed, models[:count], rows[:count], max(needed, fewest))

    for name in dict.fromkeys(name for each in reaches for name in each.plan.features):
        users = [each for each in reaches if name in each.plan.features]
        if len(users) < 2:
            continue
        present = [each.spread(_present(each.own.table, each.own.places[name])) for each in users]
        gaps = any((each.sets[:, 0] & ~marks).any() for each, marks in zip(users, present, strict=True))
        if await fed.any(OVERLAPS, gaps):
            sets = [each.sets & marks[:, None] for each, marks in zip(users, present, strict=True)]
            await _refuse(
                fed, users, await _summed(fed, users, sets), fewest, f" that have a value in {quote(name)}"
            )
        if len(fitting := [each for each in models if name in each.plan.features]) > 1:
            for marks in (await _kinds_of_value(fed, fitting, name)).T:
                sets = await _summed(fed, fitting, [each.sets[:, :1] & marks[:, None] for each in fitting])
                await _refuse(fed, fitting, sets, fewest, f" with a certain value of {quote(name)}")


async def _refuse(
    fed: Federation,
    reaches: Sequence[Reach],
    sets: Sequence[Flags],
    fewest: int,
    which: str = "",
    site_by_site: bool = False,
) -> None:
    if len(reaches) < 2:
        return
    owners = np.repeat(np.arange(len(sets)), [each.shape[1] for each in sets])
    if involved := await owners_that_isolate(fed, np.hstack(sets), owners, fewest, site_by_site):
        raise FederationError(
            f"the analyses {listing(reaches[at].analysis.name for at in involved)} differ by too few rows"
            f"{which}: a site could subtract their totals, and be left with those of fewer than {fewest} "
            "rows of the others. No row has been summed. Give them the same rows, with a `where` at the top "
            "of the study file that leaves out any gaps and rare values, or rows that differ by more"
            + "; or `drop` that column from one of them" * (bool(which) and not site_by_site)
            + '; or use a number of `folds`, since "sites" merges what is rare at one site'
            * any(reaches[at].analysis.site_by_site for at in involved)
        )


async def _summed(fed: Federation, reaches: Sequence[Reach], sets: Sequence[Flags]) -> list[Flags]:
    """Without the sets that are so small that their own analysis will hide them."""
    rows = np.hstack(sets).sum(axis=0)
    apart = np.repeat([each.analysis.site_by_site for each in reaches], widths := [s.shape[1] for s in sets])
    kept = np.where(apart, rows >= limits.fewest_rows(fed), (await limits.vote_on_groups(fed, rows)).own)
    return [each & part for each, part in zip(sets, np.split(kept, np.cumsum(widths)[:-1]), strict=True)]


async def _common_levels(fed: Federation, column: Candidate, among: Flags) -> Flags:
    """(rows, levels): the rows `among` those marked that hold each level which may be summed."""
    cells, fixed = column.cells, column.fixed
    keys = [str(fixed.code(word)) if fixed else value_key(word) for word in cells.levels]
    hashes = [zlib.crc32(key.encode(errors="replace")) % _BUCKETS for key in keys]
    buckets = np.where(among, np.array([*hashes, -1])[cells.codes], -1)
    vote = await limits.vote_on_groups(fed, np.bincount(buckets[buckets >= 0], minlength=_BUCKETS))
    common = np.flatnonzero(vote.kept)
    return np.asarray((buckets[:, None] == common) & vote.own[common])


async def _kinds_of_value(fed: Federation, models: Sequence[Reach], name: str) -> Flags:
    """(table's rows, kinds): each of a column's few values, or else those that are not zero."""
    columns = [cells_of(each.plan, each.own, each.analysis.columns, name) for each in models]
    if await fed.any(OVERLAPS, any(len(column.cells.levels) > MOST_GROUPS for column in columns)):
        marks = [np.abs(each.own.table.numbers[:, [each.own.places[name]]]) > 0 for each in models]
        return np.asarray(np.any([each.spread(m) for each, m in zip(models, marks, strict=True)], axis=0))
    codes = np.full(len(models[0].sets), -1, np.int32)
    levels: list[str] = []
    for each, column in zip(models, columns, strict=True):
        held = column.cells.codes >= 0
        codes[each.own.rows[held]] = column.cells.codes[held] + len(levels)
        levels += column.cells.levels
    joined = columns[0]._replace(cells=TextCells(codes, levels))
    return await _common_levels(fed, joined, codes >= 0)


def _thresholds(tree: Any, plan: ColumnPlan, own: OwnRows) -> Iterator[Flags]:
    """The rows that pass each comparison of a column with a number in a formula, which acts as a filter."""
    match tree:
        case [str(test), ["column", name], int(bound) | float(bound)] if test in _TESTS:
            if (column := find_column(plan.layout, name)) in own.places:
                yield _TESTS[test](numbers_in(own.table, own.places[str(column)]), bound)
        case [_, *arguments]:
            for each in arguments:
                yield from _thresholds(each, plan, own)


def _present(table: Table, j: int) -> Flags:
    return np.asarray(
        table.categories(j).codes >= 0 if stray_words(table, j) else ~np.isnan(numbers_in(table, j))
    )


def _spread(marks: Flags, own: OwnRows, rows: int) -> Flags:
    spread = np.zeros((rows, *marks.shape[1:]), bool)
    spread[own.rows] = marks
    return spread
