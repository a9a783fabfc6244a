"""One step of MAP EM, with the global-local separation of Idé, Raymond and Phan.

    local:    r_nk ∝ π_sk·f(x_n | θ_k),   N_sk = Σ r_nk,   π_sk = (N_sk + a/K) / (n_s + a)
    summed:   first N_k = Σ_s N_sk and the objective, then Σ_s Σ_n r_nk·T(x_n)
    shared:   θ_k from the sums, the same at every site

All sites learn the sums of every step. The counts go first, so that an atom with too few rows behind it is
dropped before its moments are summed. If rows have gaps, each atom's count of values in each column goes
first too, and the federation's overall moments take the place of any column that has too few. The weights π_s
and the counts N_s stay at site s.

Under the limits on detail, the rows that count are those outside each site. If one site has enough rows of an
atom and the others too few, theirs sit out. Two steps' sums differ by the rows that changed atoms, so each
site also adds a few made-up rows, drawn in secret from the atoms themselves.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.monitoring.alarms.holdout import LastStep
from ppdm_mpi.monitoring.atoms import Family, Mixture
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.privacy import limits

COUNTS = Release(
    "atom counts and objective",
    "At an EM step, all sites learned the objective and the federation's count of rows behind each atom.",
)
THIN_ATOMS = Release(
    "thin atoms", "At an EM step, all sites learned which atoms have too few rows outside some site."
)
MOMENTS = Release(
    "atom moments",
    "At an EM step, all sites learned the summed moments of the atoms that have enough rows.",
    rows="min-rows",
)
GAPS = Release(
    "atom gaps", "At an EM step, all sites learned how many of each atom's rows lack each column's value."
)
RELEASES = (COUNTS, THIN_ATOMS, GAPS, MOMENTS)

#: Exactly enough rows are enough, even if their responsibilities add up to a rounding error less.
ROUNDING = 1e-6
#: The made-up rows that hide a step's change in an atom, at all other sites together.
MADE_UP_ROWS = 24


@dataclass(frozen=True)
class Step:
    """One EM step as one site saw it."""

    before: Mixture  # what gave the responsibilities, without the atoms that were dropped
    own: Floats  # (K, width): this site's Σ r·T, private
    summed: Flags  # (K,): the atoms in whose totals this site's rows have a part
    totals: Floats  # (K, width): the sum over sites
    present: Floats  # (K, d): the federation's values behind each column of each atom; 0 if it was withheld
    after: Mixture
    objectives: list[tuple[int, float]]  # the number of atoms and the objective, at each E step

    def last(self, order: Ints | None = None) -> LastStep:
        """What a site's densities follow from, with the atoms in this order."""
        order = np.arange(len(self.before)) if order is None else order
        scarce = None if self.present.all() else self.present[order] == 0
        return LastStep(
            self.before.take(order), self.own[order], self.totals[order], scarce, self.summed[order]
        )


def fewest_rows(fed: Federation, family: Family) -> int:
    """The fewest rows behind an atom."""
    return max(limits.fewest_rows(fed), family.fewest_rows if fed.limited else 1)


async def em_step(
    fed: Federation, mixture: Mixture, X: Floats, secret: np.random.Generator | None = None
) -> Step:
    """Improve the atoms and this site's weights, given its rows X (n, d). `secret` draws made-up rows."""
    family, objectives = mixture.family, []
    while True:
        own, likelihood, gaps = mixture.expect_with_gaps(X)
        objective = likelihood + mixture.log_weight_prior()
        # Summing the shared term too gives every site the same bits, whatever its processor, to stop on.
        if fed.site.index == 0:
            objective += family.log_prior(mixture.atoms)
        scalars = await fed.sum_exact(COUNTS, np.r_[own[:, 0], objective])
        counts = scalars[:-1]
        objectives.append((len(mixture), float(scalars[-1])))
        kept, summed = await _thick_atoms(fed, family, own[:, 0], counts)
        if kept.all():
            break
        mixture = mixture.take(np.flatnonzero(kept))

    part = own * summed[:, None]
    if secret:
        part += _made_up(mixture, fed.site.count - 1, secret)
    present = None
    if not family.columns.complete:
        present = await _values_present(fed, family, (own[:, :1] - gaps) * summed[:, None])
        own, part = family.withheld(own, present == 0), family.withheld(part, present == 0)

    # The family's scaling bounds the statistics of values that are present, but not of those filled in.
    bound = 16.0 * family.columns.rows if family.columns.complete and not secret else None
    totals = await fed.sum(MOMENTS, part, bound)
    if present is None:
        present = np.repeat(totals[:, :1], family.dimension, axis=1)
    atoms = fed.site.once(lambda: family.estimate(totals))
    return Step(
        mixture, own, summed, totals, present, Mixture.from_counts(family, atoms, own[:, 0]), objectives
    )


async def _thick_atoms(fed: Federation, family: Family, own: Floats, counts: Floats) -> tuple[Flags, Flags]:
    """Which atoms stay, and to which of them this site's rows may be added."""
    fewest = fewest_rows(fed, family) - ROUNDING
    kept, summed = counts >= fewest, np.ones(len(counts), bool)
    if fed.limited:
        exposed, carried = await fed.any(THIN_ATOMS, [counts - own < fewest, own >= fewest])
        kept = carried | ~exposed
        # A single atom that no site can carry has independent columns, whose moments all sites know already.
        summed = (own >= fewest) | ~(exposed & carried)
        # The rows of the thinnest may be enough to fill the others.
        thin = np.flatnonzero(~kept)
        kept[thin[np.argsort(-counts[thin], kind="stable")[: len(thin) // 2]]] = True
    kept[counts.argmax()] |= not kept.any() or not fed.limited
    return kept, summed


async def _values_present(fed: Federation, family: Family, own: Floats) -> Floats:
    """The federation's values behind each column of each atom, (K, d), or 0 where they are too few."""
    present, fewest = await fed.sum(GAPS, own, 2.0 * family.columns.rows), limits.fewest_rows(fed) - ROUNDING
    scarce = present < fewest
    if fed.limited:
        scarce |= await fed.any(THIN_ATOMS, (present - own > ROUNDING) & (present - own < fewest))
    return np.where(scarce, 0.0, present)


def _made_up(mixture: Mixture, others: int, secret: np.random.Generator) -> Floats:
    """Σ w·T over rows drawn from each atom, (K, width).

    Those of any `others` sites together vary as much as one whole row. They do not move a fit
    that has settled, and unlike plain noise they cannot make a covariance singular.
    """
    family = mixture.family
    each = math.ceil(MADE_UP_ROWS / others)
    Z = family.sample(mixture.atoms, np.full(len(mixture), each), secret)
    sums = [family.statistics(rows).sum(axis=1) for rows in np.hsplit(Z, len(mixture))]
    return np.asarray(sums) / math.sqrt(each * others)
