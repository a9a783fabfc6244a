"""The compiled twin of `tiles`: this module lays the arrays out as the loops in _fused.c want them.

Everything is padded with zeros to whole groups and panels, so that the loops have no ragged edges.
"""

from __future__ import annotations

import importlib
import math
import os
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from ppdm_mpi.methods.kernel.networks.tiles import NEAR, Array, Tiles, spans
from ppdm_mpi.numerics.arrays import Floats

try:
    _fused: Any = importlib.import_module("ppdm_mpi.methods.kernel.networks._fused")
except ImportError:
    _fused = None

#: The instruction sets that this build and this processor allow, the fastest last.
INSTRUCTION_SETS: tuple[str, ...] = _fused.instruction_sets() if _fused else ()

#: With more coordinates or outputs than these, BLAS takes the product sooner.
MOST_COORDINATES = 200
MOST_OUTPUTS = 32
#: The bytes in a row of kernel values that `times` holds in cache.
_ROW_BYTES = 8192
_CACHE_LINE = 64
_MISCOMPILED = "the fused kernel was miscompiled; reinstall with another CC or CFLAGS for more speed"


def in_use() -> str:
    """Which kernel this process runs, in words."""
    if not INSTRUCTION_SETS:
        return "NumPy, since the fused kernel was not compiled; reinstall with a C compiler for more speed"
    if not _wanted():
        return "NumPy, since PPDM_FUSED is 0"
    return f"fused, {INSTRUCTION_SETS[-1]}" if _is_right() else f"NumPy, since {_MISCOMPILED}"


def tiles_for(centres: Array, laplace: bool) -> Tiles:
    """The quicker twin for these centres."""
    if INSTRUCTION_SETS and _wanted() and centres.shape[1] <= MOST_COORDINATES and _is_right():
        return FusedTiles(centres, laplace, INSTRUCTION_SETS[-1])
    return Tiles(centres, laplace)


def _wanted() -> bool:
    return os.environ.get("PPDM_FUSED") != "0"


@cache
def _is_right() -> bool:
    """Whether each loop of this build gives what NumPy gives. It is asked once, before the first use."""
    rng = np.random.default_rng(0)
    # Distances from 0 to where the kernel underflows, and some so short that they are summed again.
    X = rng.normal(size=(70, 3)) * np.geomspace(0.01, 30, 70)[:, None]
    X[1::7] = X[::7] * 1.001
    weights, row_weights = rng.random((70, 2)), rng.random(70)

    def results(tiles: Tiles, points: Array) -> Array:
        values = [tile.flatten() for _, _, tile in tiles.of(points, len(points))]
        products = tiles.times(points, weights), *tiles.residuals(points, weights, -weights, row_weights)
        return np.concatenate([*values, *map(np.ravel, products)])

    for dtype, tolerance in ((np.float32, 1e-3), (np.float64, 1e-10)):
        points = np.c_[X, -0.5 * np.square(X).sum(axis=1)].astype(dtype)
        for laplace in (False, True):
            twins = FusedTiles(points, laplace, INSTRUCTION_SETS[-1]), Tiles(points, laplace)
            with np.errstate(all="ignore"):
                found, expected = (results(twin, points) for twin in twins)
                if not np.allclose(found, expected, tolerance, tolerance):
                    sys.stderr.write(f"Warning: NumPy computes the kernel, since {_MISCOMPILED}\n")
                    return False
    return True


class FusedTiles(Tiles):
    def __init__(self, centres: Array, laplace: bool, instruction_set: str) -> None:
        super().__init__(centres, laplace)
        self._evaluate = partial(_fused.evaluate, INSTRUCTION_SETS.index(instruction_set), laplace, NEAR)
        panels = self._padded(centres, _fused.PANEL, 1).reshape(-1, _fused.PANEL, centres.shape[1])
        self._panels = self._empty(len(panels), centres.shape[1], _fused.PANEL)
        self._panels[:] = panels.transpose(0, 2, 1)
        self.width, self.height = _round_up(self.width, _fused.PANEL), _round_up(self.height, _fused.GROUP)

    def of(self, points: Array, count: int) -> Iterator[tuple[slice, slice, Array]]:
        padded = self._padded(points, _fused.GROUP, 1)
        buffer = self._empty(min(len(padded), self.height) * self.width)
        for rows in spans(len(points), self.height):
            some = padded[rows.start : rows.start + self.height]
            for columns in spans(count, self.width):
                panels = self._panels_of(columns)
                tile = buffer[: len(some) * len(panels) * _fused.PANEL].reshape(len(some), -1)
                self._evaluate(some, panels, tile)
                yield rows, columns, tile[: rows.stop - rows.start, : columns.stop - columns.start]

    def times(self, points: Array, weights: Array) -> Floats:
        if weights.shape[1] > MOST_OUTPUTS:
            return super().times(points, weights)
        product, padded = np.zeros((len(points), weights.shape[1])), self._padded(points, _fused.GROUP, 1)
        for columns in spans(len(self.centres), _ROW_BYTES // self.dtype.itemsize):
            by_output = self._padded(weights[columns].T, _fused.GROUP, _fused.PANEL)
            scores = np.zeros((len(padded), len(by_output)), self.dtype)
            self._products(padded, columns, by_output, None, scores, None)
            product += scores[: len(points), : weights.shape[1]]
        return product

    def transposed_times(self, points: Array, values: Array) -> Floats:
        if values.shape[1] > MOST_OUTPUTS:
            return super().transposed_times(points, values)
        return self._summed(points, None, values, np.ones(len(points)))[1]

    def residuals(
        self, points: Array, weights: Array, targets: Array, row_weights: Floats
    ) -> tuple[Floats, Floats]:
        if weights.shape[1] > MOST_OUTPUTS:
            return super().residuals(points, weights, targets, row_weights)
        by_output = self._padded(-weights.T, _fused.GROUP, _fused.PANEL)
        errors, product = self._summed(points, by_output, targets, row_weights)
        return errors * row_weights[:, None], product

    def _summed(
        self, points: Array, by_output: Array | None, start: Array, row_weights: Floats
    ) -> tuple[Array, Floats]:
        """S = start + K·by_outputᵀ, and Kᵀ·(row_weights·S)."""
        (n, outputs), M, group = start.shape, len(self.centres), _fused.GROUP
        scores = self._padded(start, group, group)
        sums = self._padded(np.zeros((outputs, M), self.dtype), group, _fused.PANEL)
        padded, factors = self._padded(points, group, 1), self._padded(row_weights[:, None], group, 1)
        self._products(padded, slice(0, M), by_output, factors, scores, sums)
        return scores[:n, :outputs], sums[:outputs, :M].T.astype(np.float64)

    def _products(self, points: Array, columns: slice, *arrays: Array | None) -> None:
        panels = self._panels_of(columns)
        self._evaluate(points, panels, self._empty(_fused.BLOCK, len(panels) * _fused.PANEL), *arrays)

    def _panels_of(self, columns: slice) -> Array:
        return self._panels[columns.start // _fused.PANEL : math.ceil(columns.stop / _fused.PANEL)]

    def _padded(self, matrix: Array, row_multiple: int, column_multiple: int) -> Array:
        rows, columns = matrix.shape
        padded = self._empty(_round_up(rows, row_multiple), _round_up(columns, column_multiple))
        padded[:rows, :columns], padded[rows:], padded[:, columns:] = matrix, 0, 0
        return padded

    def _empty(self, *shape: int) -> Array:
        """An array that starts on a cache line, so that no vector straddles two."""
        size = math.prod(shape) * self.dtype.itemsize
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        skip = -raw.ctypes.data % _CACHE_LINE
        return raw[skip : skip + size].view(self.dtype).reshape(shape)


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
