"""Merging the small cells of a table by groups, before they are summed.

Every cell must have none or enough rows outside each site. So must what the totals over all groups leave,
once the cells that are shown have been taken from them. Only votes are summed here: see `limits`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Flags, Ints
from ppdm_mpi.privacy import limits

#: The levels of a column that make up each line of the table.
Lines = list[list[int]]


async def merge_levels(fed: Federation, own: Sequence[Ints], totals: Sequence[Sequence[int]]) -> list[Lines]:
    """Join the levels that are thin in some group, with each other or the next rarest, until two are left.

    For each column, `own` counts this site's rows (groups, levels), and `totals` the federation's by level.
    """
    merged = [[[level] for level in range(len(rows))] for rows in totals]
    unsettled = [k for k, lines in enumerate(merged) if len(lines) > 2]
    while unsettled:
        thin = await _thin(fed, [cells_in(own[k], merged[k]) for k in unsettled])
        for k, marks in zip(unsettled, thin, strict=True):
            if marks.any():
                merged[k] = _joined(merged[k], np.asarray(marks.any(axis=0)), totals[k])
        unsettled = [
            k for k, marks in zip(unsettled, thin, strict=True) if marks.any() and len(merged[k]) > 2
        ]
    return merged


def cells_in(counts: Ints, lines: Lines) -> Ints:
    """The counts (groups, lines) from those by level."""
    return np.column_stack([counts[:, levels].sum(axis=1) for levels in lines])


def _joined(lines: Lines, thin: Flags, totals: Sequence[int]) -> Lines:
    order = sorted(
        range(len(lines)), key=lambda at: (not thin[at], sum(totals[level] for level in lines[at]))
    )
    # A few at a time, since the rarest together may be enough, and the others can then stay apart.
    count = min(max(2, int(thin.sum()) // 2), len(lines) - 1)
    joined = sorted(chain.from_iterable(lines[at] for at in order[:count]))
    return sorted([joined, *(lines[at] for at in order[count:])])


async def withheld_groups(fed: Federation, own: Sequence[Ints], sizes: Ints) -> list[Flags]:
    """For each column, the groups that are not summed: those with a thin cell, and the smallest others.

    `own` counts this site's rows (groups, kinds of value) in each column, and `sizes` the groups' in all.
    """
    withheld = [np.asarray(marks.any(axis=1)) for marks in await _thin(fed, own)]
    order = np.argsort(sizes, kind="stable")
    while unsettled := [k for k, marks in enumerate(withheld) if marks.any() and not marks.all()]:
        left = await _thin(fed, [own[k][withheld[k]].sum(axis=0) for k in unsettled])
        if not (exposed := list(compress(unsettled, map(np.any, left)))):
            break
        for k in exposed:
            withheld[k][order[withheld[k][order].argmin()]] = True
    return withheld


async def _thin(fed: Federation, own: Sequence[Ints]) -> list[Flags]:
    if not own:
        return []
    thin = ~await limits.none_or_enough(fed, np.concatenate([counts.ravel() for counts in own]))
    parts = np.split(thin, np.cumsum([counts.size for counts in own])[:-1])
    return [part.reshape(counts.shape) for part, counts in zip(parts, own, strict=True)]
