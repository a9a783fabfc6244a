"""Finding the columns that describe no regime: a site's name, a counter, or a label that was left in.

An atom's mean of a column that only names the site gives away each site's share of that atom. For each
column, all sites learn at how many sites it varies, is fixed away from the overall mean, counts rows or
units, or holds anything but 0 and 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Flags, Floats

FEWEST_ROWS = 5  # with fewer, a column can be constant by chance

VARYING_SITES = Release(
    "sites at which a column varies",
    "All sites learned at how many sites each column is constant, is a counter, or holds only 0 and 1.",
)


class Markers(NamedTuple):
    """Each is (d,)."""

    names_site: Flags  # constant at each site, but not the same at all
    counts: Flags  # a counter or a unit's number at half the sites where it varies, or more
    idle_flag: Flags  # only 0 or 1 everywhere, and constant at most sites


async def find_markers(fed: Federation, X: Floats, means: Floats, counting: Flags) -> Markers:
    """`counting` (d,) marks the columns of X (n, d) that count at this site."""
    low, high = np.fmin.reduce(X, initial=np.nan), np.fmax.reduce(X, initial=np.nan)
    apart = (low == high) & ~np.isclose(low, means, rtol=1e-12, atol=0) & (len(X) >= FEWEST_ROWS)
    measures = (low < 0) | (high > 1)
    for j in np.flatnonzero(~measures):
        measures[j] = (X[:, j] % 1 > 0).any()
    own = np.stack([low < high, apart, counting, measures])
    varying, fixed, counters, measuring = await fed.sum_counts(VARYING_SITES, own)
    return Markers(
        (varying == 0) & (fixed > 0),
        (counters > 0) & (2 * counters >= varying),
        (measuring == 0) & (2 * varying < fed.site.count),
    )
