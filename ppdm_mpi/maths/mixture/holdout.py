"""Cross-validation that needs no messages.

A row's density under atoms that were fitted to it is too high, by many nats when an atom has few rows. So a
site takes one fold of its rows out of the last step's sums, and repeats the M step without them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.mixture.model import Mixture

FOLDS = 20
SHARED_ROWS = 30.0  # what a shared atom is worth when a site adapts it


@dataclass(frozen=True)
class LastStep:
    """The sums from which a site's density follows."""

    before: Mixture  # what gave the responsibilities
    own: Floats  # (K, width): this site's Σ r·T
    totals: Floats | None  # the sum over sites, or None if this site's rows had no part in the atoms
    adapt: bool

    def mixture(self, without: Floats | float = 0.0) -> Mixture:
        """The site's density, less the rows whose Σ r·T is `without`."""
        family, own = self.before.family, self.own - without
        atoms = self.before.atoms if self.totals is None else family.estimate(self.totals - without)
        mixture = Mixture.from_counts(family, atoms, own[:, 0])
        return mixture.adapted(own, SHARED_ROWS) if self.adapt else mixture

    def folds(self, X: Floats) -> Iterator[tuple[Floats, Mixture]]:
        """Each fold of the site's rows, with the density that it had no part in."""
        for fold in range(min(FOLDS, len(X))):
            rows = X[fold::FOLDS]
            yield rows, self.mixture(self.before.expect(rows)[0])
