"""The paper's regularization network: solve (K + n·γ·I) W = Y by Cholesky, with the rows as centres."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.methods.kernel.networks.kernel import GAUSSIAN, Kernel, KernelModel, KernelSpec
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import map_tiles

#: From this many rows on, the factor is tried in float32 first.
MIXED_FROM = 3000
#: The relative error in W at which refinement stops.
TOLERANCE = 1e-6

_BAND = 128


def fit_exact(
    rows: Rows, sigma: float, ridge: float, mixed: bool = True, spec: KernelSpec = GAUSSIAN
) -> tuple[KernelModel, Floats]:
    """The network, and its exact leave-one-out outputs on the sampled rows.

    A row of weight w has n·γ/w on the diagonal. Sampled rows are put last, since the diagonal of the inverse
    that they need then follows from the factor's last block alone.
    """
    if spec.additive:
        raise ValueError("an exact module has no additive features")
    n = len(rows)
    order = np.concatenate([np.setdiff1d(np.arange(n), rows.sample), rows.sample])
    X, Y, diagonal = rows.X[order], rows.targets(order), n * ridge / rows.weights(order)
    solved = _refined(X, Y, sigma, spec, diagonal) if mixed and n >= MIXED_FROM else None
    if solved is None:
        factor = _factor(X, sigma, spec, diagonal, np.float64)
        if factor is None:
            raise singular(ridge)
        solved = factor, lapack.solve(factor, Y)
    factor, W = solved
    last = slice(n - len(rows.sample), n)
    left_out = Y[last] - W[last] / lapack.inverse_diagonal(factor[last, last])[:, None]
    return KernelModel(rows.X, W[np.argsort(order)], sigma, spec), left_out


def singular(ridge: float) -> InputError:
    return InputError(f"the kernel system is numerically singular with γ = {ridge:g}; raise --ridge")


def _factor(
    X: Floats, sigma: float, spec: KernelSpec, diagonal: Floats, dtype: DTypeLike
) -> NDArray[Any] | None:
    """The Cholesky factor of K + diag(diagonal), built in one triangle. None if there is none."""
    kernel = Kernel(X, sigma, dtype, spec)
    K = np.empty((len(X), len(X)), dtype)
    # A float32 factor only steers the refinement, and a floor keeps it clear of slow subnormal numbers.
    floor = 1e-12 if kernel.dtype == np.float32 else 0.0

    def fill(start: int, stop: int) -> None:
        for rows, columns, tile in kernel.tiles(X[start:stop], centres=stop):
            np.add(tile, floor, out=K[start:stop][rows, columns])

    for _ in map_tiles(fill, len(X), max(_BAND, kernel.tile_rows)):
        pass
    np.fill_diagonal(K, 1 + diagonal)
    return K if lapack.cholesky(K) else None


def _refined(
    X: Floats, Y: Floats, sigma: float, spec: KernelSpec, diagonal: Floats
) -> tuple[NDArray[Any], Floats] | None:
    """A float32 factor, and W corrected against float64 residuals. None if that does not converge quickly."""
    factor = _factor(X, sigma, spec, diagonal, np.float32)
    if factor is None:
        return None
    kernel = Kernel(X, sigma, spec=spec)
    W, previous = lapack.solve(factor, Y).astype(np.float64), 1.0
    while True:
        correction = lapack.solve(factor, Y - _symmetric_product(kernel, X, W) - diagonal[:, None] * W)
        W += correction
        change = float(np.linalg.norm(correction) / np.linalg.norm(W))
        contraction, previous = change / previous, change
        if not contraction < 0.2:
            return None
        # The error that is left is about the next correction. The margin allows for a slower step.
        if change * min(1.0, 5 * contraction) < TOLERANCE:
            return factor, W


def _symmetric_product(kernel: Kernel, X: Floats, W: Floats) -> Floats:
    """k(X, X)·W, evaluating one triangle."""

    def band(start: int, stop: int) -> Floats:
        part, band_rows, band_weights = np.zeros((stop, W.shape[1])), X[start:stop], W[start:stop]
        for rows, columns, tile in kernel.tiles(band_rows, centres=stop):
            part[start:][rows] += tile @ W[columns]
            left = slice(columns.start, max(min(columns.stop, start), columns.start))
            part[left] += tile[:, : left.stop - left.start].T @ band_weights[rows]
        return part

    product = np.zeros_like(W)
    for part in map_tiles(band, len(X), max(_BAND, kernel.tile_rows)):
        product[: len(part)] += part
    return product
