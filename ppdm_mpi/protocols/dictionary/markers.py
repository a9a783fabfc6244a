"""Finding the columns that only say which site a row is from, such as a machine's name or serial number.

An atom's mean of such a column gives away each site's share of that atom. For each column, all sites learn at
how many sites it varies, and at how many it is fixed away from the overall mean.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats

FEWEST_ROWS = 5  # with fewer, a column can be constant by chance

VARYING_SITES = Release(
    "sites at which a column varies", "All sites learned at how many sites each column is constant."
)


async def site_markers(fed: Federation, X: Floats, means: Floats) -> NDArray[np.bool_]:
    """(d,): the columns of X (n, d) that are constant at each site, but not the same at all."""
    if fed.site.count == 1:
        return np.zeros(X.shape[1], bool)
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    apart = (low == high) & ~np.isclose(low, means, rtol=1e-12, atol=0) & (len(X) >= FEWEST_ROWS)
    varying, fixed = await fed.sum_counts(VARYING_SITES, np.stack([low < high, apart]))
    return (varying == 0) & (fixed > 0)
