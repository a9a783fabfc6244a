"""The sums over one site's rows that a Newton step needs. Each family of models is a subclass.

The design Z (n, p) begins with a column of ones. The coefficients B (p, K) give K scores ZB to each row. A
family gives each row's loss, and its first and second derivatives r and c in the scores. With the weights w,

    gradient_k = Zᵀ(w·r_k),    Hessian_kl = Zᵀ diag(w·c_kl) Z.

Vectors over all coefficients run score by score.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import log_softmax, xlogy

from ppdm_mpi.numerics import lapack, symmetric
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.outcomes.number.count import expected
from ppdm_mpi.outcomes.targets import Labels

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
    """Least squares, on a standardised number."""

    #: Its name in a model file.
    family: ClassVar[str] = "normal"
    #: What columns do whose coefficients grow without end. None if the loss is quadratic.
    separation: ClassVar[str | None] = None
    #: Whether rows are compared only with others of their site. The design then has no column of ones.
    stratified: ClassVar[bool] = False

    design: Floats
    y: Labels
    weights: Floats
    #: (n, 1): what is added to the scores.
    offsets: Floats
    outputs: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.shape[1], self.outputs

    @property
    def kinds(self) -> Ints:
        """For each row, a code from 0 to `outputs`. The gradient tells rows of different codes apart."""
        return np.zeros(len(self.y), np.int64)

    @property
    def events(self) -> float:
        """The weighted events, in a family whose rows weigh exp(score) in the sums. Otherwise 0."""
        return 0.0

    @staticmethod
    def informative(y: Labels) -> Flags:
        """The rows that have a part in the sums."""
        return np.ones(len(y), bool)

    def of_rows(self, rows: np.ndarray | slice) -> Likelihood:
        parts = {name: getattr(self, name)[rows] for name in ("design", "y", "weights", "offsets")}
        return replace(self, **parts)

    def scores(self, B: Floats) -> Floats:
        return self.design @ B + self.offsets

    def derivatives(self, B: Floats, factors: Floats | None = None) -> Derivatives:
        """With `factors`, each row's part of the Hessian is multiplied by its own."""
        p, outputs = self.shape
        loss, gradient, hessian = 0.0, np.zeros((outputs, p)), np.zeros((outputs, p, outputs, p))
        step = max(256, _TILE_VALUES // p)
        for start in range(0, len(self.y), step):
            part = self.of_rows(slice(start, start + step))
            Z, w, (losses, fitted, residuals) = part.design, part.weights, part._fit(B)
            scales = w if factors is None else w * factors[start : start + step]
            loss += float(w @ losses)
            gradient += (residuals.T * w) @ Z
            for k, j in combinations_with_replacement(range(outputs), 2):
                hessian[k, :, j] += (Z.T * (scales * self._curvature(fitted, k, j))) @ Z
        upper = np.triu(hessian.reshape(outputs * p, -1))
        return Derivatives(loss, gradient.ravel(), upper + np.triu(upper, 1).T)

    def gradients(self, B: Floats, parts: Ints, count: int) -> Floats:
        """(count, coefficients): the gradient of the rows with each code in `parts`."""
        found = np.zeros((count, self.outputs, len(B)))
        for k, residuals in enumerate(self._fit(B)[2].T):
            np.add.at(found[:, k], parts, self.design * (self.weights * residuals)[:, None])
        return found.reshape(count, B.size)

    def _fit(self, B: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's loss, and for each output its fitted value and its residual."""
        scores = self.scores(B)
        residuals = scores - self.y[:, None]
        return np.square(residuals[:, 0]) / 2, scores, residuals

    def _curvature(self, fitted: Floats, k: int, j: int) -> Floats | float:
        return 1.0


class Logistic(Likelihood):
    """y holds class codes, and the scores are the log-odds of each later class against class 0."""

    family = "logistic"
    separation = "can tell the class of some or all rows without error"

    @property
    def kinds(self) -> Ints:
        return self.y

    def _fit(self, B: Floats) -> tuple[Floats, Floats, Floats]:
        logs = log_softmax(np.insert(self.scores(B), 0, 0.0, axis=1), axis=1)
        fitted, own = np.exp(logs[:, 1:]), self.y[:, None] == np.arange(1 + self.outputs)
        return -logs[own], fitted, fitted - own[:, 1:]

    def _curvature(self, fitted: Floats, k: int, j: int) -> Floats:
        return fitted[:, k] * ((k == j) - fitted[:, j])


class Poisson(Likelihood):
    """The score is the logarithm of the expected count, and the loss is half the deviance."""

    family = "poisson"
    separation = "can tell without error that some rows have a count of zero"

    @property
    def kinds(self) -> Ints:
        return (self.y > 0).astype(np.int64)

    @property
    def events(self) -> float:
        return float(self.weights @ self.y)

    def pearson(self, B: Floats) -> float:
        """The sum of the squared residuals, each over the variance that the model gives it."""
        _, fitted, residuals = self._fit(B)
        return float(self.weights @ (np.square(residuals) / fitted.clip(1e-100))[:, 0])

    def _fit(self, B: Floats) -> tuple[Floats, Floats, Floats]:
        scores, y = self.scores(B), self.y
        fitted = expected(scores)
        return fitted[:, 0] - y + xlogy(y, y) - y * scores[:, 0], fitted, fitted - y[:, None]

    def _curvature(self, fitted: Floats, k: int, j: int) -> Floats:
        return fitted[:, 0]
