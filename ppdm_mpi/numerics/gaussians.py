"""Synthetic landmarks: draws from a mixture of Gaussians, which are no site's rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.apportioning import in_turn
from ppdm_mpi.numerics.arrays import Floats, Ints

#: Added to each variance, in standardised units. Landmarks then differ even where all rows are alike.
VARIANCE_FLOOR = 1e-3


class Gaussians(NamedTuple):
    """K weights, K × d means, and for each a covariance matrix (d, d) or its diagonal (d,)."""

    weights: Floats
    means: Floats
    covariances: Sequence[Floats]


def draw_landmarks(gaussians: Gaussians, count: int, seed: int, draw: int = 0) -> Floats:
    """`count` landmarks. Any first few of them share out among the Gaussians as all of them do.

    Each `draw` gives other landmarks. Totals on the same landmarks, with and without a fold, would subtract
    to that fold's own.
    """
    rng = np.random.default_rng([seed, 1, draw] if draw else [seed, 1])
    owner = in_turn(gaussians.weights, count)
    variances = np.array([c if c.ndim == 1 else c.diagonal() for c in gaussians.covariances])
    order = _column_order(gaussians.means, variances)
    noise = rng.standard_normal((count, len(order)))
    landmarks = gaussians.means[owner]
    for k, covariance in enumerate(gaussians.covariances):
        if covariance.ndim == 1:
            spread = noise[owner == k] * np.sqrt(covariance[order] + VARIANCE_FLOOR)
        else:
            floored = covariance[np.ix_(order, order)] + VARIANCE_FLOOR * np.eye(len(order))
            if not lapack.cholesky(floored):
                raise ArithmeticError("a covariance for the landmarks has no Cholesky factor")
            spread = noise[owner == k] @ np.tril(floored).T
        landmarks[np.ix_(owner == k, order)] += spread
    return landmarks


def group_classes(counts: Ints, fewest: int) -> Ints:
    """A group for each class, so that no group has under `fewest` rows unless all classes together do.

    Small classes form one group, or if that is still too small they join the smallest large class. Merely
    leaving them out would not hide them: their sum is the overall sum less the others'.
    """
    large = np.flatnonzero(counts >= fewest)
    apart = not len(large) or counts.sum() - counts[large].sum() >= fewest
    groups = np.full(len(counts), len(large) if apart else counts[large].argmin())
    groups[large] = np.arange(len(large))
    return groups


def _column_order(means: Floats, variances: Floats) -> Ints:
    """The columns that vary, sorted by their statistics, so that a file's column order does not matter."""
    signature = np.sqrt(np.arange(2, len(means) + 2)) @ (means**2 + np.pi * variances)
    varying = np.flatnonzero(signature > 1e-12)
    return varying[np.argsort(signature[varying].round(8), kind="stable")]
