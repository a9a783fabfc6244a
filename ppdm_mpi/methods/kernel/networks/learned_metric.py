"""A metric learned from a network's gradients.

With A = Σ ∇f·∇fᵀ over rows, distances are taken between x·A^½ and z·A^½. That stretches the directions in
which f changes, and drops the others. These are the recursive feature machines of Radhakrishnan, Beaglehole,
Pandit and Belkin.

Throughout, A is a matrix (d, d), or only its diagonal (d,).
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.lapack import threads_for

#: The gradients of more outputs than this are stood in for by those of so many random mixtures of them.
MOST_OUTPUTS = 8


def gradient_products(network: KernelModel, X: Floats, K: Floats, whole: bool) -> Floats:
    """Σ ∇f·∇fᵀ over the rows X and the outputs of a Laplace network, given its kernel values K at X.

    With r = |(x - z)·W|/σ, the gradient of exp(-r) is exp(-r)/r · (z - x)·WWᵀ/σ².
    """
    weights, spec = _few_outputs(network.weights[: len(network.centres)]), network.spec
    K = K[:, : len(weights)]
    slopes = K / np.maximum(-np.log(np.maximum(K, 1e-300)), 1e-3)
    # W is symmetric, so mapping twice multiplies by WWᵀ.
    rows, centres = (spec.mapped(spec.mapped(points)) / network.sigma**2 for points in (X, network.centres))
    products = np.zeros((X.shape[1],) * (1 + whole))
    for column in weights.T:
        gradients = slopes @ (column[:, None] * centres) - (slopes @ column)[:, None] * rows
        products += gradients.T @ gradients if whole else np.square(gradients).sum(axis=0)
    return products


def pair_sums(X: Floats, residuals: Floats) -> Floats:
    """For each output, Σ r·xxᵀ and the sum of its terms' squares: (outputs, 2, d, d)."""
    squares = np.square(X)
    return np.array([[X.T * r @ X, squares.T * r**2 @ squares] for r in _few_outputs(residuals).T])


def missed_slopes(sums: Floats, rows: int) -> Floats:
    """From `pair_sums`, each column's mean squared gradient in the products x_i·x_j that a fit has missed.

    Among many idle columns a kernel sees only straight trends, and so no gradient for two columns that act
    together. Products count only if they stand out above the noise of all pairs.
    """
    totals, noise = np.abs(sums[:, 0]), np.sqrt(np.maximum(sums[:, 1], 0))
    clear = totals > np.sqrt(2 * np.log(max(totals.size, 2))) * noise
    return np.square(np.where(clear, totals / rows, 0)).sum(axis=(0, 2))


def _few_outputs(outputs: Floats) -> Floats:
    if outputs.shape[1] == 2:  # two classes' outputs mirror each other
        return outputs[:, 1:] - outputs[:, :1]
    if outputs.shape[1] > MOST_OUTPUTS:
        return outputs @ np.random.default_rng(0).standard_normal((outputs.shape[1], MOST_OUTPUTS))
    return outputs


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
