"""The graphical lasso for a batch of small covariance matrices.

EM solves one such problem per atom in every step, and its objective only rises if they are solved accurately.
scikit-learn's coordinate descent takes one matrix at a time and gives up on the nearly singular ones that
small atoms have, so this is a projected Newton method on the dual problem:

    maximise log det(S + U)   over symmetric U with a zero diagonal and |U_ij| ≤ λ

At the optimum the precision is (S + U)⁻¹, and it is zero wherever |U_ij| < λ.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats

TOLERANCE = 1e-11  # on partial correlations that ought to be zero
MOST_STEPS = 200


def graphical_lasso(covariances: Floats, penalties: Floats) -> Floats:
    """Maximise log det Λ - tr SΛ - λ·Σ|Λ_ij| (i ≠ j) for each positive definite S (K, d, d) and λ (K,)."""
    deviations = np.sqrt(np.einsum("kii->ki", covariances))
    units = deviations[:, :, None] * deviations[:, None, :]
    S = covariances / units
    np.linalg.cholesky(S)  # raises unless positive definite
    box = penalties[:, None, None] / units * (1 - np.eye(S.shape[1]))
    # Start from the largest even shrinkage towards the diagonal that fits the box: it is positive definite.
    off_diagonal = np.where(box > 0, S, 0.0)
    shrinkage = 1 / np.maximum((np.abs(off_diagonal) / np.where(box > 0, box, 1.0)).max(axis=(1, 2)), 1.0)
    U = np.clip(-shrinkage[:, None, None] * off_diagonal, -box, box)
    precisions = np.empty_like(S)
    unsolved = np.arange(len(S))
    for _ in range(MOST_STEPS):
        P = np.linalg.inv(S + U)
        P = (P + P.transpose(0, 2, 1)) / 2
        free = (U * np.sign(P) < box) & (box > 0)
        root = np.sqrt(np.einsum("kii->ki", P))
        error = np.abs(P * free / (root[:, :, None] * root[:, None, :])).max(axis=(1, 2))
        going = error > TOLERANCE
        precisions[unsolved] = np.where(free & ~going[:, None, None], 0.0, P)
        if not going.any():
            break
        unsolved, S, U, P, box, free, error = (a[going] for a in (unsolved, S, U, P, box, free, error))
        U = _line_search(U, P, box, _newton_direction(P, free, np.clip(error, 1e-4, 0.1)))
    return precisions / units


def _dot(A: Floats, B: Floats) -> Floats:
    return np.einsum("kij,kij->k", A, B)[:, None, None]


def _newton_direction(P: Floats, free: NDArray[np.bool_], accuracy: Floats) -> Floats:
    """Solve P·D·P = P on the free entries by conjugate gradients, preconditioned by the diagonal."""
    mask = free.astype(np.float64)
    D, residual = np.zeros_like(P), P * mask
    diagonal = np.einsum("kii->ki", P)
    jacobi = mask / (diagonal[:, :, None] * diagonal[:, None, :] + P * P)
    direction = residual * jacobi
    size = _dot(residual, direction)
    enough = size * accuracy[:, None, None] ** 2
    for _ in range(4 * P.shape[1]):
        going = size > enough
        if not going.any():
            break
        curved = P @ direction @ P * mask
        step = np.divide(size, _dot(direction, curved), out=np.zeros_like(size), where=going)
        D += step * direction
        residual -= step * curved
        smoothed = residual * jacobi
        size, previous = _dot(residual, smoothed), size
        direction = smoothed + np.divide(size, previous, out=np.zeros_like(size), where=going) * direction
    return (D + D.transpose(0, 2, 1)) / 2


def _line_search(U: Floats, P: Floats, box: Floats, D: Floats) -> Floats:
    """Halve each step until its projection on the box raises log det(S + U)."""
    root = np.linalg.cholesky(P)
    U, waiting = U.copy(), np.arange(len(U))
    for halvings in range(40):
        trial = np.clip(U[waiting] + D[waiting] / 2**halvings, -box[waiting], box[waiting])
        # log det rises by Σ log(1 + e) over these eigenvalues, which stays accurate for the last, tiny steps.
        e = np.linalg.eigvalsh(root[waiting].transpose(0, 2, 1) @ (trial - U[waiting]) @ root[waiting])
        better = (e[:, 0] > -0.9) & (np.log1p(np.maximum(e, -0.9)).sum(axis=1) > 0)
        U[waiting[better]] = trial[better]
        waiting = waiting[~better]
        if not len(waiting):
            break
    return U
