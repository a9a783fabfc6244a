"""Ridge regression for many penalties λ at the price of one eigendecomposition, with leave-one-out outputs.

Every result has a first axis over the penalties.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.methods.kernel.networks.ridge import left_out
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.lapack import threads_for


def dual_path(K: Floats, rows: Rows, penalties: Floats) -> tuple[Floats, Floats]:
    """W with (K + λ/w) W = Y, and the rows' leave-one-out outputs. Both are (penalties, n, classes)."""
    root, Y = np.sqrt(rows.weights())[:, None], rows.targets()
    vectors, inverses = _spectrum(root * K * root.T, penalties)
    W = _each(vectors, inverses[:, :, None] * (vectors.T @ (root * Y)))
    return root * W, Y - W / root / (inverses @ np.square(vectors).T)[:, :, None]


@dataclass(frozen=True)
class PrimalPath:
    """β = (A + λI)⁻¹B, held in A's eigenvectors."""

    vectors: Floats
    inverses: Floats
    rotated: Floats

    @classmethod
    def of(cls, A: Floats, B: Floats, penalties: Floats) -> PrimalPath:
        """From the lower triangle of A = Σ w·φφᵀ, and B = Σ w·φyᵀ."""
        vectors, inverses = _spectrum(A, penalties)
        return cls(vectors, inverses, inverses[:, :, None] * (vectors.T @ B))

    def weights(self) -> Floats:
        """β, of shape (penalties, features, outputs)."""
        return _each(self.vectors, self.rotated)

    def leave_one_out(self, features: Floats, targets: Floats, weights: Floats) -> Floats:
        """Outputs (penalties, n, outputs) at rows that A and B include."""
        with threads_for(features.size * len(self.vectors)):
            turned = features @ self.vectors
            fitted = _each(turned, self.rotated)
            leverage = weights * (self.inverses @ np.square(turned, out=turned).T)
        return left_out(targets, fitted, leverage[:, :, None])


def _spectrum(A: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """The eigenvectors, and 1/(eigenvalue + λ) for each λ."""
    with threads_for(len(A) ** 3):
        values, vectors = np.linalg.eigh(A)
    return vectors, 1 / (np.maximum(values, 0) + penalties[:, None])


def _each(matrix: Floats, stack: Floats) -> Floats:
    """matrix @ each of the stack, as one product."""
    count, inner, outputs = stack.shape
    product = matrix @ stack.transpose(1, 0, 2).reshape(inner, count * outputs)
    return product.reshape(len(matrix), count, outputs).transpose(1, 0, 2)
