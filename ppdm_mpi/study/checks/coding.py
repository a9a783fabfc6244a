"""Whether some sites count their classes or categories from 0 and others from 1, as with 0/1 beside 1/2.

A site marks the columns whose values are just 0 to k - 1, or just 1 to k, and all learn how many sites have
set each mark. Where both are set, they learn whether any site has values that fit neither. Then the
sites in the minority are the odd ones.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppdm_mpi.data.cells import is_number, number_text, quote
from ppdm_mpi.data.column import Column
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.study.checks.findings import Kind, Suspicion

MARKS = Release(
    "codings",
    "All sites learned how many sites number each column from 0, and how many from 1.",
    optional=True,
)

#: Pairs of ways to number the same values.
_RIVALS = [(list(range(k)), list(range(1, k + 1))) for k in range(2, 6)] + [([0, 1], [-1, 1])]
#: The rows that a site needs of the number that the others lack, for that to mean anything.
_ROWS_A_VALUE = 5


async def compare_codings(
    fed: Federation, columns: Sequence[Column], table: Floats, unlike: Floats
) -> list[Suspicion]:
    """`unlike` says for each column how far this site's other columns are from the other sites'."""
    values = _as_numbers(columns, table)
    present = (~np.isnan(values)).sum(axis=0)
    rows = {code: (values == code).sum(axis=0) for code in range(-1, 6)}
    counts = [[np.array([rows[code] for code in codes]) for codes in pair] for pair in _RIVALS]
    fits = np.array([[each.sum(axis=0) == present for each in pair] for pair in counts])
    least = np.where([c.categories is None for c in columns], np.maximum(_ROWS_A_VALUE, present / 50), 1)
    uses = fits & [[each.min(axis=0) > 0 for each in pair] for pair in counts]
    uses &= [[rows[min({*one} - {*other})] >= least for one, other in (pair, pair[::-1])] for pair in _RIVALS]
    sites = await fed.sum_counts(MARKS, uses)
    rivalled = (sites[:, 0] > 0) & (sites[:, 1] > 0)
    uses &= np.stack([sites[:, 0] < sites[:, 1], sites[:, 1] <= sites[:, 0]], axis=1)
    rivalled[rivalled] = ~await fed.any(MARKS, ~(fits[:, 0] | fits[:, 1])[rivalled])
    found = []
    for pair, j in zip(*np.nonzero(rivalled & uses.any(axis=1)), strict=True):
        here, there = _RIVALS[pair][:: 1 if uses[pair, 0, j] else -1]
        text = (
            f"column {quote(columns[j].name)} holds {_codes(here)} here, but {_codes(there)} at other sites. "
            "If they mean the same, number them alike in all files"
        )
        found.append(Suspicion(Kind.CODING, columns[j].name, text, stops=bool(unlike[j] < 0.75)))
    return found


def _as_numbers(columns: Sequence[Column], table: Floats) -> Floats:
    """The table with each category as the number that it spells, and with gaps for words."""
    table = table.copy()
    for column, values in zip(columns, table.T, strict=True):
        if column.categories is not None:
            numbers = [float(level) if is_number(level) else np.nan for level in column.categories.levels]
            values[:] = np.array([*numbers, np.nan])[np.nan_to_num(values, nan=-1).astype(np.intp)]
    return table


def _codes(codes: Sequence[int]) -> str:
    return "/".join(number_text(float(code)) for code in codes)
