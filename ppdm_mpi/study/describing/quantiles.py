"""Quantiles of the federation's columns: read off their summed histograms, or else exact."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Words
from ppdm_mpi.numerics.scaling import Moments
from ppdm_mpi.study.describing.histogram import Histogram
from ppdm_mpi.study.describing.histograms import HISTOGRAMS, column_histograms

WHOLE = Release("whole numbers", "All sites learned which columns hold only whole numbers.")
RELEASES = (HISTOGRAMS,)
ORDER = Release(
    "exact quantiles", "All sites learned each column's exact quantiles, and the values near them."
)

#: A round of the exact search settles so many bits of a value.
_BITS = 4
_SIGN = np.uint64(1 << 63)


async def column_quantiles(
    fed: Federation, X: Floats, moments: Moments, shares: Sequence[float], fine: bool = False
) -> Floats:
    """The quantiles (columns, shares) of all sites' rows X. NaN where under a cell's rows lie beyond."""
    varying, rows = np.flatnonzero(moments.std > 0), int(moments.count.max(initial=0))
    found = np.where(moments.std == 0, moments.mean, np.nan)[:, None].repeat(len(shares), axis=1)
    for j, histogram in (await column_histograms(fed, X, varying, moments, rows, shares, fine)).items():
        found[j] = [_quantile(histogram, share) if histogram.resolves(share) else np.nan for share in shares]
    if fine:
        whole = ~await fed.any(WHOLE, (X % 1 > 0).any(axis=0))
        found[whole] = found[whole].round() + 0.0
    return _unless_thin(fed, found, moments, shares)


async def exact_quantiles(fed: Federation, X: Floats, moments: Moments, shares: Sequence[float]) -> Floats:
    """The same as NumPy's on the pooled rows. It finds single rows' values, so it is beyond the limits."""
    places = np.outer(np.maximum(moments.count - 1, 0), shares)
    ranks = np.hstack([np.floor(places), np.ceil(places)])
    wanted = ~np.isnan(np.tile(_unless_thin(fed, places, moments, shares), 2))
    columns = [np.sort(_keys(column[~np.isnan(column)])) for column in X.T]
    found = np.zeros(ranks.shape, np.uint64)
    for shift in range(64 - _BITS, -1, -_BITS) if columns else ():
        edges = found[..., None] + (np.arange(1, 1 << _BITS, dtype=np.uint64) << np.uint64(shift))
        below = np.array([keys.searchsorted(own) for keys, own in zip(columns, edges, strict=True)])
        totals = await fed.sum_counts(ORDER, below * wanted[..., None])
        found += (totals <= ranks[..., None]).sum(axis=2).astype(np.uint64) << np.uint64(shift)
    values = np.where(found >= _SIGN, found ^ _SIGN, ~found).view(np.float64)
    low, high = np.hsplit(np.where(wanted, values, np.nan), 2)
    return np.asarray(low + (high - low) * (places % 1))


def _keys(values: Floats) -> Words:
    """Whole numbers in the same order."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _unless_thin(fed: Federation, found: Floats, moments: Moments, shares: Sequence[float]) -> Floats:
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
