"""The noisy count of each class, from which every later setting follows."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.privacy.bounded import Histograms
from ppdm_mpi.privacy.noise import Noisy, NoisySums
from ppdm_mpi.privacy.recipe import Recipe

COUNTS = Release(
    "noisy counts", "All sites learned a noisy count of the rows, by class if there are any.", sensitivity=1.0
)

#: With less signal than this, noise is the main source of error.
_WEAK_SIGNAL = 20


async def count_classes(sums: NoisySums, codes: Ints, classes: int, share: float) -> Noisy:
    """The rows of each class. Those with a negative code have no usable label, and are counted apart."""
    bins = np.where(codes < 0, classes, codes)[:, None]
    total, noise = await sums.sum(COUNTS, Histograms(bins, (classes + 1,)), share)
    if total[-1] > 4 * noise:
        sums.fed.site.announce(
            f"about {total[-1]:,.0f} rows have no label that the schema file allows, and are left out. Each "
            "site can find its own with `ppdm check FILE --schema ...`"
        )
    return Noisy(total[:-1], noise)


def rows_in(counts: Noisy) -> float:
    """The federation's rows. Noise can make the count tiny or negative, and it is used as a divisor."""
    return max(float(counts.total.sum()), 10.0)


def warn_of_few_rows(sums: NoisySums, recipe: Recipe) -> None:
    if recipe.signal < _WEAK_SIGNAL:
        wanted = recipe.rows * _WEAK_SIGNAL / recipe.signal
        sums.fed.site.announce(
            f"too few rows for this ε, so noise will spoil much of the result: there are about "
            f"{recipe.rows:,.0f}, and about {wanted:,.0f} are needed. Use more rows, fewer columns or a "
            "larger --epsilon"
        )
