"""The class counts and column moments that all sites learn first."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation import moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.numerics.scaling import Moments, Scaler
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.outcomes.targets import Target
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.selection import Isolable, isolable_among

#: Above so many rows, fits without whole folds cost more than they tell.
LARGE_ROWS = 50_000
#: More sites than this, with fewer rows each on average, are many and small.
MANY_SITES, FEW_SITE_ROWS = 32, 100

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
    def large(self) -> bool:
        return self.rows > LARGE_ROWS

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


def are_many_and_small(sites: int, rows: int) -> bool:
    """Then a run's time goes by its sums, which are as long at a tiny site as at a large one."""
    return sites > MANY_SITES and rows < FEW_SITE_ROWS * sites


async def take_census(fed: Federation, data: SiteData, outcome: Outcome) -> Census:
    assert data.y is not None
    own = np.bincount(data.strata, minlength=len(data.schema.classes) or 1)
    counts = await fed.sum_counts(CLASS_COUNTS, own)
    if counts.sum() < max(fed.min_rows, 2):
        raise FederationError(
            f"the sites hold {counts.sum()} rows in all, and a model needs at least {max(fed.min_rows, 2)}, "
            "since no statistic of fewer than --min-rows is released"
        )
    target, isolable = await outcome.target(fed, data.y, counts), await isolable_among(fed, own, counts)
    return Census(counts, data.moments or await moments.column_moments(fed, data.X), target, isolable)
