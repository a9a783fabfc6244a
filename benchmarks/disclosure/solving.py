"""Solving for rows from sums of their kernel features, with only what the model file holds.

The searches start from random points and take a fixed number of steps, so what they find is a lower bound.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ppdm_mpi.methods.kernel.networks.representation import INDICATOR_STEP
from ppdm_mpi.numerics.arrays import Floats, Ints

_STEP = 1e-6
_STARTS = 12
_REDRAWS = 20


class Search:
    """A search among rows in the kernel's space, by the `used` features of a basis."""

    def __init__(self, basis: Any, representation: Any, used: Ints | None = None) -> None:
        self.basis, self.representation, self.rng = basis, representation, np.random.default_rng(0)
        self.used = np.arange(len(basis)) if used is None else used
        gaps = np.full(len(representation.gap_features), INDICATOR_STEP)
        self.low, self.high = (
            np.r_[representation.values.min(axis=1), -gaps],
            np.r_[representation.values.max(axis=1), gaps],
        )
        Z = basis.landmarks
        spread = np.cov(Z.T) + 0.01 * np.eye(Z.shape[1])
        #: Likely rows, drawn around the landmarks.
        self.pool = self.rng.multivariate_normal(Z.mean(axis=0), spread, 2000).clip(self.low, self.high)

    def features(self, X: Floats) -> Floats:
        return np.asarray(self.basis.kernel.matrix(X)[:, self.used])

    def slopes(self, X: Floats) -> Floats:
        """The derivatives (features, rows × columns), by differences."""
        n, d = X.shape
        moved = self.features((X[:, None] + _STEP * np.eye(d + 1, d)).reshape(-1, d)).reshape(n, d + 1, -1)
        return (moved[:, :d] - moved[:, d:]).reshape(n * d, -1).T / _STEP

    def whitening(self) -> Floats:
        """The map under which likely rows' features have unit second moments."""
        K = self.features(self.pool)
        values, vectors = np.linalg.eigh(K.T @ K / len(K))
        return np.asarray((vectors / np.sqrt(values.clip(0) + 1e-9 * values[-1])).T)

    def rows_in_span(self, products: Floats) -> Floats:
        """Rows from Σ k·kᵀ. With fewer rows than features, each row's k is orthogonal to its null space."""
        T, d = self.whitening(), self.pool.shape[1]
        values, vectors = np.linalg.eigh(T @ products @ T.T)
        # A full rank leaves no null space, and the weakest directions are tried in its place.
        null = vectors[:, : max(np.count_nonzero(values < 1e-9 * values[-1]), d + 1)].T @ T
        if len(null) <= d:
            return self.pool[:0]
        fits = [
            least_squares(
                lambda x: null @ self.features(x[None])[0],
                start,
                lambda x: null @ self.slopes(x[None]),
                method="lm",
                max_nfev=30,
            )
            for start in self.pool[
                np.square(self.features(self.pool) @ null.T).sum(axis=1).argsort()[:_STARTS]
            ]
        ]
        return np.array([fit.x for fit in fits if fit.cost < 1e-6]).reshape(-1, d)

    def rows_in_sum(self, sums: Floats, rows: int) -> Floats:
        """So many rows from Σ k·wᵀ, where each row's weights w are unknown too."""
        T = self.whitening()
        B, likely = T @ sums / np.linalg.norm(T @ sums), self.features(self.pool) @ T.T
        likely /= np.linalg.norm(likely, axis=1, keepdims=True)
        X, W, misfit = self._descend(T, B, self.pool[:rows])
        # Redraw the weakest guesses where the misfit is. More unknowns than equations leave none.
        for _ in range(_REDRAWS if B.size > X.size else 0):
            if np.square(misfit).sum() < 1e-11:
                break
            count, start = self.rng.integers(1, rows // 4 + 2), X.copy()
            weak = np.argsort(np.square(W).sum(axis=1) * self.rng.lognormal(0, 2, rows))[:count]
            wanted = np.argsort(-np.square(likely @ misfit).sum(axis=1))[:100]
            start[weak] = self.pool[self.rng.choice(wanted, count, replace=False)]
            X, W, misfit = min(
                (X, W, misfit), self._descend(T, B, start), key=lambda f: np.square(f[2]).sum()
            )
        return X

    def _descend(self, T: Floats, B: Floats, X: Floats) -> tuple[Floats, Floats, Floats]:
        """Levenberg-Marquardt on the rows, with the weights solved for under a penalty that fades."""
        (n, d), damping, penalty = X.shape, 0.1, 1e-6
        root = self.basis.spec.mapped(np.eye(d))
        metric = root @ root.T + 1e-6 * np.eye(d)

        def fit(X: Floats, penalty: float) -> tuple[Floats, Floats, Floats, float]:
            K = T @ self.features(X).T
            W = np.linalg.solve(K.T @ K + penalty * np.eye(n), K.T @ B)
            return K, W, B - K @ W, np.square(B - K @ W).sum() + penalty * np.square(W).sum()

        for step in range(40):
            if step % 5 == 0:
                penalty = max(1e-9, 30 * np.square(fit(X, 1e-6)[2]).sum())
            (K, W, misfit, loss), D = fit(X, penalty), T @ self.slopes(X)
            each, sizes = np.repeat(W, d, axis=0), np.square(W).sum(axis=1)
            left = D - K @ np.linalg.solve(K.T @ K + penalty * np.eye(n), K.T @ D)
            curvature, gradient = (D.T @ left) * (each @ each.T), ((D.T @ misfit) * each).sum(axis=1)
            scales = np.kron(np.diag(sizes + 0.02 * sizes.mean()), metric) * len(B)
            for _ in range(8):
                move = np.linalg.solve(curvature + damping * scales, gradient).reshape(n, d)
                moved = (X + move).clip(self.low - 1, self.high + 1)
                if (lower := fit(moved, penalty)[3]) < loss:
                    break
                damping *= 4
            else:
                break
            X, damping = moved, max(damping / 4, 1e-12)
            if lower < 1e-15 or (step > 10 and lower > 0.998 * loss):
                break
        return X, *fit(X, 1e-9)[1:3]


def in_data_units(representation: Any, X: Floats, fills: Floats) -> Floats:
    """Rows of the kernel's space as the files would hold them. A column that it lacks gets its fill."""
    rows = np.tile(fills, (len(X), 1))
    for j, feature in enumerate(representation.features):
        rows[:, feature] = np.interp(X[:, j], representation.values[j], representation.knots[j])
    return rows


def leverages(products: Floats, U: Floats) -> Floats:
    """uᵀ(Σ uuᵀ)⁻¹u for each row u. It is at most 1 for a row in the sum, and tends to be more for others."""
    values, vectors = np.linalg.eigh(products)
    return np.asarray((np.square(U @ vectors) / (values.clip(0) + 1e-13 * values[-1] + 1e-300)).sum(axis=1))
