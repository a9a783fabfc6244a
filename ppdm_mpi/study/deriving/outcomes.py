"""The label as a few columns of numbers, whose means can be compared between groups of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.targets import Labels
from ppdm_mpi.study.census import Census

MOST_CLASSES = 8
#: In deviations.
_CLIP = 4.0

CHOICES = Release(
    "choice of derived columns",
    "Site 0 told all sites which dates and wide categories bear on the label.",
    "public",
    rows="none",
)


class Outcomes(NamedTuple):
    #: (n, k): a standardised number, or indicators of the classes that follow the commonest.
    values: Floats
    #: Each one's variance over the federation, and what a column of its means is called.
    variances: Floats
    names: list[str]
    #: The federation's rows, and those that a site can isolate.
    rows: int
    isolable: int

    @classmethod
    def of(cls, census: Census, y: Labels, classes: Sequence[str]) -> Outcomes:
        sizes = census.rows, census.isolable.rows
        if not classes:
            return cls(census.target.encode(y).clip(-_CLIP, _CLIP), np.ones(1), ["mean outcome"], *sizes)
        chosen = np.argsort(-census.class_counts, kind="stable")[1 : 1 + MOST_CLASSES]
        shares = np.maximum(census.class_counts[chosen], 1) / census.rows
        names = [f"share of {classes[code]}" for code in chosen]
        return cls((y[:, None] == chosen).astype(np.float64), shares * (1 - shares), names, *sizes)


def sums_by(codes: Ints, values: Floats, groups: int) -> Floats:
    """(groups, k): the sums of the rows of each group. Those with a code below 0 are in none."""
    return np.column_stack([np.bincount(codes + 1, each, groups + 1)[1:] for each in values.T])
