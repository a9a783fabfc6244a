"""The class counts and column moments that all sites learn first, and the sizes that follow from them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation import moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.calibration import offsets_fit
from ppdm_mpi.numerics import memory
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.scaling import Moments, Scaler
from ppdm_mpi.outcomes.targets import Classes, Labels, Number, Target, are_uneven
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.selection import Isolable, isolable_among
from ppdm_mpi.study.settings import Settings

#: Default basis sizes. Only a committee may have more landmarks than half the rows.
MOST_LANDMARKS = {"gaussian": 2000, "laplace": 1400}
FEWEST_LANDMARKS = 256

CLASS_COUNTS = Release("class counts", "All sites learned the federation's rows of each class.")
RELEASES = (CLASS_COUNTS, *limits.RELEASES, *moments.RELEASES)


@dataclass(frozen=True)
class Census:
    #: For a number, one count.
    class_counts: Ints
    moments: Moments
    target: Target
    isolable: Isolable

    @property
    def rows(self) -> int:
        return int(self.class_counts.sum())

    @property
    def varying(self) -> int:
        """The number of features that vary, which is the total variance under either scaling."""
        return max(1, int(np.count_nonzero(self.moments.std > 0)))

    def scaler(self, scaling: str) -> Scaler:
        """`standard` gives each feature deviation 1. `common` divides all by one number."""
        standard = Scaler.standard(self.moments)
        if scaling == "standard" or not self.moments.std.any():
            return standard
        common = math.hypot(*self.moments.std) / math.sqrt(self.varying)
        return Scaler(standard.shift, np.full(len(standard.scale), common))


async def take_census(
    fed: Federation, X: Floats, y: Labels, classes: int, settings: Settings, known: Moments | None = None
) -> Census:
    """y holds the codes of so many classes, or numbers if there are none. X's moments may be `known`."""
    own = np.bincount(y, minlength=classes) if classes else np.array([len(y)])
    counts = await fed.sum_counts(CLASS_COUNTS, own)
    if counts.sum() < max(fed.min_rows, 2):
        raise FederationError(
            f"the sites hold {counts.sum()} rows in all, and a model needs at least {max(fed.min_rows, 2)}, "
            "since no statistic of fewer than --min-rows is released"
        )
    if classes and np.count_nonzero(counts) < 2:
        raise FederationError(
            "all rows at all sites have one class, and a classifier needs at least two"
            + ". Classes too small to be hidden in a total do not count" * fed.limited
        )
    target = _classes(counts, settings) if classes else await _number(fed, y)
    isolable = await isolable_among(fed, own, counts)
    return Census(counts, known or await moments.column_moments(fed, X), target, isolable)


def _classes(counts: Ints, settings: Settings) -> Classes:
    """However they are weighted, the rows' weights add up to their number."""
    if settings.class_weight:
        return Classes(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
    if are_uneven(counts) and settings.has_offsets and offsets_fit(int(counts.sum()), len(counts)):
        # Squared error hardly tells low risks apart. Halfway to balance it does, and offsets undo the shift.
        weights = np.maximum(counts, 1) ** -0.5
        return Classes(weights * counts.sum() / (weights @ counts))
    return Classes(np.ones(len(counts)))


async def _number(fed: Federation, y: Floats) -> Number:
    found = await moments.column_moments(fed, y[:, None])
    if not found.std[0] > 0:
        raise FederationError("all rows at all sites have the same label, so there is nothing to predict")
    return Number(float(found.mean[0]), float(found.std[0]))


def default_basis_size(settings: Settings, rows: int, features: int, sites: int) -> int:
    """Half the rows, within limits. Each site holds size² numbers, so many sites get a smaller basis."""
    most = min(MOST_LANDMARKS[settings.family], max(FEWEST_LANDMARKS, math.isqrt((1 << 26) // sites)))
    if settings.method == "pooled":
        return min(most, max(rows // 2, 1))
    # With fewer landmarks than features, a Gaussian module sees only some of their directions.
    return min(most, max(rows // 2, FEWEST_LANDMARKS, 2 * features * (settings.family == "gaussian")))


def basis_size(fed: Federation, settings: Settings, census: Census) -> int:
    """The number of landmarks wanted, which the limits on detail may lower. Exact modules have none."""
    if settings.exact:
        return 0
    site = fed.site
    M = settings.basis_size or default_basis_size(settings, census.rows, census.varying, site.count)
    most = most_features(census.isolable.for_kernel(census.varying)) - (settings.family == "laplace")
    if settings.basis_size and most < M:
        site.announce(
            f"--basis-size is lowered from {M:,} to {most:,}, since totals over more landmarks could give "
            "rows away. --allow-row-sharing lifts this limit"
        )
    M = min(M, most)
    # The sites of a rank train modules one after another, but they all take part in a pooled sum at once.
    needed = memory.basis_bytes(M) + 12 * M * M * (site.hosted - 1) * (settings.method == "pooled")
    needed += 5 * 8 * M * census.varying * (settings.family == "gaussian")
    memory.check_memory(needed, f"a basis of {M:,} landmarks", "Lower --basis-size")
    return M


def most_features(isolable: int) -> int:
    """The features that so many rows can bear. A model needs two."""
    if (most := limits.most_features(isolable)) < 2:
        raise FederationError(
            f"a site could isolate as few as {isolable} rows in a total, which is too few for any model. "
            "Bring in more rows, or add --allow-row-sharing if that is permitted"
        )
    return most


def size_for_part(settings: Settings, size: int, rows: int, all_rows: int) -> int:
    """The landmarks of a fit on only some rows. Pooled ridge keeps them to the same share of the rows."""
    if settings.method != "pooled" or size <= rows // 2:
        return size
    return max(1, rows // 2, int(size * rows // all_rows))
