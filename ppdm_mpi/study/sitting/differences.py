"""The limits across a study's analyses: no difference of their totals may rest on a few rows.

Before any row is summed, each site works out which of its rows each analysis will take. Then the sites look
for a combination of totals that isolates some (see `overlaps`):

1. among the totals over each analysis's rows, groups, classes and the thresholds in its formula;
2. among the same totals of each column with gaps, which rest on the rows that have a value;
3. among the models' totals of each category and flag.

Totals of many columns over a few rows hint at who those are, even if they are enough for one column. So the
rows of analyses must also differ by none, or by five for each column that they share.
"""

from __future__ import annotations

import operator
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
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
from ppdm_mpi.privacy.overlaps import OVERLAPS, isolating, owners_that_isolate, signed_combinations
from ppdm_mpi.study.agreement.small_groups import SMALL_SITES_FACTOR
from ppdm_mpi.study.agreement.vocabularies import Candidate
from ppdm_mpi.study.describing.groups import MOST_GROUPS, cells_of
from ppdm_mpi.study.sitting.analyses import Analysis
from ppdm_mpi.study.validation.folding import SITE_FACTOR

_BUCKETS = 2048
_TESTS = ORDERS | {"==": operator.eq, "!=": operator.ne}

_DROP = "; or `drop` that column from one of them"
_FEWER = "; or `drop` columns from one of them"
_FOLDS = '; or use a number of `folds`, since "sites" merges what is rare at one site'


@dataclass(frozen=True)
class Reach:
    """The rows of a site's table that an analysis takes."""

    analysis: Analysis
    plan: ColumnPlan
    own: OwnRows
    #: (table's rows, sets): all that it takes, and then those of each group or class that it sums apart.
    sets: Flags

    @property
    def rows(self) -> Flags:
        return self.sets[:, 0]

    def spread(self, marks: Flags) -> Flags:
        """Marks of its `own` rows, as marks of the table's."""
        return _spread(marks, self.own, len(self.sets))


async def reach_of(fed: Federation, analysis: Analysis, plan: ColumnPlan, own: OwnRows, rows: int) -> Reach:
    """The table has `rows`, of which the agreement's first steps have left `own`."""
    fewest = SITE_FACTOR * limits.fewest_rows(fed) if analysis.site_by_site else 0
    fewest = max(fewest, limits.fewest_for_figures(fed) if plan.by_site else 0)
    taken, sets = np.full(len(own.rows), len(own.rows) >= fewest), []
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
    await _refuse(fed, reaches, [each.sets for each in reaches])
    by_site = [each for each in reaches if each.analysis.site_by_site or each.plan.by_site]
    await _refuse(fed, by_site, [each.sets for each in by_site], " at one site", site_by_site=True)
    # A site that has nearly all the rows may be left alone with them: see `site_takes_part`.
    counts = [each.rows.sum() for each in reaches]
    vote = await limits.vote_on_groups(fed, counts, SMALL_SITES_FACTOR * limits.fewest_rows(fed))
    if (vote.kept & ~vote.whole).any():
        sets = [each.sets & own for each, own in zip(reaches, vote.own | ~vote.kept, strict=True)]
        await _refuse(fed, reaches, sets)

    models = [each for each in reaches if each.analysis.fits]
    if not (by_site or await _rows_differ(fed, models)):
        models = []
    for name in dict.fromkeys(name for each in reaches for name in each.plan.features):
        await _refuse_by_gaps(fed, [each for each in reaches if name in each.plan.features], name)
        await _refuse_by_value(fed, [each for each in models if name in each.plan.features], name)
    if await _rows_differ(fed, reaches):
        await _refuse_too_much_detail(fed, reaches)


async def _rows_differ(fed: Federation, reaches: Sequence[Reach]) -> bool:
    return bool(await fed.any(OVERLAPS, any((a.rows != b.rows).any() for a, b in pairwise(reaches))))


async def _refuse_by_gaps(fed: Federation, reaches: Sequence[Reach], name: str) -> None:
    if len(reaches) < 2:
        return
    present = [each.spread(_present(each.own.table, each.own.places[name])) for each in reaches]
    gaps = any((each.rows & ~marks).any() for each, marks in zip(reaches, present, strict=True))
    if await fed.any(OVERLAPS, gaps):
        sets = [each.sets & marks[:, None] for each, marks in zip(reaches, present, strict=True)]
        await _refuse(fed, reaches, await _summed(fed, reaches, sets), f" that have a value in {quote(name)}")


async def _refuse_by_value(fed: Federation, models: Sequence[Reach], name: str) -> None:
    if len(models) < 2:
        return
    for marks in (await _kinds_of_value(fed, models, name)).T:
        sets = await _summed(fed, models, [(each.rows & marks)[:, None] for each in models])
        await _refuse(fed, models, sets, f" with a certain value of {quote(name)}")


async def _refuse_too_much_detail(fed: Federation, reaches: Sequence[Reach]) -> None:
    """It tries the sums and differences of the analyses' rows, and those of one less a group of another."""
    sets = np.hstack([each.sets for each in reaches])
    owners = np.repeat(np.arange(len(reaches)), [each.sets.shape[1] for each in reaches])
    is_group, single = np.diff(owners, prepend=-1) == 0, np.eye(len(owners), dtype=np.int64)
    differences = single[~is_group, None] - single[is_group]
    weights = np.vstack([signed_combinations(len(reaches)) @ single[~is_group], *differences])

    by_columns = defaultdict(list)
    for combination in weights:
        if len(involved := set(owners[combination != 0].tolist())) > 1:
            shared = frozenset.intersection(*(frozenset(reaches[at].plan.features) for at in involved))
            by_columns[shared].append(combination)
    for shared, combinations in by_columns.items():
        if (needed := ROWS_PER_FEATURE * len(shared)) <= limits.fewest_rows(fed):
            continue
        as_detailed = np.array([shared <= set(each.plan.features) for each in reaches])[owners]
        thin = await isolating(fed, sets[:, as_detailed], np.array(combinations)[:, as_detailed], needed)
        if thin.any():
            involved_here = [reaches[at] for at in np.unique(owners[combinations[thin.argmax()] != 0])]
            raise _too_close(involved_here, needed, f" for the {len(shared)} columns that they share", _FEWER)


async def _refuse(
    fed: Federation,
    reaches: Sequence[Reach],
    sets: Sequence[Flags],
    which: str = "",
    site_by_site: bool = False,
) -> None:
    """Each analysis has its `sets` (table's rows, sets). `which` says what their rows have in common."""
    if len(reaches) < 2:
        return
    owners, fewest = (
        np.repeat(np.arange(len(sets)), [each.shape[1] for each in sets]),
        limits.fewest_rows(fed),
    )
    if places := await owners_that_isolate(fed, np.hstack(sets), owners, fewest, site_by_site):
        involved = [reaches[at] for at in places]
        remedy = _DROP if which and not site_by_site else ""
        raise _too_close(
            involved, fewest, which, remedy + _FOLDS * any(r.analysis.site_by_site for r in involved)
        )


def _too_close(reaches: Sequence[Reach], fewest: int, which: str, remedy: str) -> FederationError:
    return FederationError(
        f"the analyses {listing(each.analysis.name for each in reaches)} differ by too few rows{which}: a "
        f"site could subtract their totals, and be left with those of fewer than {fewest} rows of the "
        "others. No row has been summed. Give them the same rows, with a `where` at the top of the study "
        f"file that leaves out any gaps and rare values, or rows that differ by more{remedy}"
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
