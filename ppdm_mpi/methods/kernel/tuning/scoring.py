"""Comparing candidates by the scores that each site holds for its rows. Only totals are learned."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.calibration import brier_losses, least

#: A leave-one-out output beyond this is as wrong as it can be, and must not swamp the sums' fixed point.
_WILD = 1e3

_TRIED = (
    "All sites learned the federation's totals of losses and of the scores' sizes, for a set of candidates."
)
SCORE_SIZES = Release("score sizes", _TRIED, rows="min-rows")
LOSSES = Release("tuning losses", _TRIED, rows="min-rows")
RELEASES = (SCORE_SIZES, LOSSES)


async def summed_loss(fed: Federation, scores: Floats, rows: Rows) -> Floats:
    """The Brier score of each candidate's scores (K, n, C), once they are calibrated into probabilities.

    It is nearly as steady as the squared error of the scores, and follows the error rate more closely. It
    ignores the scores' size, which means nothing in a committee. For a number it is the mean squared error.
    """
    scores, w = np.clip(scores, -_WILD, _WILD), rows.weights()
    if rows.target.numeric:
        sums = await fed.sum(
            LOSSES, np.append(np.square(scores - rows.targets()).sum(axis=(1, 2)), len(rows))
        )
        return sums[:-1] / sums[-1]
    scores -= scores.mean(axis=2, keepdims=True)
    lengths = np.sqrt(np.einsum("knc,knc->kn", scores, scores)) @ w
    sizes = await fed.sum(SCORE_SIZES, np.append(lengths, w.sum()))
    scores /= np.maximum(sizes[:-1] / sizes[-1], 1e-100)[:, None, None]
    losses = await fed.sum(LOSSES, brier_losses(scores, rows.y, w), bound=4 * sizes[-1])
    return least(losses / sizes[-1])


def best(losses: Floats) -> int:
    """The place of the lowest loss. Among those that differ by rounding only, the last."""
    return int(np.flatnonzero(losses <= losses.min() + 1e-7)[-1])
