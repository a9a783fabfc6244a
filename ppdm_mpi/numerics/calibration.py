"""Probabilities from scores: a softmax with one temperature, which never changes the predicted class."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.numerics.arrays import Floats, Ints

#: The inverse temperatures to try, for scores whose root-mean-square distance from their row's mean is 1.
INVERSE_TEMPERATURES = 2.0 ** np.arange(-4, 6.01, 0.125)


def probabilities(scores: Floats, inverse_temperature: float) -> Floats:
    odds = np.exp(inverse_temperature * (scores - scores.max(axis=-1, keepdims=True)))
    return odds / odds.sum(axis=-1, keepdims=True)


def log_losses(scores: Floats, targets: Floats, weights: Floats, inverse_temperatures: Floats) -> Floats:
    """The weighted cross-entropy against `targets` (n, C), summed over rows, at each temperature."""
    gaps = scores - scores.max(axis=1, keepdims=True)
    expected_gap = weights @ np.einsum("nc,nc->n", targets, gaps)
    # Sharpnesses are taken together while their odds fit in the cache.
    batches = np.array_split(
        inverse_temperatures,
        min(len(inverse_temperatures), 1 + (len(inverse_temperatures) * gaps.size >> 15)),
    )
    losses = [np.log(np.exp(some[:, None, None] * gaps).sum(axis=2)) @ weights for some in batches]
    return np.concatenate(losses) - inverse_temperatures * expected_gap


def log_loss_terms(
    scores: Floats, targets: Floats, weights: Floats, factor: float, offsets: Floats
) -> Floats:
    """The weighted cross-entropy of softmax(factor·scores + offsets), then its gradient and its flat Hessian.

    The derivatives are by the factor, and then by each offset.
    """
    logits = factor * scores + offsets
    logits -= logits.max(axis=1, keepdims=True)
    logs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    p, w = np.exp(logs), weights[:, None]
    errors, centred = w * (p - targets), scores - (p * scores).sum(axis=1, keepdims=True)
    hessian = np.empty((len(offsets) + 1,) * 2)
    hessian[0] = hessian[:, 0] = np.append(np.vdot(w * p, centred**2), (w * p * centred).sum(axis=0))
    hessian[1:, 1:] = np.diag(weights @ p) - p.T @ (w * p)
    loss, slope = -np.vdot(w * targets, logs), np.vdot(errors, scores)
    return np.concatenate([[loss, slope], errors.sum(axis=0), hessian.ravel()])


def brier_losses(scores: Floats, y: Ints, weights: Floats) -> Floats:
    """The weighted sum of |softmax(s·scores) - one-hot y|² for candidates' scores (K, n, C): shape (K, 12).

    The inverse temperature s runs from 1/2 to 2^4.5 in half octaves. Squaring the odds doubles it, and
    saves an `exp`.
    """
    K, n, C = scores.shape
    losses, step = np.zeros((K, 6, 2)), max(1, (1 << 15) // (K * C))
    for start in range(0, n, step):
        part = slice(start, start + step)
        gaps = np.ascontiguousarray(scores[:, part].transpose(2, 0, 1))
        gaps -= gaps.max(axis=0)
        odds = np.exp(np.maximum(gaps[:, None], -14) * np.array([0.5, 0.5**0.5])[:, None, None])
        right, total = np.take_along_axis(odds, y[None, None, None, part], axis=0)[0], odds.sum(axis=0)
        for octave in range(6):
            squares = np.square(odds, out=odds).sum(axis=0)
            losses[:, octave] += (((squares / total - 2 * right) / total + 1) @ weights[part]).T
            right, total = np.square(right), squares
    return losses.reshape(K, 12)


def least(losses: Floats) -> Floats:
    """Each row's minimum, refined by the parabola through its neighbours so that the grid does not show."""
    place = losses.argmin(axis=1)
    inner = np.clip(place, 1, losses.shape[1] - 2)
    before, at, after = (losses[np.arange(len(losses)), inner + shift] for shift in (-1, 0, 1))
    dip = np.square(after - before) / np.maximum(8 * (before + after - 2 * at), 1e-100)
    return np.where(place == inner, np.maximum(at - dip, at / 2), losses.min(axis=1))
