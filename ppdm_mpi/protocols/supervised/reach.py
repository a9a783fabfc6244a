"""Choosing how far a committee's modules reach.

A wide kernel carries a module's opinion far beyond its own site's rows. That is harmless while the sites'
rows are alike, but where they lie in different regions it outvotes the module that knows. So then a narrow
kernel is tried as well, in a committee that weighs each module by its site's rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.basis import Basis
from ppdm_mpi.maths.kernel import KernelSpec
from ppdm_mpi.maths.ridge import fit_on_basis
from ppdm_mpi.protocols.supervised.metric import MetricSearch
from ppdm_mpi.protocols.supervised.scoring import summed_loss
from ppdm_mpi.protocols.supervised.trials import COMMITTEE_TRIAL

#: Sites are alike if their means explain less than this share of the rows' variance, beyond chance.
ALIKE = 0.05

SITE_SPREAD = Release(
    "spread between sites",
    "All sites learned the columns' means, and one total of how far the sites' own lie apart.",
)
RELEASES = (SITE_SPREAD, COMMITTEE_TRIAL)


async def committee_losses(
    search: MetricSearch, spec: KernelSpec, sigmas: Sequence[float], penalty: float
) -> Floats:
    """The committee's loss at each σ with N·γ = `penalty`, or zeros if the sites are alike.

    The spec's metric gives the rows a total variance of about 1.
    """
    fed, training, validating = search.fed, search.training, search.validating.rows
    rows, mapped = training.rows, spec.mapped(training.rows.X)
    sums = mapped.sum(axis=0)
    totals = await fed.sum(SITE_SPREAD, np.append(sums, sums @ sums / max(len(rows), 1))) / training.size
    if totals[-1] - np.square(totals[:-1]).sum() < ALIKE + fed.site.count / training.size:
        return np.zeros(len(sigmas))

    shares, scores = rows.target.counts(rows.y) / np.maximum(training.counts, 1), []
    for sigma in sigmas:
        basis = fed.site.once(partial(Basis, search.landmarks, sigma, spec))
        own = np.zeros((len(basis), rows.outputs))
        if len(rows):
            own = shares * fit_on_basis(basis, rows, penalty / training.size)[0].weights
        scores.append(basis.weighted(await fed.sum(COMMITTEE_TRIAL, own)).outputs(validating.X))
    return await summed_loss(fed, np.array(scores), validating)
