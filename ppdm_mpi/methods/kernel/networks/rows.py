"""A site's training rows, and the sample of them on which candidates are scored."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.targets import Labels, Target


@dataclass(frozen=True)
class Rows:
    """Scaled features X (n, d), labels y (n,), what the labels stand for, and the sampled rows' indices."""

    X: Floats
    y: Labels
    target: Target
    sample: Ints = field(default_factory=lambda: np.arange(0))
    #: Another network's outputs (n, outputs) at the rows, if a fit is to explain only what they miss.
    baseline: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def outputs(self) -> int:
        return self.target.outputs

    @property
    def weighted(self) -> bool:
        return self.target.weighted

    def targets(self, which: Ints | slice = slice(None)) -> Floats:
        """One-hot labels, or the standardised number, less any baseline: (n, outputs)."""
        targets = self.target.encode(self.y[which])
        return targets if self.baseline is None else targets - self.baseline[which]

    def weights(self, which: Ints | slice = slice(None)) -> Floats:
        return self.target.weights(self.y[which])

    def subset(self, which: NDArray[Any]) -> Rows:
        """A copy of some rows, given by a mask or by indices, with no sample."""
        baseline = None if self.baseline is None else self.baseline[which]
        return Rows(self.X[which], self.y[which], self.target, baseline=baseline)

    def sampled(self) -> Rows:
        """The sampled rows alone."""
        if len(self.sample) == len(self):
            return self
        return replace(self.subset(self.sample), sample=np.arange(len(self.sample)))

    def resampled(self, share: float, rng: np.random.Generator) -> Rows:
        """The same rows with a sample of about this share of them, and at least one.

        Rows are taken at even steps in the order of their class and their length. So classes keep their
        proportions, and neither the order of the rows nor that of the columns changes the sample.
        """
        n = len(self)
        if share >= 1 or n == 0:
            return replace(self, sample=np.arange(n))
        size = min(n, max(1, int(share * n + rng.random())))
        lengths = np.einsum("ij,ij->i", self.X, self.X).round(6)
        order = np.lexsort([lengths, self.y])
        return replace(self, sample=np.sort(order[((np.arange(size) + rng.random()) * n / size).astype(int)]))
