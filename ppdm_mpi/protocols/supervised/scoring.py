"""Judging scores that each site holds for its own rows. All sites learn totals over the federation only."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths import metrics
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.calibration import SHARPNESSES, brier_losses, least, log_losses
from ppdm_mpi.maths.rows import Rows

#: A leave-one-out output beyond this is as wrong as it can be, and must not swamp the sums' fixed point.
_WILD = 1e3

_TRIED = (
    "All sites learned the federation's totals of losses and of the scores' sizes, for a set of candidates."
)
SCORE_SIZES = Release("score sizes", _TRIED, rows="min-rows")
LOSSES = Release("tuning losses", _TRIED, rows="min-rows")
_ASSESSED = "All sites learned the federation's totals of the model's errors and calibration losses."
CONFUSION = Release("confusion counts", _ASSESSED)
VOTING_ERRORS = Release("voting errors", _ASSESSED)
SCORE_SPREAD = Release("score spread", _ASSESSED, rows="min-rows")
CALIBRATION_LOSSES = Release("calibration losses", _ASSESSED, rows="min-rows")
SITE_ACCURACIES = Release(
    "site accuracies",
    "Site 0, the sites on the way to it and the model file got each site's accuracy on its own rows, alone "
    "and together. --no-per-site withholds these.",
    "rate",
    SITE_ZERO,
    rows="min-rows",
    optional=True,
)


def releases(per_site: bool) -> list[Release]:
    totals = [SCORE_SIZES, LOSSES, CONFUSION, VOTING_ERRORS, SCORE_SPREAD, CALIBRATION_LOSSES]
    return totals + [SITE_ACCURACIES] * per_site


async def summed_loss(fed: Federation, scores: Floats, rows: Rows) -> Floats:
    """The Brier score of each candidate's scores (K, n, C), once they are calibrated into probabilities.

    It is nearly as steady as the squared error of the scores, and follows the error rate more closely. It
    ignores the scores' size, which means nothing in a committee.
    """
    scores, w = np.clip(scores, -_WILD, _WILD), rows.weights()
    scores -= scores.mean(axis=2, keepdims=True)
    lengths = np.sqrt(np.einsum("knc,knc->kn", scores, scores)) @ w
    sizes = await fed.sum(SCORE_SIZES, np.append(lengths, w.sum()))
    scores /= np.maximum(sizes[:-1] / sizes[-1], 1e-100)[:, None, None]
    losses = await fed.sum(LOSSES, brier_losses(scores, rows.y, w), bound=4 * sizes[-1])
    return least(losses / sizes[-1])


def best(losses: Floats) -> int:
    """The place of the lowest loss. Among those that differ by rounding only, the last."""
    return int(np.flatnonzero(losses <= losses.min() + 1e-7)[-1])


@dataclass(frozen=True)
class Assessment:
    """How the model did on sampled training rows, each left out of its own site's fit."""

    confusion: Ints
    sharpness: float
    #: The share of those rows that majority voting gets wrong.
    vote_error: float | None
    #: At site 0: for each site, the accuracy on its rows alone and together. None where withheld.
    site_rates: list[list[float | None]] | None

    @property
    def error(self) -> float:
        return 1 - float(self.confusion.trace() / self.confusion.sum())


async def assess(
    fed: Federation, rows: Rows, scores: Floats, alone: Floats | None, votes: Floats | None, per_site: bool
) -> Assessment:
    """Sum the errors, and calibrate. With `per_site`, site 0 also learns two accuracies of each site."""
    fed.site.enter("assessing the model")
    own = metrics.confusion(rows.y, scores.argmax(axis=1), rows.classes)[:-1]
    confusion = await fed.sum_counts(CONFUSION, own)
    total = int(confusion.sum())
    vote_error = None
    if votes is not None:
        vote_error = int(await fed.sum_counts(VOTING_ERRORS, (votes.argmax(axis=1) != rows.y).sum())) / total

    def rate(found: Floats | None) -> float | None:
        if found is None or len(rows) < fed.min_rows:
            return None
        return round(float(np.mean(found.argmax(axis=1) == rows.y)), 3)

    site_rates = None
    if per_site and fed.allows(SITE_ACCURACIES):
        site_rates = await fed.gather(SITE_ACCURACIES, [rate(alone), rate(scores)])
    return Assessment(confusion, await _calibrate(fed, rows, scores, total), vote_error, site_rates)


async def _calibrate(fed: Federation, rows: Rows, scores: Floats, total: int) -> float:
    """The sharpness with the least summed log loss. Platt's soft labels keep it finite on separable data."""
    size = float(await fed.sum(SCORE_SPREAD, scores.var(axis=1).sum())) / total
    if not size > 1e-200:
        return 1.0
    # A power of two, so that rounding in the scores cannot move the grid.
    sharpnesses = SHARPNESSES * 2.0 ** -round(np.log2(size) / 2)
    targets = (total * rows.targets() + 1 / rows.classes) / (total + 1)
    losses = await fed.sum(CALIBRATION_LOSSES, log_losses(scores, targets, rows.weights(), sharpnesses))
    return float(sharpnesses[losses.argmin()])
