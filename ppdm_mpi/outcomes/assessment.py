"""The figure that `train` prints, from rows left out, and how copies widen its interval."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import hashing
from ppdm_mpi.numerics.arrays import Floats, Ints, Words, row_chunks
from ppdm_mpi.privacy import limits

#: So many signed totals estimate a sum of squares to within 9%. Someone who guesses a key can test it against
#: them, so they are few beside the keys: the test then has a z-score of at most 1/2, or under the
#: limits 1/3.
MOST_SIGNED_SUMS = 256
KEYS_PER_SIGNED_SUM = 4
ISOLABLE_KEYS_PER_SIGNED_SUM = 9

ASSESSED = "All sites learned the federation's totals of the model's errors on rows that were left out."
_CLUSTERED = (
    "To allow for copies and groups, all sites learned totals over the distinct rows or groups, some with "
    "signs that follow from their hashes. Those, and the folds' sizes, hint at who took part."
)
KEY_TOTALS = Release("totals by key", _CLUSTERED, rows="min-rows")
SIGNED_TOTALS = Release("signed totals", _CLUSTERED, rows="min-rows")
RELEASES = (*limits.RELEASES, KEY_TOTALS, SIGNED_TOTALS)


@dataclass(frozen=True)
class Assessment:
    """How the model does on new rows, as estimated from training rows that were left out."""

    #: "held-out" or "leave-one-out".
    method: str
    rows: int
    #: The share of wrong classes; or for a number 1 - R², clipped to between 0 and 1.
    error: float
    #: Its 95% interval.
    interval: tuple[float, float] | None
    #: None for a number.
    confusion: Ints | None
    #: Further JSON values: AUC; or RMSE, MAE and R².
    figures: dict[str, Any]
    #: The same error for majority voting.
    vote_error: float | None = None
    #: At site 0: for each site, the accuracy or clipped R² alone and together. None where withheld.
    site_rates: list[list[float | None]] | None = None


async def clustered_square(fed: Federation, keys: Words, values: Floats) -> float:
    """Σ over keys of (Σ of the values with that key)².

    It is exact if no key is at two sites. To notice those that are, some totals add all values with signs
    that follow from their keys. The expected square of each is the sum wanted (Alon, Matias and Szegedy,
    "The space complexity of approximating the frequency moments").
    """
    own = np.bincount(np.unique(keys, return_inverse=True)[1], values)
    distinct, within_sites = (await fed.sum(KEY_TOTALS, np.array([len(own), own @ own]))).tolist()
    count = min(MOST_SIGNED_SUMS, round(distinct) // KEYS_PER_SIGNED_SUM)
    isolable = await limits.isolable_rows(fed, len(own), round(distinct))
    count = min(count, int(isolable) // ISOLABLE_KEYS_PER_SIGNED_SUM)
    if count < 2 or fed.site.count == 1:
        return float(within_sites)
    sums = np.zeros(count)
    for part in row_chunks(len(keys), count):
        sums += values[part] @ hashing.signs(keys[part], count)
    estimate = float(np.square(await fed.sum(SIGNED_TOTALS, sums)).mean())
    return estimate if estimate > (1 + 3 * math.sqrt(2 / count)) * within_sites else float(within_sites)


async def design_effect(fed: Federation, keys: Words | None, deviations: Floats, independent: float) -> float:
    """The factor by which copies and groups raise a total's variance above that of independent rows."""
    assert keys is not None
    effect = await clustered_square(fed, keys, deviations) / max(independent, 1e-100)
    return effect if independent > 1e-12 and effect > 1 + 1e-6 else 1.0
