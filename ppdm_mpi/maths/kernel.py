"""The Gaussian kernel k(x, z) = exp(-|x - z|² / 2σ²), in tiles that stay in cache.

With u = x/σ and v = z/σ the exponent is [u, -|u|²/2, 1]·[v, 1, -|v|²/2], so a tile is one matrix product and
one `exp` in place.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.threads import map_tiles

#: Kernel values in a tile, and the most centres that one spans.
TILE_VALUES = 1 << 16
TILE_CENTRES = 512

#: A coordinate beyond this many σ has kernel 0 with every centre, and its square must not overflow.
_FAR = 1e15


class Kernel:
    """Kernel values between any rows and the fixed `centres` (M, d)."""

    def __init__(self, centres: Floats, sigma: float, dtype: DTypeLike = np.float64) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self._sigma = sigma
        self._right = self._lifted(centres)
        self._right[:, -2:] = self._right[:, [-1, -2]]
        count, depth = self._right.shape
        # With many features the product outweighs the cache misses, and runs best on large tiles.
        growth = max(1, depth // 64)
        self._width = min(max(count, 1), TILE_CENTRES * growth)
        self.tile_rows = min(TILE_VALUES * growth**2 // self._width, 4096)

    @property
    def rounding(self) -> float:
        """The relative error of a kernel value, which grows with the centres' distance from the origin."""
        return float(np.finfo(self.dtype).eps * (1 - 2 * self._right[:, -1].min()))

    def tiles(self, X: Floats, centres: int | None = None) -> Iterator[tuple[slice, slice, NDArray[Any]]]:
        """Yield (rows, columns, k(X[rows], Z[columns])) for the first `centres` centres, in one buffer."""
        centres = len(self._right) if centres is None else centres
        buffer = np.empty(min(len(X), self.tile_rows) * self._width, self.dtype)
        block = self.tile_rows * max(1, 1024 // self.tile_rows)
        for top in range(0, len(X), self.tile_rows):
            if top % block == 0:
                lifted = self._lifted(X[top : top + block])
            left = lifted[top % block :][: self.tile_rows]
            for first in range(0, centres, self._width):
                right = self._right[first : min(first + self._width, centres)]
                tile = buffer[: len(left) * len(right)].reshape(len(left), len(right))
                np.matmul(left, right.T, out=tile)
                if self.rounding_matters:
                    np.minimum(tile, 0, out=tile)
                yield slice(top, top + len(left)), slice(first, first + len(right)), np.exp(tile, out=tile)

    @cached_property
    def rounding_matters(self) -> bool:
        """Whether σ is so small that rounding could make an exponent noticeably positive."""
        return self.rounding > 1e-3

    def matrix(self, X: Floats) -> NDArray[Any]:
        """k(X, Z), whole."""
        K = np.empty((len(X), len(self._right)), self.dtype)
        for rows, columns, tile in self.tiles(X):
            K[rows, columns] = tile
        return K

    def gram(self, centres: Floats) -> NDArray[Any]:
        """k(Z, Z) for the kernel's own centres, from one triangle, on the rank's threads."""
        K = np.empty((len(centres), len(centres)), self.dtype)

        def fill(start: int, stop: int) -> None:
            for rows, columns, tile in self.tiles(centres[start:stop], centres=stop):
                K[start:stop][rows, columns] = tile
            K[:start, start:stop] = K[start:stop, :start].T

        for _ in map_tiles(fill, len(centres), 512):
            pass
        return K

    def times(self, X: Floats, weights: NDArray[Any]) -> Floats:
        """k(X, Z)·weights, on this thread."""
        product = np.zeros((len(X), weights.shape[1]))
        for rows, columns, tile in self.tiles(X):
            product[rows] += tile @ weights[columns]
        return product

    def _lifted(self, X: Floats) -> NDArray[Any]:
        lifted = np.empty((len(X), X.shape[1] + 2), self.dtype)
        scaled = lifted[:, :-2]
        with np.errstate(over="ignore"):
            np.multiply(X, 1 / self._sigma, out=scaled, casting="same_kind")
            squares = np.einsum("ij,ij->i", scaled, scaled)
        if squares.max(initial=0) > _FAR**2:
            np.clip(scaled, -_FAR, _FAR, out=scaled)
            squares = np.einsum("ij,ij->i", scaled, scaled)
        lifted[:, -2], lifted[:, -1] = -0.5 * squares, 1
        return lifted


@dataclass(frozen=True)
class KernelModel:
    """The function f(x) = Σ_m k(x, centres[m])·weights[m], with one output for each class."""

    centres: Floats
    weights: Floats
    sigma: float

    def outputs(self, X: Floats) -> Floats:
        """f at the rows of X (n, d), on the rank's threads. Working memory does not grow with n."""
        kernel = Kernel(self.centres, self.sigma)
        outputs = np.empty((len(X), self.weights.shape[1]))

        def fill(start: int, stop: int) -> None:
            outputs[start:stop] = kernel.times(X[start:stop], self.weights)

        for _ in map_tiles(fill, len(X), rows_per_task(kernel, len(self.centres))):
            pass
        return outputs


def rows_per_task(kernel: Kernel, centres: int) -> int:
    """Whole tiles of rows that make a few milliseconds of work for one thread."""
    return kernel.tile_rows * max(1, (1 << 21) // (kernel.tile_rows * max(centres, 64)))
