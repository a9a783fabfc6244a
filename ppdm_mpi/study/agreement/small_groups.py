"""Small groups sit out before anything is summed: tiny sites, rare levels and lone values.

This is the third of the `limits`, as the agreement applies it. Each site tells only its own user what of its
own was left out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ppdm_mpi.data.cells import counted, listing, quote
from ppdm_mpi.data.column import indicators
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.agreement.vocabularies import Values

#: Beside one larger site, the others take part if they have so many times the fewest rows of a group.
SMALL_SITES_FACTOR = 5

Warn = Callable[[str], None]


async def site_takes_part(fed: Federation, own_rows: int, all_rows: int) -> bool:
    """False if the largest site could isolate this one's rows, and is better off alone."""
    if not fed.limited:
        return True
    fewest, outside = limits.fewest_rows(fed), all_rows - own_rows
    dominates = outside < SMALL_SITES_FACTOR * fewest <= own_rows
    alone, too_few = await fed.any(limits.SMALL_GROUPS, [dominates, 0 < outside < fewest])
    if too_few and not alone:
        raise FederationError(
            f"the sites hold only {counted(all_rows, 'row')}, and one of them could work out the others' "
            "from any total. Bring in more rows, or add --allow-row-sharing if that is permitted"
        )
    if alone and own_rows and not dominates:
        fed.site.warn(
            f"its {counted(own_rows, 'row')} sit out: the sites beside the largest hold fewer than "
            f"{SMALL_SITES_FACTOR * fewest} together, which that site could work out from the totals"
        )
    return dominates or not alone


def may_stand_alone(fed: Federation, rows: int) -> bool:
    """Whether this site's rows are enough for sums of their own."""
    if is_small := fed.limited and 0 < rows < limits.fewest_for_figures(fed):
        fed.site.warn(
            f"its {counted(rows, 'row')} sit out: the formula's `site` shows each site's own totals, which "
            f"would give away fewer than {limits.fewest_for_figures(fed)} rows"
        )
    return not is_small


def join_rare_levels(schema: Schema, X: Floats, values: Mapping[str, Values], warn: Warn) -> None:
    """Give the rows of X whose level is too rare their column's commonest, or a code of their own."""
    starts = np.cumsum([0, *(len(column.fill) for column in schema.columns)])
    for column, start in zip(schema.columns, starts, strict=False):
        if column.categories is None or not (agreed := values[column.name]).rare_rows.any():
            continue
        levels = column.categories.levels
        if column.is_wide:
            X[agreed.rare_rows, start] = len(levels)
            continue
        commonest = max(levels, key=agreed.counts.__getitem__)
        ones = [level == commonest for level in levels[indicators(len(levels))]]
        X[agreed.rare_rows, start : start + len(ones)] = ones
        many = len(agreed.rare) > 1
        verbs = "are too rare to be summed, and count" if many else "is too rare to be summed, and counts"
        warn(
            f"in column {quote(column.name)}, {listing(agreed.rare)} "
            f"({counted(int(agreed.rare_rows.sum()), 'row')}) {verbs} as {quote(commonest)}"
        )


async def hide_lone_values(
    fed: Federation, X: Floats, columns: Ints, names: Sequence[str], warn: Warn
) -> list[str]:
    """Change the values of these columns of X that a total would show, such as a flag that one row has.

    They are the values that are present, those that are not zero, and those that differ from the site's usual
    one. Too few of a kind become missing, zero, or the usual value. It gives the names of the columns in
    which this site's rows now have other numbers.
    """
    if not fed.limited:
        return []
    counts = limits.count_unusual(X, columns, limits.fewest_rows(fed))
    lone = (counts > 0) & ~(await limits.vote_on_groups(fed, counts)).own
    changed = np.flatnonzero(lone.any(axis=0)).tolist()
    for place in changed:
        column = X[:, columns[place]]
        present, not_zero, _ = lone[:, place]
        column[~np.isnan(column)] = (
            np.nan if present else 0.0 if not_zero else limits.usual_values(column[:, None])[0]
        )
    if changed:
        warn(
            f"a total would show the few values that stand out in {listing([names[j] for j in changed])}, so "
            "they count as the column's usual value, or as missing"
        )
    return [names[place] for place in changed if not lone[0, place]]
