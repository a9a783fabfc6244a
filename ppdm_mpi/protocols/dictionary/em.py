"""One step of MAP EM, with the global-local separation of Idé, Raymond and Phan.

    local:    r_nk ∝ π_sk·f(x_n | θ_k),   N_sk = Σ r_nk,   π_sk = (N_sk + a/K) / (n_s + a)
    summed:   first N_k = Σ_s N_sk and the objective, then Σ_s Σ_n r_nk·T(x_n)
    shared:   θ_k from the sums, the same at every site

All sites learn the sums of every step. The counts go first, so that an atom with fewer than `min_rows` rows
behind it is dropped before its moments are summed. The weights π_s and the counts N_s stay at site s.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.mixture import Mixture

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
RELEASES = (COUNTS, MOMENTS)


@dataclass(frozen=True)
class Step:
    """One EM step as one site saw it."""

    before: Mixture  # what gave the responsibilities, without the atoms that were dropped
    own: Floats  # (K, width): this site's Σ r·T, private
    totals: Floats  # (K, width): the sum over sites
    after: Mixture
    objectives: list[tuple[int, float]]  # the number of atoms and the objective, at each E step


def fewest_rows(fed: Federation) -> float:
    """Exactly `min_rows` rows are enough, even if their responsibilities add up to a rounding error less."""
    return max(fed.min_rows, 1) - 1e-6


async def em_step(fed: Federation, mixture: Mixture, X: Floats) -> Step:
    """Improve the atoms and this site's weights, given its rows X (n, d)."""
    family, objectives = mixture.family, []
    while True:
        own, likelihood = mixture.expect(X)
        objective = likelihood + mixture.log_weight_prior()
        # Summing the shared term too gives every site the same bits, whatever its processor, to stop on.
        if fed.site.index == 0:
            objective += family.log_prior(mixture.atoms)
        scalars = await fed.sum_exact(COUNTS, np.append(own[:, 0], objective))
        counts = scalars[:-1]
        objectives.append((len(mixture), float(scalars[-1])))
        enough = counts >= fewest_rows(fed)
        enough[counts.argmax()] = True
        if enough.all():
            break
        mixture = mixture.take(np.flatnonzero(enough))

    # The family's scaling bounds the statistics of values that are present, but not of those filled in.
    bound = 16.0 * family.columns.rows if family.columns.complete else None
    totals = await fed.sum(MOMENTS, own, bound)
    atoms = fed.site.once(lambda: family.estimate(totals))
    return Step(mixture, own, totals, Mixture.from_counts(family, atoms, own[:, 0]), objectives)
