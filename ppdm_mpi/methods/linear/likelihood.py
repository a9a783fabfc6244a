"""Logistic, multinomial and linear regression: the sums over rows that a Newton step needs.

The design Z (n, p) begins with a column of ones. With C classes, the coefficients B (p, C - 1) give the
log-odds of each later class against class 0. With P = softmax([0, ZB]) and one-hot Y,

    loss = -Σ log P[y],    gradient_k = Zᵀ(P_k - Y_k),    Hessian_kl = Zᵀ diag(P_k·(δ_kl - P_l)) Z.

For a number, B is (p, 1) and the loss is ½·Σ (ZB - y)², whose minimum is one Newton step away.
Vectors over all coefficients run class by class.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ppdm_mpi.numerics import lapack, symmetric
from ppdm_mpi.numerics.arrays import Floats, Ints

#: A column is collinear if the earlier ones leave less than this share of its variance unexplained.
COLLINEAR = 1e-10

_TILE_VALUES = 1 << 18


class Derivatives(NamedTuple):
    loss: float
    gradient: Floats
    hessian: Floats

    def packed(self) -> Floats:
        """As one vector, with the Hessian's upper triangle only."""
        return np.concatenate([[self.loss], self.gradient, lapack.pack(self.hessian)])

    @classmethod
    def unpacked(cls, vector: Floats, size: int) -> Derivatives:
        return cls(float(vector[0]), vector[1 : size + 1], symmetric.unpacked(vector[size + 1 :]))


@dataclass(frozen=True)
class Likelihood:
    """One site's rows: the design, and class codes, or with `classes` = 0 a standardised number."""

    design: Floats
    y: Floats | Ints
    classes: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.shape[1], max(self.classes - 1, 1)

    def of_rows(self, rows: np.ndarray | slice) -> Likelihood:
        return Likelihood(self.design[rows], self.y[rows], self.classes)

    def scores(self, B: Floats) -> Floats:
        """The log-odds against class 0 (n, C), or the predicted number (n, 1)."""
        return self.design @ (np.insert(B, 0, 0.0, axis=1) if self.classes else B)

    def derivatives(self, B: Floats, factors: Floats | None = None) -> Derivatives:
        """With `factors`, each row's part of the Hessian is multiplied by its own."""
        p, outputs = self.shape
        loss, gradient, hessian = 0.0, np.zeros((outputs, p)), np.zeros((outputs, p, outputs, p))
        step = max(256, _TILE_VALUES // p)
        for start in range(0, len(self.y), step):
            part = self.of_rows(slice(start, start + step))
            Z, (part_loss, fitted, residuals) = part.design, part._fit(B)
            scaled = Z.T if factors is None else Z.T * factors[start : start + step]
            loss += part_loss
            gradient += residuals.T @ Z
            for k, j in zip(*np.triu_indices(outputs), strict=True):
                weights = fitted[:, k] * ((k == j) - fitted[:, j]) if self.classes else 1.0
                hessian[k, :, j] += (scaled * weights) @ Z
        upper = np.triu(hessian.reshape(outputs * p, -1))
        return Derivatives(loss, gradient.ravel(), upper + np.triu(upper, 1).T)

    def group_scatter(self, B: Floats, groups: np.ndarray) -> Floats:
        """Σ g·gᵀ over each group's gradient g: the middle of the cluster-robust covariance."""
        names, member = np.unique(groups, return_inverse=True)
        gradients = np.zeros((len(names), self.shape[1], self.shape[0]))
        for k, residuals in enumerate(self._fit(B)[2].T):
            np.add.at(gradients[:, k], member, self.design * residuals[:, None])
        flat = gradients.reshape(len(names), B.size)
        return flat.T @ flat

    def _fit(self, B: Floats) -> tuple[float, Floats, Floats]:
        """The loss, and for each output the fitted values and the residuals."""
        scores = self.scores(B)
        if not self.classes:
            residuals = scores - self.y[:, None]
            return float(np.square(residuals).sum() / 2), scores, residuals
        logs, own = log_softmax(scores, axis=1), self.y[:, None] == np.arange(self.classes)
        fitted = np.exp(logs[:, 1:])
        return -float(logs[own].sum()), fitted, fitted - own[:, 1:]


def penalty_matrix(ridge: float, terms: int, classes: int) -> Floats:
    """R in the penalty ½·βᵀRβ, which spares the intercepts.

    With over two classes, the classes' coefficients are penalised about their mean, so that the choice of
    the reference class does not change the model.
    """
    between = np.eye(classes - 1) - 1 / classes if classes > 2 else np.ones((1, 1))
    return np.kron(between, ridge * np.diag(np.arange(terms) > 0))


def first_dependence(gram: Floats) -> tuple[int, list[int]] | None:
    """The first column that is a linear combination of earlier ones, and those columns. `gram` is ZᵀZ."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    cosines = gram / np.outer(lengths, lengths)
    L = np.zeros_like(cosines)
    for j in range(len(L)):
        column = cosines[j:, j] - L[j:, :j] @ L[j, :j]
        if column[0] < COLLINEAR:
            parts = np.abs(np.linalg.solve(L[:j, :j].T, L[j, :j]))
            return j, np.flatnonzero(parts > 1e-4).tolist()
        L[j:, j] = column / np.sqrt(column[0])
    return None
