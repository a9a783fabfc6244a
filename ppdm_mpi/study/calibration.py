"""Calibrating a model on scores for rows that it has not seen. All sites learn summed losses."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.calibration import INVERSE_TEMPERATURES, log_loss_terms, log_losses
from ppdm_mpi.outcomes.targets import Labels, Target, are_uneven
from ppdm_mpi.study.census import Census

#: Offsets are fitted for at most so many classes, with at least so many rows for each on average.
MOST_CLASSES = 32
ROWS_PER_CLASS = 20
#: The prior deviation of an offset, in log-odds. Uneven classes need large ones.
OFFSET_PRIOR = 2.0
UNEVEN_OFFSET_PRIOR = 30.0
#: That of a number's slope from 1.
SLOPE_PRIOR = 0.5
MOST_STEPS = 30
RATE_STEPS = 5

_SENTENCE = "All sites learned the federation's totals of calibration losses, and their derivatives."
SCORE_SPREAD = Release("score spread", _SENTENCE, rows="min-rows")
LOSSES = Release("calibration losses", _SENTENCE, rows="min-rows")
STEP = Release("calibration step", _SENTENCE, "public", rows="min-rows")
RELEASES = (SCORE_SPREAD, LOSSES, STEP)


def offsets_fit(rows: int, classes: int) -> bool:
    """Whether so many rows can give each class an offset."""
    return classes <= MOST_CLASSES and rows >= ROWS_PER_CLASS * classes


async def fit_temperature(fed: Federation, target: Target, y: Labels, scores: Floats) -> tuple[float, int]:
    """The inverse temperature with the least summed log loss, and the number of rows behind it."""
    spread, total = await fed.sum(SCORE_SPREAD, [scores.var(axis=1).sum(), len(y)])
    total = round(total)
    if not spread / total > 1e-200:
        return 1.0, total
    # A power of two, so that rounding in the scores cannot move the grid.
    inverse_temperatures = INVERSE_TEMPERATURES * 2.0 ** -round(np.log2(spread / total) / 2)
    losses = await fed.sum(
        LOSSES, log_losses(scores, _soft(target, y, total), target.weights(y), inverse_temperatures)
    )
    return float(inverse_temperatures[losses.argmin()]), total


async def fit_offsets(
    fed: Federation, target: Target, y: Labels, scores: Floats, uneven: bool
) -> tuple[float, Floats]:
    """The inverse temperature s and offsets b for softmax(s·(scores + b)), by Newton's method.

    With offsets, each class's mean probability is its share of the rows, which a rare outcome needs.
    """
    (first, total), C = await fit_temperature(fed, target, y, scores), target.outputs
    if not offsets_fit(total, C):
        return first, np.zeros(C)
    prior = UNEVEN_OFFSET_PRIOR if uneven else OFFSET_PRIOR
    scaled, targets, weights = first * scores, _soft(target, y, total), target.weights(y)
    # The point is the scaled scores' factor, then the offsets in log-odds. A prior keeps the factor positive.
    point, step, least = np.r_[1.0, np.zeros(C)], np.zeros(C + 1), np.inf
    for _ in range(MOST_STEPS):
        trial = point + step
        terms = await fed.sum(LOSSES, log_loss_terms(scaled, targets, weights, trial[0], trial[1:]))
        loss = terms[0] + np.square(trial[1:] / prior).sum() / 2 - np.log(trial[0])
        if loss > least:
            step /= 2
            continue
        point, gain, least = trial, least - loss, loss
        if gain < 1e-3:
            break
        # Sites branch on the losses, so all must try the same point to the bit.
        step = await fed.broadcast(STEP, _newton_step(terms, point, prior) if fed.site.index == 0 else None)
        step = step * min(1.0, 0.9 * point[0] / max(-step[0], 1e-300))
    return first * float(point[0]), point[1:] / (first * point[0])


def _newton_step(terms: Floats, point: Floats, prior: float) -> Floats:
    """From the summed `log_loss_terms` at this point, with the priors' derivatives added."""
    C = len(point) - 1
    gradient = terms[1 : C + 2] + np.r_[-1 / point[0], point[1:] / prior**2]
    hessian = terms[C + 2 :].reshape(C + 1, C + 1) + np.diag([point[0] ** -2] + [prior**-2] * C)
    return -np.linalg.solve(hessian, gradient)


async def fit_slope(fed: Federation, target: Target, y: Labels, outputs: Floats) -> float:
    """The factor on a number's standardised outputs with the least squared error, drawn towards 1."""
    found, wanted = outputs[:, 0].clip(-1e3, 1e3), target.encode(y)[:, 0]
    own = [found @ wanted, found @ found, np.square(found - wanted).sum(), len(y)]
    products, squares, errors, total = await fed.sum(LOSSES, own)
    pull = errors / total / SLOPE_PRIOR**2 + 1e-12
    return max(float((products + pull) / (squares + pull)), 0.0)


async def fit_line(fed: Federation, census: Census, y: Labels, outputs: Floats) -> tuple[float, Floats]:
    """The factor and offsets that turn the outputs into log-odds, a log rate or the standardised number."""
    if census.target.is_rate:
        return await _fit_log_rate(fed, census, y, outputs)
    if census.target.numeric:
        return await fit_slope(fed, census.target, y, outputs), np.zeros(1)
    factor, offsets = await fit_offsets(fed, census.target, y, outputs, are_uneven(census.class_counts))
    return factor, factor * offsets


async def _fit_log_rate(fed: Federation, census: Census, y: Labels, outputs: Floats) -> tuple[float, Floats]:
    """By a few Newton steps on the target's own loss. The factor is drawn towards 1."""
    start = census.target.first_scores(census.class_counts)
    centred, factor, offset, pull = outputs - start, 1.0, 0.0, SLOPE_PRIOR**-2
    for _ in range(RATE_STEPS):
        terms = census.target.derivatives(start + factor * centred + offset, y)
        (g0, g1, _), (h0, h1, h2) = (await fed.sum(LOSSES, terms @ centred ** np.arange(3))).tolist()
        g1, h0, h2 = g1 + pull * (factor - 1), h0 + 1e-6, h2 + pull
        step = (h0 * g1 - h1 * g0) / (h0 * h2 - h1 * h1)
        step = min(max(step, -0.5), factor / 2)
        factor, offset = factor - step, offset - max((g0 - h1 * step) / h0, -1.0)
    return factor, (1 - factor) * start + offset


def _soft(target: Target, y: Labels, total: int) -> Floats:
    """Platt's soft labels, which keep the inverse temperature finite on separable data."""
    return (total * target.encode(y) + 1 / target.outputs) / (total + 1)
