"""Probabilities from scores: a softmax with one sharpness, which never changes the predicted class."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.maths.arrays import Floats

#: The sharpnesses to try, for scores whose root-mean-square distance from their row's mean is 1.
SHARPNESSES = 2.0 ** np.arange(-4, 6.01, 0.125)


def probabilities(scores: Floats, sharpness: float) -> Floats:
    odds = np.exp(sharpness * (scores - scores.max(axis=-1, keepdims=True)))
    return odds / odds.sum(axis=-1, keepdims=True)


def log_losses(scores: Floats, targets: Floats, weights: Floats, sharpnesses: Floats) -> Floats:
    """The weighted sum over rows of the cross-entropy against `targets` (n, C), for each sharpness."""
    gaps = scores - scores.max(axis=1, keepdims=True)
    expected_gap = weights @ np.einsum("nc,nc->n", targets, gaps)
    return np.array([weights @ np.log(np.exp(s * gaps).sum(axis=1)) - s * expected_gap for s in sharpnesses])
