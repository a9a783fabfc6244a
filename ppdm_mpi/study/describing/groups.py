"""Agreeing on the groups of `stats --by`, before anything is summed.

All rows, less those of the groups, would be the rows that have no group. So these sit out altogether, and so
do those of a group that is too small to be summed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import counted, listing, quote
from ppdm_mpi.data.matching import ColumnPlan, find_column, no_such_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.own_rows import OwnRows
from ppdm_mpi.data.screening import screen_declared
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.options import Options, Text, option
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.agreement.vocabularies import Candidate, agree_on_values

MOST_GROUPS = 20
#: With more of the rows in groups that are too small, the column is taken for a measurement.
_MOST_RARE = 0.25


@dataclass(frozen=True)
class Grouping(Options):
    section = "Figures"

    by: str | None = option(None, "Describe each value of this column apart, and compare them", Text(), "COL")


class Groups(NamedTuple):
    column: str
    names: tuple[str, ...]
    #: Each row's place in `names`, or -1 if it sits out.
    codes: Ints


def cells_of(plan: ColumnPlan, own: OwnRows, options: ColumnOptions, by: str) -> Candidate:
    """The site's cells in the column `by`, with any values that the schema file lists for it."""
    name, declared = find_column(plan.layout, by), options.declared
    if name is None or name not in own.places:
        raise own.table.error(no_such_column("--by", by, own.table.header))
    kinds = {find_column(plan.layout, column): kind for column, kind in declared.columns.items()}
    listed = declared.classes if name == plan.label else kinds.get(name)
    fixed, j = listed if isinstance(listed, Vocabulary) else None, own.places[name]
    cells: TextCells = screen_declared(own.table, j, fixed) if fixed else own.table.categories(j)
    return Candidate(name, cells, is_label=False, vouched=True, fixed=fixed, accepted=name in plan.accepted)


async def agree_on_groups(fed: Federation, column: Candidate, one_source: bool) -> Groups:
    by, cells = f"--by {quote(column.name)}", column.cells
    varied = FederationError(
        f"{by} has too many different values: it takes up to {MOST_GROUPS} groups, with enough rows each"
    )
    if await fed.any(limits.SMALL_GROUPS, len(cells.levels) > 2 * MOST_GROUPS):
        raise varied

    def refuse(error: InputError) -> None:
        raise error

    values = (await agree_on_values(fed, [column], one_source, True, refuse))[column.name]
    names, rare = values.vocabulary.levels, int(values.rare_rows.sum())
    if len(names) > MOST_GROUPS or values.joined > _MOST_RARE * sum(values.counts.values()):
        raise varied
    if len(names) < 2:
        raise FederationError(f"{by} needs two values with at least {limits.fewest_rows(fed)} rows each")
    if rare:
        fed.site.warn(
            f"{counted(rare, 'row')} with {listing(values.rare)} in column {quote(column.name)} left out: "
            "other sites hold too few such rows to hide them in a total"
        )
    if gaps := int((cells.codes < 0).sum()):
        fed.site.warn(f"{counted(gaps, 'row')} without a value in column {quote(column.name)} left out")
    return Groups(
        column.name, names, np.where(values.rare_rows, -1, values.vocabulary.encode(cells).clip(-1))
    )
