"""Federation-wide count, mean and deviation of each column.

    n = Σ 1,   m = Σ x / n,   mean = m + Σ (x - m) / n,   variance = Σ (x - m)² / n - (mean - m)²

The second pass is centred, so an offset such as a timestamp's costs no digits. All sites learn every
column's count, and the sums of those with at least `min_rows` values. The others are never summed.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.scaling import Moments

# Values in a tile: it stays in cache, and has so few rows that adding them one by one is accurate.
TILE_VALUES = 1 << 16
TILE_ROWS = 1 << 11

_SENTENCE = "All sites learned each feature's count, mean and deviation over the whole federation."
COUNTS = Release("column counts", _SENTENCE)
SUMS = Release("column sums", _SENTENCE, rows="min-rows")
DEVIATIONS = Release("column deviations", _SENTENCE, rows="min-rows")
RELEASES = (COUNTS, SUMS, DEVIATIONS)


async def column_moments(fed: Federation, X: Floats) -> Moments:
    """The moments of all sites' rows X (rows, columns), in which NaN is a missing value."""
    own_count, own_sum = _counts_and_sums(X)
    count = await fed.sum_counts(COUNTS, own_count.astype(np.int64))
    released = count >= max(fed.min_rows, 1)
    rows = count[released]

    mean = np.zeros(X.shape[1])
    mean[released] = await fed.sum_exact(SUMS, _finite(own_sum, released)) / rows
    own_powers = _finite(_centred_powers(X, mean), released)
    offset, square = await fed.sum_exact(DEVIATIONS, own_powers) / rows

    mean[released] += offset
    mean[~released] = np.nan
    std = np.full(X.shape[1], np.nan)
    std[released] = np.sqrt(np.maximum(square - offset**2, 0))
    return Moments(count, mean, std)


def _tiles(X: Floats) -> Iterator[Floats]:
    rows = min(TILE_ROWS, max(TILE_VALUES // max(X.shape[1], 1), 16))
    return (X[start : start + rows] for start in range(0, len(X), rows))


@np.errstate(over="ignore", invalid="ignore")
def _counts_and_sums(X: Floats) -> Floats:
    totals = np.zeros((2, X.shape[1]))
    for tile in _tiles(X):
        sums = np.einsum("ij->j", tile, dtype=np.float64)
        totals[0] += len(tile)
        if np.isnan(sums).any():
            missing = np.isnan(tile)
            totals[0] -= missing.sum(axis=0)
            sums = np.einsum("ij->j", np.where(missing, 0.0, tile), dtype=np.float64)
        totals[1] += sums
    return totals


@np.errstate(over="ignore", invalid="ignore")
def _centred_powers(X: Floats, centre: Floats) -> Floats:
    """Σ (x - centre) and Σ (x - centre)², of shape (2, columns)."""
    totals = np.zeros((2, X.shape[1]))
    for tile in _tiles(X):
        centred = tile - centre
        sums = np.einsum("ij->j", centred)
        if np.isnan(sums).any():
            centred[np.isnan(centred)] = 0.0
            sums = np.einsum("ij->j", centred)
        totals[0] += sums
        totals[1] += np.einsum("ij,ij->j", centred, centred)
    return totals


def _finite(sums: Floats, released: np.ndarray) -> Floats:
    """The sums of the released columns, refusing any that overflowed."""
    overflowed = released & ~np.isfinite(np.atleast_2d(sums)).all(axis=0)
    if overflowed.any():
        raise InputError(
            f"feature {overflowed.argmax()} (counting from 0) holds infinity, or values so large that their "
            "squares overflow; rescale or drop it"
        )
    return sums[..., released]
