"""Choosing some of the federation's rows for a sum, and the detail that those rows can bear."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import ROWS_PER_FEATURE, UNLIMITED, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.outcomes.targets import Labels, Target
from ppdm_mpi.privacy import limits

#: Each class has a sum of its own for every feature. Its rows must hold so many unknown values for each.
VALUES_PER_FEATURE = 2

SAMPLE_SIZES = Release("sample sizes", "All sites learned a sample's rows of each class.")


class Isolable(NamedTuple):
    """The fewest of some rows that a site can isolate: in all, and by class."""

    rows: int
    by_class: Ints

    def for_kernel(self, columns: int) -> int:
        """The rows that count towards a kernel's features. A small class lowers them."""
        held = self.by_class[self.by_class > 0]
        if len(self.by_class) == 1 or self.rows == UNLIMITED or not len(held):
            return self.rows
        return min(self.rows, ROWS_PER_FEATURE * columns * int(held.min()) // VALUES_PER_FEATURE)


class Selection(NamedTuple):
    #: Marks this site's rows.
    chosen: NDArray[np.bool_]
    #: The federation's rows by class; for a number, one count.
    counts: Ints
    isolable: Isolable


async def isolable_among(fed: Federation, own: Ints, counts: Ints) -> Isolable:
    """From this site's rows by class, and the federation's."""
    found = await limits.isolable_rows(fed, np.r_[own.sum(), own], np.r_[counts.sum(), counts])
    return Isolable(int(found[0]), found[1:])


async def select(
    fed: Federation, target: Target, y: Labels, chosen: NDArray[np.bool_], whole: bool = False
) -> Selection:
    """The chosen rows, less those of a class that has too few among them.

    Sums that do not tell the classes apart may take the `whole`.
    """
    if fed.limited and not (whole or target.numeric):
        chosen = chosen & (await limits.vote_on_groups(fed, target.counts(y[chosen]))).own[y]
    own = target.counts(y[chosen])
    counts = await fed.sum_counts(SAMPLE_SIZES, own)
    return Selection(chosen, counts, await isolable_among(fed, own, counts))


def most_features(isolable: int) -> int:
    """The features that so many rows can bear. A model needs two."""
    if (most := limits.most_features(isolable)) < 2:
        raise FederationError(
            f"a site could isolate as few as {isolable} rows in a total, which is too few for any model. "
            "Bring in more rows, or add --allow-row-sharing if that is permitted"
        )
    return most
