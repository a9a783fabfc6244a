"""The small systems that give a committee its weights."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from ppdm_mpi.numerics.arrays import Floats

#: A system whose reciprocal condition number is below this has no solution worth the name.
_SINGULAR = 1e-12

_FACTORS = 3
_FACTOR_RIDGE = 0.1
_SWEEPS = 20


def meta_network(S: Floats, Y: Floats, penalty: float) -> Floats | None:
    """G with (S + λI) G = Y, by LU since S is not symmetric. None if the system is singular."""
    A = S + penalty * np.eye(len(S))
    factors, pivots, failed = lapack.dgetrf(A)
    if failed or not lapack.dgecon(factors, np.abs(A).sum(axis=0).max())[0] > _SINGULAR:
        return None
    G: Floats = lapack.dgetrs(factors, pivots, Y)[0]
    return G


def completed(S: Floats) -> Floats:
    """Per-class matrices S[c, i, j], with their gaps filled by regularised alternating least squares.

    An entry is NaN where site j cannot rate class c. The fit is S[c, i, j] ≈ u[c, i]·v[j].
    """
    classes, sites, _ = S.shape
    seen = (~np.isnan(S[:, 0])).astype(np.float64)
    known, ridge = np.nan_to_num(S), _FACTOR_RIDGE * np.eye(_FACTORS)
    V = 1 + 0.1 * np.random.default_rng(0).standard_normal((sites, _FACTORS))
    for _ in range(_SWEEPS):
        U = known @ V @ np.linalg.inv(np.einsum("cj,jr,js->crs", seen, V, V) + ridge)
        grams = np.einsum("cj,crs->jrs", seen, U.transpose(0, 2, 1) @ U) + ridge
        moments = known.reshape(classes * sites, sites).T @ U.reshape(classes * sites, _FACTORS)
        V = np.linalg.solve(grams, moments[:, :, None])[:, :, 0]
    return np.where(np.isnan(S), np.clip(U @ V.T, 0, 1), S)


def convex_weights(covariance: Floats) -> Floats:
    """The w ≥ 0 with Σw = 1 that minimises wᵀ·covariance·w, for a positive definite covariance.

    It is the rescaled minimiser of vᵀ·covariance·v/2 - Σv over v ≥ 0, whose optimality conditions agree.
    """
    from scipy.optimize import nnls

    L = np.linalg.cholesky(covariance)
    v: Floats = nnls(L.T, np.linalg.solve(L, np.ones(len(L))), maxiter=30 * len(L))[0]
    return v / v.sum()
