"""Flags that other flags determine in all but a few rows are left out, before any product is summed.

If the flags a and b differ in one row, then Σ(a - b)·x is that row's x, and every covariance or Hessian holds
it. So does one with a set of flags that add up to 1 in all rows but one. The sites vote on each pair of
flags, as equals and as opposites, and on each run of neighbouring flags, as the indicators of one category.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.data.table import row_tiles
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.privacy import limits

#: The vote grows with the square of their number, so further flags are not looked at.
MOST_FLAGS = 256


async def without_near_copies(fed: Federation, data: SiteData) -> SiteData:
    """A category's indicators count as flags, but one of several levels is never left out."""
    schema, moments, variables = data.schema, data.moments, data.schema.variables
    assert moments is not None
    flags = np.flatnonzero(moments.are_of_flags & (moments.std > 0))[:MOST_FLAGS]
    may_go = (np.bincount(variables)[variables] == 1)[flags]
    if not (fed.limited and len(flags) > 1 and may_go.any()):
        return data
    first, last = np.triu_indices(len(flags), 1)
    exceptions = _exceptions(data.X, flags, moments.mean[flags], first, last)
    gone: set[int] = set()
    equal, opposite, run = ~await limits.none_or_enough(fed, exceptions)
    related: list[Sequence[int]] = [(first[k], last[k]) for k in np.flatnonzero(equal | opposite)]
    related += [range(first[k], last[k] + 1) for k in np.flatnonzero(run)]
    for members in related:
        if gone.isdisjoint(members) and (candidates := [k for k in members if may_go[k]]):
            gone.add(candidates[-1])
    if not gone:
        return data

    places = variables[flags[sorted(gone)]]
    line = (
        "left out, since they repeat other columns in all but a few rows, which a total would give away: "
        f"{listing([schema.columns[j].name for j in places])}"
    )
    fed.site.announce(line)
    columns = tuple(column for j, column in enumerate(schema.columns) if j not in places)
    kept = ~np.isin(variables, places)
    return replace(
        data,
        schema=replace(schema, columns=columns, warnings=(*schema.warnings, line)),
        X=data.X.compress(kept, axis=1),
        moments=Moments(*(values[kept] for values in vars(moments).values())),
    )


def _exceptions(X: Floats, flags: Ints, means: Floats, first: Ints, last: Ints) -> Ints:
    """(3, pairs): about the rows in which a = b fails, a + b = 1, and a + … + b = 1. A gap is the mean."""
    sums, products = np.zeros(len(flags)), np.zeros((len(flags), len(flags)))
    for rows in row_tiles(len(X), len(flags)):
        values = X[rows][:, flags]
        values = np.where(np.isnan(values), means, values)
        sums += values.sum(axis=0)
        products += values.T @ values

    squares, crossed = products[first, first] + products[last, last], 2 * products[first, last]
    before, corner = np.r_[0, sums.cumsum()], np.pad(products.cumsum(axis=0).cumsum(axis=1), (1, 0))
    run_squares = corner[last + 1, last + 1] - 2 * corner[first, last + 1] + corner[first, first]
    squared_errors = [
        squares - crossed,
        squares + crossed - 2 * (sums[first] + sums[last]) + len(X),
        run_squares - 2 * (before[last + 1] - before[first]) + len(X),
    ]
    return np.ceil(np.round(squared_errors, 3)).astype(np.int64)
