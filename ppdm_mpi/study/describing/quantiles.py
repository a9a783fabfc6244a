"""Quantiles of the federation's columns, read off their summed histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.study.describing.histogram import Histogram
from ppdm_mpi.study.describing.histograms import HISTOGRAMS, column_histograms

RELEASES = (HISTOGRAMS,)


async def column_quantiles(fed: Federation, X: Floats, moments: Moments, shares: Sequence[float]) -> Floats:
    """The quantiles (columns, shares) of all sites' rows X. NaN where under a cell's rows lie beyond."""
    varying, rows = np.flatnonzero(moments.std > 0), int(moments.count.max(initial=0))
    found = np.where(moments.std == 0, moments.mean, np.nan)[:, None].repeat(len(shares), axis=1)
    for j, histogram in (await column_histograms(fed, X, varying, moments, rows, shares)).items():
        found[j] = [_quantile(histogram, share) if histogram.resolves(share) else np.nan for share in shares]
    beyond = np.outer(moments.count, np.minimum(shares, np.subtract(1, shares)))
    return np.where(beyond >= fed.min_rows - 1e-9, found, np.nan)


def _quantile(histogram: Histogram, share: float) -> float:
    """A round number near the quantile, within the cell that holds it.

    A value that many rows share has a very narrow cell, in which it is the roundest number.
    """
    rank = share * histogram.below[-1]
    cell = int(np.searchsorted(histogram.below, rank)) - 1
    (low, high), (before, after) = histogram.edges[cell : cell + 2], histogram.below[cell : cell + 2]
    value = float(low + (high - low) * (rank - before) / (after - before))
    reach = (high - low) / (1 if after - before >= 2 * histogram.fewest else 4)
    for digits in range(-math.ceil(math.log10(max(abs(low), abs(high)))) - 1, 400):
        for near in (round(value, digits), round(float(low + high) / 2, digits)):
            if low <= near <= high and abs(near - value) <= reach:
                return near + 0.0
    return value
