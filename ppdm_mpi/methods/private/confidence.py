"""Calibrating a private classifier. Clipped residuals make its scores two or three times too large.

Probabilities are softmax(s·scores). One noisy sum gives, at the usual s, how far the confidence in the chosen
class exceeds the hits, and how fast that grows with log s. One damped Newton step then corrects s.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.methods.private.descent import scores_by_tile
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.calibration import probabilities
from ppdm_mpi.privacy.bounded import OuterSum

USUAL_INVERSE_TEMPERATURE = 0.4
#: How far the best log s is expected to lie from the usual one.
_PRIOR_DEVIATION = 0.4


def confidence_terms(features: NDArray[np.int16], targets: Floats, weights: Floats) -> OuterSum:
    """For each row: its confidence less its hit, and the confidence's derivative by log s."""
    terms = np.empty((len(features), 2))
    for tile, scores in scores_by_tile(features, USUAL_INVERSE_TEMPERATURE * weights):
        chances, chosen = probabilities(scores, 1.0), scores.argmax(axis=1)
        confidence, hit = chances.max(axis=1), targets[tile][np.arange(len(chosen)), chosen]
        terms[tile, 0] = confidence - hit
        terms[tile, 1] = confidence * (scores.max(axis=1) - (chances * scores).sum(axis=1))
    return OuterSum.of_rows(terms)


def inverse_temperature(total: Floats, noise: float) -> float:
    """From the noisy total of `confidence_terms`."""
    excess, slope = total[0, 0], max(total[0, 1], 0.0)
    step = -excess * slope / (slope**2 + (noise / _PRIOR_DEVIATION) ** 2)
    return USUAL_INVERSE_TEMPERATURE * math.exp(min(max(step, -1.0), 1.0))
