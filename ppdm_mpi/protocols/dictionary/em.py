"""One step of MAP EM, with the global-local separation of Idé, Raymond and Phan.

    local:    r_nk ∝ π_sk·f(x_n | θ_k),   N_sk = Σ r_nk,   π_sk = (N_sk + a/K) / (n_s + a)
    summed:   first N_k = Σ_s N_sk and the objective, then Σ_s Σ_n r_nk·T(x_n)
    shared:   θ_k from the sums, the same at every site

All sites learn the sums of every step. The counts go first, so that an atom with fewer than `min_rows` rows
behind it is dropped before its moments are summed. If rows have gaps, each atom's count of them in each
column goes first too, and the federation's overall moments take the place of any column that is left with
fewer than `min_rows` values. The weights π_s and the counts N_s stay at site s.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.mixture import Mixture
from ppdm_mpi.maths.mixture.holdout import LastStep

COUNTS = Release(
    "atom counts and objective",
    "At an EM step, all sites learned the objective and the federation's count of rows behind each atom.",
)
MOMENTS = Release(
    "atom moments",
    "At an EM step, all sites learned the summed moments of the atoms with at least --min-rows rows. An atom "
    "with few rows says much about them, and comparing two steps can single out a row that changed atoms.",
    rows="min-rows",
)
GAPS = Release(
    "atom gaps", "At an EM step, all sites learned how many of each atom's rows lack each column's value."
)
RELEASES = (COUNTS, GAPS, MOMENTS)

FEW_GAPS = 500


@dataclass(frozen=True)
class Step:
    """One EM step as one site saw it."""

    before: Mixture  # what gave the responsibilities, without the atoms that were dropped
    own: Floats  # (K, width): this site's Σ r·T, private
    totals: Floats  # (K, width): the sum over sites
    present: Floats  # (K, d): the federation's values behind each column of each atom; 0 if it was withheld
    after: Mixture
    objectives: list[tuple[int, float]]  # the number of atoms and the objective, at each E step

    def last(self, order: Ints | None = None) -> LastStep:
        """What a site's densities follow from, with the atoms in this order."""
        order = np.arange(len(self.before)) if order is None else order
        scarce = None if self.present.all() else self.present[order] == 0
        return LastStep(self.before.take(order), self.own[order], self.totals[order], scarce)


def fewest_rows(fed: Federation) -> float:
    """Exactly `min_rows` rows are enough, even if their responsibilities add up to a rounding error less."""
    return max(fed.min_rows, 1) - 1e-6


async def em_step(fed: Federation, mixture: Mixture, X: Floats) -> Step:
    """Improve the atoms and this site's weights, given its rows X (n, d)."""
    family, objectives = mixture.family, []
    while True:
        own, likelihood, gaps = mixture.expect_with_gaps(X)
        objective = likelihood + mixture.log_weight_prior()
        # Summing the shared term too gives every site the same bits, whatever its processor, to stop on.
        if fed.site.index == 0:
            objective += family.log_prior(mixture.atoms)
        # A few counts of gaps ride along, which saves a round. Many get a sum of their own, with fewer words.
        along = not family.columns.complete and gaps.size <= FEW_GAPS
        if along:
            fed.record(GAPS)
        scalars = await fed.sum_exact(COUNTS, np.r_[own[:, 0], gaps.ravel() if along else [], objective])
        counts = scalars[: len(mixture)]
        objectives.append((len(mixture), float(scalars[-1])))
        enough = counts >= fewest_rows(fed)
        enough[counts.argmax()] = True
        if enough.all():
            break
        mixture = mixture.take(np.flatnonzero(enough))

    present = np.repeat(counts[:, None], family.dimension, axis=1)
    if not family.columns.complete:
        if along:
            present -= scalars[len(mixture) : -1].reshape(gaps.shape)
        else:
            present -= await fed.sum(GAPS, gaps, 2.0 * family.columns.rows)
        if (scarce := present < fewest_rows(fed)).any():
            own, present[scarce] = family.withheld(own, scarce), 0.0

    # The family's scaling bounds the statistics of values that are present, but not of those filled in.
    bound = 16.0 * family.columns.rows if family.columns.complete else None
    totals = await fed.sum(MOMENTS, own, bound)
    atoms = fed.site.once(lambda: family.estimate(totals))
    return Step(mixture, own, totals, present, Mixture.from_counts(family, atoms, own[:, 0]), objectives)
