"""Each numeric column's centre and scale, from noisy histograms and clipped moments.

Half of the share buys histograms of the values' signs and binary exponents, whose peaks give a first guess.
Half buys rounds of Σ(1, z, z² - 2), for z = (x - centre)/scale clipped to ±2. A column with bounds in the
schema starts from those, and needs no histogram.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import scales
from ppdm_mpi.privacy.bounded import Histograms, OuterSum
from ppdm_mpi.privacy.noise import NoisySums
from ppdm_mpi.privacy.recipe import MOST_SCALING_SHARE, Recipe, scaling_share
from ppdm_mpi.privacy.scales import Scales

MAGNITUDES = Release(
    "noisy magnitudes", "All sites learned noisy histograms of the columns' magnitudes.", sensitivity=1.0
)
MOMENTS = Release(
    "noisy moments", "All sites learned the columns' noisy means and deviations.", sensitivity=1.0
)
RELEASES = (MAGNITUDES, MOMENTS)


async def find_scales(
    sums: NoisySums, X: Floats, names: Sequence[str], bounds: Floats, recipe: Recipe
) -> Scales:
    """The scales of the columns of X. `bounds` (p, 2) are their public limits, or infinite."""
    share = scaling_share(recipe.rows, len(names), recipe.noise)
    found = await _first_guess(sums, X, bounds, share)
    length = scales.MOMENT_LENGTH * math.sqrt(len(names))
    rounds = []
    for _ in range(recipe.refinements):
        terms = OuterSum.of_rows(scales.moment_terms(X, found) / length)
        total, noise = await sums.sum(MOMENTS, terms, share / 2 / recipe.refinements)
        rounds.append(scales.Moments.of(total * length, noise * length, recipe.rows))
        found = scales.refined(found, rounds[-1])
    bounded = np.isfinite(bounds[:, 0]) & np.isfinite(bounds[:, 1])
    for hidden, cause in (
        (~found.found, "it has too few numbers other than zero for this ε"),
        (
            found.found & scales.without_spread(found, rounds, bounded),
            "it is constant, or varies little beside its distance from zero",
        ),
    ):
        if columns := [names[j] for j in np.flatnonzero(hidden).tolist()]:
            sums.fed.site.announce(
                f"the scale could not be found for column{'s' * (len(columns) > 1)} {listing(columns)}. A "
                f"column is of little use when {cause}. Give it close bounds in the schema file, as "
                '{"min": 0, "max": 120}'
            )
    return found


async def _first_guess(sums: NoisySums, X: Floats, bounds: Floats, share: float) -> Scales:
    bounded = np.isfinite(bounds[:, 0]) & np.isfinite(bounds[:, 1])
    low, high = np.where(bounded[:, None], bounds, [-2.0, 2.0]).T
    guess = Scales(low / 2 + high / 2, np.maximum(high / 4 - low / 4, 1e-100), bounded)
    # Bounds can be very loose. Where histograms are cheap, they are taken of bounded columns too.
    searched = np.flatnonzero(~bounded | (share < MOST_SCALING_SHARE))
    if not len(searched):
        return guess
    terms = Histograms(scales.octave_bins(X[:, searched]), (scales.BINS,) * len(searched))
    total, noise = await sums.sum(MAGNITUDES, terms, share / 2)
    seen = scales.first_guess(total.reshape(len(searched), -1) / noise)
    better = ~bounded[searched] | (seen.found & (seen.scale < guess.scale[searched] / 2))
    for own, new in zip(guess, seen, strict=True):
        own[searched[better]] = new[better]
    return guess
