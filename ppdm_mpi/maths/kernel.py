"""The Gaussian kernel exp(-|x - z|²/2σ²) and the Laplace kernel exp(-|x - z|/σ), in tiles that stay in cache.

With u = x/σ and v = z/σ, -|u - v|²/2 is [u, -|u|²/2, 1]·[v, 1, -|v|²/2], so a tile is one matrix product and
then one `exp` in place. A `KernelSpec` may map x and z by a metric first, and add features of other kinds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.threads import map_tiles

FAMILIES = ("gaussian", "laplace")

#: Kernel values in a tile, and the most centres that one spans.
TILE_VALUES = 1 << 16
TILE_CENTRES = 512

#: A coordinate beyond this many σ has kernel 0 with every centre, and its square must not overflow.
_FAR = 1e15
#: The product loses the digits of a short distance, and the Laplace kernel's square root would magnify that.
#: So where |u - v|² is under this share of |u|², it is summed again from the differences.
_NEAR = 1 / 256


class Additive(Protocol):
    """Features beside the kernel's, each between -1 and 1. Their weights have a plain ridge penalty."""

    def __len__(self) -> int: ...

    def __call__(self, X: Floats) -> Floats:
        """Their values (n, len) at the rows X, which no metric has mapped."""


@dataclass(frozen=True, eq=False)
class KernelSpec:
    """All that defines a kernel's features, but for the centres and σ."""

    family: str = "gaussian"
    #: Distances are taken between x·metric and z·metric: a matrix (d, r), or a factor (d,) for each column.
    metric: Floats | None = None
    additive: Additive | None = None

    @property
    def extra(self) -> int:
        """The number of additive features."""
        return 0 if self.additive is None else len(self.additive)

    def mapped(self, X: Floats) -> Floats:
        if self.metric is None:
            return X
        X = np.clip(X, -(_FAR**2), _FAR**2)
        return X * self.metric if self.metric.ndim == 1 else X @ self.metric


GAUSSIAN, LAPLACE = KernelSpec("gaussian"), KernelSpec("laplace")


class Kernel:
    """Any rows' features: their kernel values with the fixed `centres` (M, d), then any additive ones."""

    def __init__(
        self, centres: Floats, sigma: float, dtype: DTypeLike = np.float64, spec: KernelSpec = GAUSSIAN
    ) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.spec, self._sigma, self._laplace = spec, sigma, spec.family == "laplace"
        self._right = self._lifted(centres)
        self._right[:, -2:] = self._right[:, [-1, -2]]
        count, depth = self._right.shape
        # With many features the product outweighs the cache misses, and runs best on large tiles.
        growth = max(1, depth // 64)
        self._width = min(max(count, 1), TILE_CENTRES * growth)
        self.tile_rows = min(TILE_VALUES * growth**2 // self._width, 4096)

    def __len__(self) -> int:
        return len(self._right) + self.spec.extra

    @cached_property
    def rounding(self) -> float:
        """The relative error of a kernel value, which grows with the centres' distance from the origin."""
        return float(self._rounding(-2.0 * self._right[:, -1].min()))

    def rounding_at(self, X: Floats) -> Floats:
        """What each row's own distance from the origin adds to `rounding`."""
        with np.errstate(over="ignore", invalid="ignore"):
            mapped = self.spec.mapped(X)
            return self._rounding(np.einsum("ij,ij->i", mapped, mapped) / self._sigma**2)

    def _rounding(self, squares: Any) -> Floats:
        exponent = np.sqrt(squares / _NEAR) if self._laplace else squares
        return np.asarray(np.finfo(self.dtype).eps * (1 + exponent), np.float64)

    def tiles(self, X: Floats, centres: int | None = None) -> Iterator[tuple[slice, slice, NDArray[Any]]]:
        """Yield (rows, columns, their features) in one buffer: all, or the first `centres` centres'."""
        count = len(self._right) if centres is None else centres
        buffer = np.empty(min(len(X), self.tile_rows) * self._width, self.dtype)
        block = self.tile_rows * max(1, 1024 // self.tile_rows)
        for top in range(0, len(X), self.tile_rows):
            if top % block == 0:
                lifted = self._lifted(X[top : top + block])
            left = lifted[top % block :][: self.tile_rows]
            rows = slice(top, top + len(left))
            for first in range(0, count, self._width):
                right = self._right[first : min(first + self._width, count)]
                tile = buffer[: len(left) * len(right)].reshape(len(left), len(right))
                self._fill(tile, left, right)
                yield rows, slice(first, first + len(right)), tile
            if centres is None and self.spec.additive:
                yield (
                    rows,
                    slice(count, len(self)),
                    self.spec.additive(X[rows]).astype(self.dtype, copy=False),
                )

    def _fill(self, tile: NDArray[Any], left: NDArray[Any], right: NDArray[Any]) -> None:
        np.matmul(left, right.T, out=tile)
        if self._laplace:
            tile *= -2
            limits = -2 * _NEAR * left[:, -2]
            close = np.flatnonzero(tile.min(axis=1) <= limits)
            i, j = np.nonzero(tile[close] <= limits[close, None])
            step = max(1, TILE_VALUES // left.shape[1])
            for first in range(0, len(i), step):
                rows, columns = close[i[first : first + step]], j[first : first + step]
                gaps = left[rows, :-2] - right[columns, :-2]
                tile[rows, columns] = np.einsum("ij,ij->i", gaps, gaps)
            np.negative(np.sqrt(tile, out=tile), out=tile)
        elif self.rounding > 1e-3:  # σ is so small that rounding could make an exponent noticeably positive
            np.minimum(tile, 0, out=tile)
        np.exp(tile, out=tile)

    def matrix(self, X: Floats) -> NDArray[Any]:
        """All features of the rows X, whole."""
        K = np.empty((len(X), len(self)), self.dtype)
        for rows, columns, tile in self.tiles(X):
            K[rows, columns] = tile
        return K

    def gram(self, centres: Floats) -> NDArray[Any]:
        """k(Z, Z) for the kernel's own centres, then an identity block for any additive features."""
        K = np.eye(len(self), dtype=self.dtype)

        def fill(start: int, stop: int) -> None:
            for rows, columns, tile in self.tiles(centres[start:stop], centres=stop):
                K[start:stop][rows, columns] = tile
            K[:start, start:stop] = K[start:stop, :start].T

        for _ in map_tiles(fill, len(centres), 512):
            pass
        return K

    def times(self, X: Floats, weights: NDArray[Any]) -> Floats:
        """matrix(X)·weights, on this thread."""
        product, weights = np.zeros((len(X), weights.shape[1])), weights.astype(self.dtype, copy=False)
        for rows, columns, tile in self.tiles(X):
            product[rows] += tile @ weights[columns]
        return product

    def transposed_times(self, X: Floats, values: NDArray[Any]) -> Floats:
        """matrix(X)ᵀ·values, on this thread."""
        product, values = np.zeros((len(self), values.shape[1])), values.astype(self.dtype, copy=False)
        for rows, columns, tile in self.tiles(X):
            product[columns] += tile.T @ values[rows]
        return product

    def _lifted(self, X: Floats) -> NDArray[Any]:
        X = self.spec.mapped(X)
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
    """The function f(x) = Σ_m k(x, centres[m])·weights[m], with one output for each class.

    The weights of any additive features follow the centres'.
    """

    centres: Floats
    weights: Floats
    sigma: float
    spec: KernelSpec = GAUSSIAN

    def kernel(self, dtype: DTypeLike = np.float64) -> Kernel:
        return Kernel(self.centres, self.sigma, dtype, self.spec)

    def outputs(self, X: Floats) -> Floats:
        """f at the rows of X (n, d), on the rank's threads. Working memory does not grow with n."""
        kernel = self.kernel()
        outputs = np.empty((len(X), self.weights.shape[1]))

        def fill(start: int, stop: int) -> None:
            outputs[start:stop] = kernel.times(X[start:stop], self.weights)

        for _ in map_tiles(fill, len(X), rows_per_task(kernel, len(self.centres))):
            pass
        return outputs


def rows_per_task(kernel: Kernel, centres: int) -> int:
    """Whole tiles of rows that make a few milliseconds of work for one thread."""
    return kernel.tile_rows * max(1, (1 << 21) // (kernel.tile_rows * max(centres, 64)))
