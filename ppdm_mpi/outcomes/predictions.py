"""What an evaluation starts from, and the sums through which its figures are found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.outcomes import confusion
from ppdm_mpi.privacy import limits

#: A result as JSON values. A figure that the rows cannot tell, or that is withheld, is None.
Figures = dict[str, Any]

#: The noise on a site's sum of n terms, in their deviations, is NOISY_ROWS/n and at least LEAST_NOISE.
NOISY_ROWS, LEAST_NOISE = 5, 0.05


class Detail(Enum):
    """What is summed of a confusion matrix."""

    MATRIX = auto()
    HITS = auto()
    NOISY_HITS = auto()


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

    @property
    def matrix(self) -> Ints:
        return confusion.confusion(self.y, self.predicted, len(self.classes))

    @property
    def foreseen(self) -> Ints:
        """For each predicted class, the rows whose label is that class or the likeliest one."""
        right = (self.y == self.predicted) | (self.y == self.probabilities.argmax(axis=1))
        return np.bincount(self.predicted[right], minlength=len(self.classes))

    def of_rows(self, rows: np.ndarray) -> Predictions:
        groups = None if self.groups is None else self.groups[rows]
        return Predictions(
            self.y[rows], self.predicted[rows], self.probabilities[rows], self.classes, self.positive, groups
        )


@dataclass(frozen=True)
class Totals:
    """Sums over all sites' rows. Without a federation, this site's own rows are the whole.

    A sum of real numbers has so many digits that whoever knows the rows' features can solve it for their
    labels. Under the limits on detail, each site therefore adds a little noise to its part.
    """

    fed: Federation | None = None
    #: A release that stands for every sum.
    declared_as: Release | None = None
    #: The source of this site's noise, or None without limits.
    secret: np.random.Generator | None = None
    #: The fewest rows of a bin.
    fewest: int = 1

    @classmethod
    def of(cls, fed: Federation, own: Predictions) -> Totals:
        # Half precision keeps the last digits, in which processors differ, from changing the noise.
        rows = own.y, own.probabilities.astype(np.float16)
        secret = limits.secret_generator("figures", *rows) if fed.limited else None
        return cls(fed, None, secret, limits.fewest_rows(fed))

    async def vote(self, own_rows: ArrayLike, fewest: int | None = None) -> limits.Groups:
        """Which groups of rows are large enough to be summed."""
        if self.fed is None:
            return limits.Groups(*[np.asarray(own_rows) >= (fewest or self.fewest)] * 3)
        return await limits.vote_on_groups(self.fed, own_rows, fewest or self.fewest)

    async def large_enough(self, own_rows: Ints, fewest: int | None = None) -> np.ndarray:
        """Which groups can be summed with all their rows: those outside every site are none, or enough."""
        vote = await self.vote(own_rows, fewest)
        if self.fed is None or (vote.kept == vote.whole).all():
            return vote.kept
        return vote.kept & ~await self.fed.any(limits.SMALL_GROUPS, (own_rows > 0) & ~vote.own)

    def noise(self, deviations: float | Floats) -> Floats:
        return (
            np.zeros(np.shape(deviations))
            if self.secret is None
            else np.asarray(self.secret.normal(0, deviations))
        )

    async def of_terms(self, release: Release, terms: Sequence[np.ndarray]) -> Floats:
        """The sum of each array of terms, which has one for each row."""
        return await self.values(release, [self.noisy_sum(each) for each in terms])

    def noisy_sum(self, terms: np.ndarray) -> float:
        total = float(terms.sum() + self.noise(noise_for(terms)))
        return total if (terms < 0).any() else max(total, 0.0)

    async def counts(self, release: Release, values: ArrayLike) -> Ints:
        if self.fed is None:
            return np.asarray(values, np.int64)
        return await self.fed.sum_counts(self.declared_as or release, values)

    async def values(self, release: Release, values: ArrayLike) -> Floats:
        if self.fed is None:
            return np.asarray(values, np.float64)
        return await self.fed.sum_exact(self.declared_as or release, values)

    async def variances(
        self, release: Release, influences: dict[str, Floats], groups: Words | None, blurred: bool = False
    ) -> tuple[dict[str, float], int]:
        """Each figure's variance, and the number of independent rows or groups.

        A row's influence is how far it moves the figure. To first order a figure's error is the sum of the
        influences, so its variance is the sum of their squares, once each group's are added together.
        Influences that are `blurred` already, or follow from counts that all sites hold, need no noise.
        """
        terms: list[np.ndarray] = list(influences.values())
        if groups is not None:
            member = np.unique(groups, return_inverse=True)[1]
            terms = [np.bincount(member, term) for term in terms]
        add = np.sum if blurred and groups is None else self.noisy_sum
        *squares, units = await self.values(release, [*(add(term * term) for term in terms), len(terms[0])])
        return dict(zip(influences, map(float, squares), strict=True)), round(units)


def noise_for(terms: np.ndarray) -> float:
    """The deviation of the noise on a sum. Few terms need more, since a few sums could fix them all."""
    largest = float(np.abs(terms).max(initial=0))
    return largest and largest * float(np.std(terms / largest)) * max(NOISY_ROWS / len(terms), LEAST_NOISE)
