"""Small symmetric matrices, on copies: unpacking a summed triangle, and solving by Cholesky."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats


def unpacked(packed: Floats) -> Floats:
    """The whole matrix of a packed triangle."""
    lower = lapack.unpack(np.array(packed))
    return lower + np.tril(lower, -1).T


def inverse(matrix: Floats) -> Floats | None:
    """The inverse, by Cholesky. None if the matrix is not positive definite."""
    return solve(matrix, np.eye(len(matrix)))


def solve(matrix: Floats, right: Floats) -> Floats | None:
    factor = matrix.copy()
    if not lapack.cholesky(factor):
        return None
    return lapack.solve(factor, right.reshape(len(right), -1)).reshape(right.shape)
