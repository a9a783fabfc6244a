"""A site's training rows, and the sample of them on which candidates are scored."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ppdm_mpi.maths.arrays import Floats, Ints


@dataclass(frozen=True)
class Rows:
    """Scaled features X (n, d), class codes y (n,), each class's weight, and the sampled rows' indices."""

    X: Floats
    y: Ints
    class_weights: Floats
    sample: Ints

    def __len__(self) -> int:
        return len(self.y)

    @property
    def classes(self) -> int:
        return len(self.class_weights)

    def targets(self, which: Ints | slice = slice(None)) -> Floats:
        """One-hot labels."""
        return (self.y[which, None] == np.arange(self.classes)).astype(np.float64)

    def weights(self, which: Ints | slice = slice(None)) -> Floats:
        return self.class_weights[self.y[which]]

    def sampled(self) -> Rows:
        """The sampled rows alone."""
        if len(self.sample) == len(self):
            return self
        return replace(self, X=self.X[self.sample], y=self.y[self.sample], sample=np.arange(len(self.sample)))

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
        order = np.argsort(self.y + lengths / (2 * lengths.max() + 1), kind="stable")
        return replace(self, sample=np.sort(order[((np.arange(size) + rng.random()) * n / size).astype(int)]))
