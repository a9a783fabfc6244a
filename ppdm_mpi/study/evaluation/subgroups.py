"""Agreeing on the subgroups of `--by`: a column's categories, or the quartiles of a measurement."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import number_text, quote
from ppdm_mpi.data.matching import find_column, no_such_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation import moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.study.agreement import vocabularies
from ppdm_mpi.study.agreement.vocabularies import Candidate, agree_on_values
from ppdm_mpi.study.describing import quantiles
from ppdm_mpi.study.evaluation.parts import Subgroups

KINDS = Release(
    "kind of the subgroup column",
    "All sites learned how many sites hold text, or many values, in the column of --by.",
)
RELEASES = (KINDS, *vocabularies.RELEASES, *moments.RELEASES, *quantiles.RELEASES)

MOST_SUBGROUPS = 50
#: A column of numbers with more values than this at any site is a measurement.
_MOST_CODES = 12


class Cells(NamedTuple):
    """One site's cells in the column of `--by`."""

    name: str
    categories: TextCells
    numbers: Floats

    @classmethod
    def of(cls, table: Table, schema: Schema, options: ColumnOptions, column: str) -> Cells:
        """The column's cells, with the missing values that the schema and the options name left out."""
        table, places = schema.align(table, options=options)
        if (name := find_column(table.header, column)) is None:
            raise table.error(no_such_column("--by", column, table.header))
        j = table.header.names.index(name)
        known = next((c.spellings for c in schema.columns if places[c.name] == j), None)
        if known is None:
            return cls(column, table.categories(j), table.numbers[:, j].copy())
        # A category of the model goes by its agreed name, however this site spells it.
        cells = table.categories(j, known)
        names = [word if (code := known.code(word)) < 0 else known.levels[code] for word in cells.levels]
        levels = list(dict.fromkeys(names))
        codes = np.array([*map(levels.index, names), -1], np.int32)[cells.codes]
        return cls(column, TextCells(codes, levels), np.full(len(table), np.nan))

    def of_rows(self, rows: Ints | None) -> Cells:
        codes = TextCells(self.categories.codes[rows], self.categories.levels)
        return Cells(self.name, codes, self.numbers[rows])


async def agree_on_subgroups(fed: Federation, cells: Cells, one_source: bool) -> Subgroups:
    has_text = bool(((cells.categories.codes >= 0) & ~np.isfinite(cells.numbers)).any())
    text, varied = await fed.sum_counts(KINDS, [has_text, len(cells.categories.levels) > _MOST_CODES])
    if varied and not text:
        return await _quartiles(fed, cells)

    def refuse(error: InputError) -> None:
        raise FederationError(f"--by {quote(cells.name)} has too many different values for subgroups")

    candidate = Candidate(cells.name, cells.categories, is_label=False, vouched=False, fixed=None)
    vocabulary = (await agree_on_values(fed, [candidate], one_source, True, refuse))[cells.name].vocabulary
    if len(vocabulary.levels) > MOST_SUBGROUPS:
        raise FederationError(
            f"--by {quote(cells.name)} gives {len(vocabulary.levels):,} subgroups, and the limit is "
            f"{MOST_SUBGROUPS}"
        )
    return Subgroups(vocabulary.levels, vocabulary.encode(cells.categories))


async def _quartiles(fed: Federation, cells: Cells) -> Subgroups:
    """Each subgroup runs up to and including a quartile."""
    X = cells.numbers[:, None]
    found = await quantiles.column_quantiles(fed, X, await moments.column_moments(fed, X), (0.25, 0.5, 0.75))
    cuts = np.unique(found[~np.isnan(found)]).tolist()
    ends = list(map(number_text, cuts))
    inner = [f"over {low}, up to {high}" for low, high in pairwise(ends)]
    names = [f"up to {ends[0]}", *inner, f"over {ends[-1]}"] if cuts else ["any"]
    return Subgroups(names, np.where(np.isnan(cells.numbers), -1, np.searchsorted(cuts, cells.numbers)))
