"""Full-batch gradient descent with Nesterov momentum, on noisy sums of clipped gradients.

A row's gradient is φ·rᵀ, for its unit features φ and its residual r, so clipping r bounds it. The number of
steps is fixed beforehand, and stopping there is the only regularisation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.calibration import probabilities
from ppdm_mpi.privacy.bounded import FACTOR_BOUND, OuterSum, exact_product, rounded_columns, tiles

MOMENTUM = 0.85


@dataclass(frozen=True)
class Loss:
    #: The length to which a residual is clipped.
    clip: float
    #: How far all steps together go, for each row that a unit of noise is worth.
    reach: float
    #: The longest step at which descent stays stable.
    longest_step: float
    #: The share of the steps, at the end, whose weights are averaged.
    averaged: float


SOFTMAX = Loss(clip=0.3, reach=4.0, longest_step=100.0, averaged=0.15)
SQUARED = Loss(clip=0.7, reach=0.4, longest_step=4.0, averaged=0.5)


def loss_for(outputs: int) -> Loss:
    """Two classes share one direction, which is fitted sooner and then overfits, so they go half as far."""
    if outputs == 1:
        return SQUARED
    return replace(SOFTMAX, reach=SOFTMAX.reach / 2) if outputs == 2 else SOFTMAX


def contrasts(outputs: int) -> Floats:
    """Orthonormal rows that span the residuals.

    A softmax's residuals add up to zero, so C classes need noise in only C - 1 directions. One output is a
    regression's.
    """
    from scipy.linalg import helmert

    return helmert(outputs) if outputs > 1 else np.ones((1, 1))


def scores_by_tile(features: NDArray[np.int16], weights: Floats) -> Iterator[tuple[slice, Floats]]:
    """The rows' scores, where no bit of one row's depends on the others."""
    # The features are short integers, so with weights of few bits their product is exact.
    rounded = rounded_columns(weights / FACTOR_BOUND, bits=24)
    for tile in tiles(len(features)):
        yield tile, features[tile].astype(np.float64) @ rounded


def gradient_terms(features: NDArray[np.int16], targets: Floats, weights: Floats) -> OuterSum:
    """Each row's gradient before clipping. Targets are one-hot classes, or one column of numbers."""
    basis = contrasts(targets.shape[1])
    residuals = np.empty((len(features), len(basis)))
    for tile, scores in scores_by_tile(features, weights @ basis):
        outputs = probabilities(scores, 1.0) if targets.shape[1] > 1 else scores
        residuals[tile] = exact_product(outputs - targets[tile], basis.T)
    return OuterSum(features, residuals)


class Descent:
    """The weights through a fixed number of steps from zero.

    `signal` is the row count over the noise's deviation in a count that took the budget of all steps.
    """

    def __init__(self, features: int, outputs: int, steps: int, signal: float) -> None:
        loss, self._basis = loss_for(outputs), contrasts(outputs)
        self._step = min(loss.reach * signal / steps * (1 - MOMENTUM), loss.longest_step) / loss.clip
        self._weights = np.zeros((features, len(self._basis)))
        self._velocity = np.zeros_like(self._weights)
        self._total = np.zeros_like(self._weights)
        self._steps_left, self._averaged = steps, max(1, round(steps * loss.averaged))

    @property
    def ahead(self) -> Floats:
        """Where the next gradient is taken."""
        return self._weights - self._step * MOMENTUM * self._velocity

    def advance(self, mean_gradient: Floats) -> None:
        self._velocity = MOMENTUM * self._velocity + mean_gradient
        self._weights = self._weights - self._step * self._velocity
        if self._steps_left <= self._averaged:
            self._total += self._weights
        self._steps_left -= 1

    @property
    def result(self) -> Floats:
        """The averaged weights, with a column for each output."""
        return self._total @ self._basis / self._averaged
