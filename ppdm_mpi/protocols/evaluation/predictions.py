"""What an evaluation starts from, and the sums through which its figures are found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats, Ints, Words

#: A result as JSON values. A figure that the rows cannot tell, or that is withheld, is None.
Figures = dict[str, Any]


@dataclass(frozen=True)
class Predictions:
    """One site's labels, and what a model that never saw these rows says of them."""

    #: Class codes, with -1 for a label that the model does not know; or the true numbers.
    y: Any
    #: The predicted class codes, or numbers.
    predicted: Any
    #: (n, classes), which is (n, 0) for a number.
    probabilities: Floats
    classes: tuple[str, ...] = ()
    #: With two classes, the one that counts as the event.
    positive: int | None = None
    #: Rows with the same value are not independent, like one patient's visits.
    groups: Words | None = None

    def __len__(self) -> int:
        return len(self.y)

    def of_rows(self, rows: np.ndarray) -> Predictions:
        groups = None if self.groups is None else self.groups[rows]
        return Predictions(
            self.y[rows], self.predicted[rows], self.probabilities[rows], self.classes, self.positive, groups
        )


@dataclass(frozen=True)
class Totals:
    """Sums over all sites' rows. Without a federation, this site's own rows are the whole."""

    fed: Federation | None = None
    #: A release that stands for every sum.
    declared_as: Release | None = None

    async def counts(self, release: Release, values: ArrayLike) -> Ints:
        if self.fed is None:
            return np.asarray(values, np.int64)
        return await self.fed.sum_counts(self.declared_as or release, values)

    async def values(self, release: Release, values: ArrayLike) -> Floats:
        if self.fed is None:
            return np.asarray(values, np.float64)
        return await self.fed.sum_exact(self.declared_as or release, values)

    async def variances(
        self, release: Release, influences: dict[str, Floats], groups: Words | None
    ) -> tuple[dict[str, float], int]:
        """Each figure's variance, and the number of independent rows or groups.

        A row's influence is how far it moves the figure. To first order a figure's error is the sum of the
        influences, so its variance is the sum of their squares, once each group's are added together.
        """
        terms: list[np.ndarray] = list(influences.values())
        if groups is not None:
            member = np.unique(groups, return_inverse=True)[1]
            terms = [np.bincount(member, term) for term in terms]
        *squares, units = await self.values(release, [*(float(term @ term) for term in terms), len(terms[0])])
        return dict(zip(influences, map(float, squares), strict=True)), round(units)
