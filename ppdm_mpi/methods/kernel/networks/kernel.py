"""The Gaussian kernel exp(-|x - z|²/2σ²) and the Laplace kernel exp(-|x - z|/σ), and models made of them.

A `KernelSpec` may map x and z by a metric first, and add features of other kinds. The values themselves come
from `fused` where it is compiled, and else from `tiles`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ppdm_mpi.methods.kernel.networks.fused import tiles_for
from ppdm_mpi.methods.kernel.networks.tiles import NEAR, spans
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import map_tiles

FAMILIES = ("gaussian", "laplace")

#: A coordinate beyond this many σ has kernel 0 with every centre, and its square must not overflow.
_FAR = 1e15
#: Rows are scaled and handed on so many at a time, or fewer if they would hold over _BATCH_VALUES numbers.
_BATCH_ROWS = 4096
_BATCH_VALUES = 1 << 18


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


GAUSSIAN = KernelSpec("gaussian")


class Kernel:
    """Any rows' features: their kernel values with the fixed `centres` (M, d), then any additive ones."""

    def __init__(
        self, centres: Floats, sigma: float, dtype: DTypeLike = np.float64, spec: KernelSpec = GAUSSIAN
    ) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.spec, self._sigma, self._laplace = spec, sigma, spec.family == "laplace"
        self._tiles = tiles_for(self._points(centres), self._laplace)
        self._count, self.tile_rows = len(centres), self._tiles.height
        rows = min(_BATCH_ROWS, _BATCH_VALUES // (1 + centres.shape[1] + spec.extra))
        self._batch = self.tile_rows * max(1, rows // self.tile_rows)

    def __len__(self) -> int:
        return self._count + self.spec.extra

    @cached_property
    def rounding(self) -> float:
        """The relative error of a kernel value, which grows with the centres' distance from the origin."""
        return float(self._rounding(-2.0 * self._tiles.centres[:, -1].min()))

    def rounding_at(self, X: Floats) -> Floats:
        """What each row's own distance from the origin adds to `rounding`."""
        with np.errstate(over="ignore", invalid="ignore"):
            mapped = self.spec.mapped(X)
            return self._rounding(np.einsum("ij,ij->i", mapped, mapped) / self._sigma**2)

    def _rounding(self, squares: Any) -> Floats:
        exponent = np.sqrt(squares / NEAR) if self._laplace else squares
        return np.asarray(np.finfo(self.dtype).eps * (1 + exponent), np.float64)

    def tiles(self, X: Floats, centres: int | None = None) -> Iterator[tuple[slice, slice, NDArray[Any]]]:
        """Yield (rows, columns, their features) in one buffer: all, or the first `centres` centres'."""
        for batch in spans(len(X), self._batch):
            top, count = batch.start, self._count if centres is None else centres
            for rows, columns, tile in self._tiles.of(self._points(X[batch]), count):
                yield slice(top + rows.start, top + rows.stop), columns, tile
            if centres is None and self.spec.additive:
                yield batch, slice(count, len(self)), self.spec.additive(X[batch])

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
        product, M = np.empty((len(X), weights.shape[1])), self._count
        for rows in spans(len(X), self._batch):
            product[rows] = self._tiles.times(self._points(X[rows]), weights[:M])
            if self.spec.additive:
                product[rows] += self.spec.additive(X[rows]) @ weights[M:]
        return product

    def transposed_times(self, X: Floats, values: NDArray[Any]) -> Floats:
        """matrix(X)ᵀ·values, on this thread."""
        product, M = np.zeros((len(self), values.shape[1])), self._count
        for rows in spans(len(X), self._batch):
            product[:M] += self._tiles.transposed_times(self._points(X[rows]), values[rows])
            if self.spec.additive:
                product[M:] += self.spec.additive(X[rows]).T @ values[rows]
        return product

    def residual_sums(self, X: Floats, weights: Floats, targets: Floats, row_weights: Floats) -> Floats:
        """Kᵀ·diag(row_weights)·(targets - K·weights) for K = matrix(X), which is evaluated once."""
        total, M = np.zeros(weights.shape), self._count
        for rows in spans(len(X), self._batch):
            additive = self.spec.additive(X[rows]) if self.spec.additive else np.empty((len(X[rows]), 0))
            left = targets[rows] - additive @ weights[M:]
            errors, part = self._tiles.residuals(self._points(X[rows]), weights[:M], left, row_weights[rows])
            total[:M] += part
            total[M:] += additive.T @ errors
        return total

    def _points(self, X: Floats) -> NDArray[Any]:
        """Each row u, mapped and in units of σ, followed by -|u|²/2."""
        X = self.spec.mapped(X)
        points = np.empty((len(X), X.shape[1] + 1), self.dtype)
        scaled = points[:, :-1]
        with np.errstate(over="ignore"):
            np.multiply(X, 1 / self._sigma, out=scaled, casting="same_kind")
            squares = np.einsum("ij,ij->i", scaled, scaled)
        if squares.max(initial=0) > _FAR**2:
            np.clip(scaled, -_FAR, _FAR, out=scaled)
            squares = np.einsum("ij,ij->i", scaled, scaled)
        points[:, -1] = -0.5 * squares
        return points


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
    return kernel.tile_rows * max(1, (1 << 22) // (kernel.tile_rows * max(centres, 64)))
