"""95% confidence intervals, each on the scale where its figure is nearest to normal."""

from __future__ import annotations

import math

import numpy as np

from ppdm_mpi.numerics import special
from ppdm_mpi.numerics.arrays import Floats

Interval = tuple[float, float]

Z = 1.959963984540054


def critical_value(degrees: float) -> float:
    """The 97.5% point of Student's t."""
    return float(special.stdtrit(max(degrees, 1), 0.975))


def wilson(share: float, trials: float) -> Interval:
    """Wilson's score interval for a proportion."""
    pull = Z * Z / trials
    middle = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull)
    return max(min(middle - reach, share), 0.0), min(max(middle + reach, share), 1.0)


def for_share(share: float, variance: float, trials: float) -> Interval:
    """Wilson's interval at the number of independent trials that would give this variance.

    A share of 0 or 1 has no variance to go by, so `trials` is used.
    """
    spread = share * (1 - share)
    return wilson(share, spread / variance if spread > 0 and variance > 1e-30 else trials)


def for_area(area: float, variance: float, trials: float) -> Interval:
    """The interval of an AUC, on the logit scale. `trials` is the number of rows of the rarer class.

    At 0 or 1, or so near that the logit's interval would take in everything, it is Wilson's.
    """
    if not 1e-15 < math.sqrt(variance) < 1.5 * min(area, 1 - area):
        return wilson(area, trials)
    reach = critical_value(trials - 1) * math.sqrt(variance) / (area * (1 - area))
    low, high = special.expit(special.logit(area) + np.array([-reach, reach]))
    return float(low), float(high)


def for_loss(loss: float, variance: float, trials: float) -> Interval:
    """The interval of a mean of positive, skewed terms, on the log scale."""
    if loss <= 0:
        return 0.0, 0.0
    factor = math.exp(min(critical_value(trials - 1) * math.sqrt(variance) / loss, 700))
    return loss / factor, loss * factor


def symmetric(estimate: float, variance: float, trials: float) -> Interval:
    reach = critical_value(trials - 2) * math.sqrt(variance)
    return estimate - reach, estimate + reach


def area_influences(counts: Floats) -> Floats:
    """How far a row in each cell of one class's histograms (2, bins) moves that class's AUC.

    These are the placement values of DeLong, DeLong and Clarke-Pearson, centred and divided by the class's
    rows. Their squares, summed over the rows, are the AUC's variance.
    """
    sizes = counts.sum(axis=1, keepdims=True)
    others_below, own_below = (counts.cumsum(axis=1) - counts / 2) / sizes
    area = counts[1] @ others_below / sizes[1]
    return np.array([1 - own_below - area, others_below - area]) / sizes
