"""Kernel values and their products in NumPy, in tiles that stay in cache. `fused` is the compiled twin.

Points come in units of σ, each followed by -|u|²/2. Then -|u - v|²/2 is [u, -|u|²/2, 1]·[v, 1, -|v|²/2], so a
tile is one matrix product, and then a few steps in place.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats

Array = NDArray[Any]

#: Kernel values in a tile, and the most centres that one spans.
TILE_VALUES = 1 << 16
TILE_CENTRES = 512
#: The product loses the digits of a short distance, and the Laplace kernel's square root would magnify that.
#: So where |u - v|² is under this share of |u|², it is summed again from the differences.
NEAR = 1 / 256


class Tiles:
    """The kernel values K between any points and the fixed `centres`."""

    def __init__(self, centres: Array, laplace: bool) -> None:
        self.centres, self.laplace, self.dtype = centres, laplace, centres.dtype
        # With many features the product outweighs the cache misses, and runs best on large tiles.
        growth = max(1, centres.shape[1] // 64)
        self.width = min(max(len(centres), 1), TILE_CENTRES * growth)
        self.height = min(TILE_VALUES * growth**2 // self.width, 4096)

    def of(self, points: Array, count: int) -> Iterator[tuple[slice, slice, Array]]:
        """Yield (rows, columns, K[rows, columns]) for the first `count` centres, in one buffer."""
        points = np.insert(points, points.shape[1], 1, axis=1)
        buffer = np.empty(min(len(points), self.height) * self.width, self.dtype)
        for rows in spans(len(points), self.height):
            for columns in spans(count, self.width):
                left, right = points[rows], self._right[columns]
                tile = buffer[: len(left) * len(right)].reshape(len(left), len(right))
                np.matmul(left, right.T, out=tile)
                if self.laplace:
                    _to_minus_distances(tile, left, right)
                elif self._exponents_may_round_up:
                    np.minimum(tile, 0, out=tile)
                yield rows, columns, np.exp(tile, out=tile)

    def times(self, points: Array, weights: Array) -> Floats:
        """K·weights."""
        product, weights = np.zeros((len(points), weights.shape[1])), weights.astype(self.dtype, copy=False)
        for rows, columns, tile in self.of(points, len(self.centres)):
            product[rows] += tile @ weights[columns]
        return product

    def transposed_times(self, points: Array, values: Array) -> Floats:
        """Kᵀ·values."""
        product, values = (
            np.zeros((len(self.centres), values.shape[1])),
            values.astype(self.dtype, copy=False),
        )
        for rows, columns, tile in self.of(points, len(self.centres)):
            product[columns] += tile.T @ values[rows]
        return product

    def residuals(
        self, points: Array, weights: Array, targets: Array, row_weights: Floats
    ) -> tuple[Floats, Floats]:
        """R = row_weights·(targets - K·weights), and Kᵀ·R, from one evaluation of K."""
        errors, product = np.empty(targets.shape), np.zeros(weights.shape)
        weights, height = weights.astype(self.dtype, copy=False), max(128, self.height)
        buffer = np.empty((min(height, len(points)), len(self.centres)), self.dtype)
        for some in spans(len(points), height):
            K = buffer[: some.stop - some.start]
            for rows, columns, tile in self.of(points[some], len(self.centres)):
                K[rows, columns] = tile
            errors[some] = (targets[some] - K @ weights) * row_weights[some, None]
            product += K.T @ errors[some].astype(self.dtype)
        return errors, product

    @cached_property
    def _right(self) -> Array:
        return np.insert(self.centres, -1, 1, axis=1)

    @cached_property
    def _exponents_may_round_up(self) -> bool:
        """Whether σ is so small that rounding could make an exponent noticeably positive."""
        return bool(np.finfo(self.dtype).eps * -self.centres[:, -1].min() > 5e-4)


def spans(count: int, step: int) -> Iterator[slice]:
    """range(count), in slices of at most `step`."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _to_minus_distances(tile: Array, left: Array, right: Array) -> None:
    """Turn each -|u - v|²/2 into -|u - v|."""
    tile *= -2
    limits = -2 * NEAR * left[:, -2]
    close = np.flatnonzero(tile.min(axis=1) < limits)
    i, j = np.nonzero(tile[close] < limits[close, None])
    for some in spans(len(i), max(1, TILE_VALUES // left.shape[1])):
        rows, columns = close[i[some]], j[some]
        gaps = left[rows, :-2] - right[columns, :-2]
        tile[rows, columns] = np.einsum("ij,ij->i", gaps, gaps)
    np.negative(np.sqrt(tile, out=tile), out=tile)
