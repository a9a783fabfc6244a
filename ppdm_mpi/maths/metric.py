"""A metric learned from a network's gradients.

With A = Σ ∇f·∇fᵀ over rows, distances are taken between x·A^½ and z·A^½. That stretches the directions in
which f changes, and drops the others. The method is that of Radhakrishnan, Beaglehole, Pandit and Belkin,
"Mechanism for feature learning in neural networks and backpropagation-free machine learning models".

Throughout, A is a matrix (d, d), or only its diagonal (d,).
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.kernel import KernelModel
from ppdm_mpi.maths.lapack import threads_for

#: The gradients of more outputs than this are stood in for by those of so many random mixtures of them.
MOST_OUTPUTS = 8


def gradient_products(network: KernelModel, X: Floats, K: Floats, whole: bool) -> Floats:
    """Σ ∇f·∇fᵀ over the rows X and the outputs of a Laplace network, given its kernel values K at X.

    With r = |(x - z)·W|/σ, the gradient of exp(-r) is exp(-r)/r · (z - x)·WWᵀ/σ².
    """
    weights, spec = network.weights[: len(network.centres)], network.spec
    if weights.shape[1] == 2:  # two classes' outputs mirror each other
        weights = weights[:, 1:] - weights[:, :1]
    elif weights.shape[1] > MOST_OUTPUTS:
        weights = weights @ np.random.default_rng(0).standard_normal((weights.shape[1], MOST_OUTPUTS))
    K = K[:, : len(weights)]
    slopes = K / np.maximum(-np.log(np.maximum(K, 1e-300)), 1e-3)
    # W is symmetric, so mapping twice multiplies by WWᵀ.
    rows, centres = (spec.mapped(spec.mapped(points)) / network.sigma**2 for points in (X, network.centres))
    products = np.zeros((X.shape[1],) * (1 + whole))
    for column in weights.T:
        gradients = slopes @ (column[:, None] * centres) - (slopes @ column)[:, None] * rows
        products += gradients.T @ gradients if whole else np.square(gradients).sum(axis=0)
    return products


def diagonal(A: Floats) -> Floats:
    return A if A.ndim == 1 else A.diagonal()


def shrunk(A: Floats, rows: int) -> Floats:
    """At least halfway to its diagonal, and further if so many rows say little of its d² entries.

    A's own few strong directions would leave the others too little.
    """
    if A.ndim == 1:
        return A
    kept = rows / (2 * rows + A.size)
    return kept * A + (1 - kept) * np.diag(A.diagonal())


def normalised(A: Floats, points: Floats) -> Floats:
    """Scaled so that the points have a total variance of 1 in its metric."""
    centred = points - points.mean(axis=0)
    variance = np.vdot(centred * A if A.ndim == 1 else centred @ A, centred) / len(points)
    return A / variance if variance > 1e-200 else A


def square_root(A: Floats) -> Floats:
    """The symmetric W with W² = A."""
    if A.ndim == 1 or not np.count_nonzero(A - np.diag(A.diagonal())):
        return np.sqrt(diagonal(A))
    with threads_for(0):
        values, vectors = np.linalg.eigh(A)
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
