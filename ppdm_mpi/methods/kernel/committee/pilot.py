"""A start for the modules of sites that are unlike, or many and small.

    pilot:      f₀                  pooled ridge on the basis
    module i:   f₀ + g_i            where g_i is site i's network for the residuals y - f₀(x)

A module knows nothing of the classes or regions that its site lacks, and a module of few rows is smoothed far
more than all rows would need. No weighting of such modules undoes that, but a common start does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.ridge import fit_on_basis
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.pooled import solvers
from ppdm_mpi.methods.kernel.problem import Problem
from ppdm_mpi.numerics.arrays import Floats, Ints

#: Sites are alike if their means explain less than this share of the variance, beyond chance.
ALIKE = 0.05
#: More sites than this, with fewer rows each, are many and small.
MANY_SITES, FEW_SITE_ROWS = 32, 100
#: A module's correction gets so many times the pilot's penalty, since it sees only one side of the data.
DAMPING = 100

SITE_SPREAD = Release(
    "spread between sites",
    "All sites learned how far the sites' means lie apart, in the columns and in the label.",
)
RELEASES = (SITE_SPREAD, *solvers.RELEASES)


async def is_needed(fed: Federation, rows: Rows, counts: Ints, variance: float) -> bool:
    """For rows whose columns have mean 0 and this total `variance`. `counts` are the federation's."""
    sites, N, target = fed.site.count, int(counts.sum()), rows.target
    if sites == 1 or (sites > MANY_SITES and sites * FEW_SITE_ROWS > N):
        return sites > 1
    if target.numeric:
        labels = rows.targets().sum(axis=0)
    else:
        # Pearson's residuals, whose squares add up to Cramér's V² below.
        shares, degrees = counts / N, min(sites, int(np.count_nonzero(counts))) - 1
        labels = (target.counts(rows.y) - len(rows) * shares) / np.sqrt(np.maximum(shares, 1 / N) * degrees)
    columns = rows.X.sum(axis=0) / np.sqrt(variance or 1)
    explained = await fed.sum(SITE_SPREAD, np.array([columns @ columns, labels @ labels]) / max(len(rows), 1))
    return bool(explained.max() > ALIKE * N + max(sites, len(counts)))


async def refit_around_pilot(fed: Federation, problem: Problem, basis: Basis) -> tuple[KernelModel, Floats]:
    """This site's module, and its outputs on the sampled rows when each is left out of the pilot."""
    rows, fit = problem.rows, await solvers.fit_pooled(fed, problem)
    pilot = fit.network
    assert pilot
    if not len(rows):
        return pilot, fit.left_out
    residuals = replace(rows, baseline=pilot.outputs(rows.X), sample=rows.sample[:0])
    ridge = DAMPING * problem.ridge * int(problem.class_counts.sum()) / len(rows)
    correction = fit_on_basis(basis, residuals, ridge, problem.settings.mixed)[0]
    return replace(pilot, weights=pilot.weights + correction.weights), fit.left_out
