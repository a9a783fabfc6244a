"""A start for the modules of sites that are unlike, or many and small.

    pilot:      f₀                  pooled ridge on the basis
    module i:   f₀ + g_i            where g_i is site i's network for the residuals y - f₀(x)

A module knows nothing of the classes or regions that its site lacks, and a module of few rows is smoothed far
more than all rows would need. No weighting of such modules undoes that, but a common start does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.releases import Detail, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.committee.small_module import Module
from ppdm_mpi.methods.kernel.networks.basis import Basis
from ppdm_mpi.methods.kernel.networks.ridge import fit_on_basis
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.pooled import solvers
from ppdm_mpi.methods.kernel.problem import Problem
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.study.census import are_many_and_small

#: Sites are alike if their means explain less than this share of the variance, beyond chance.
ALIKE = 0.05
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
    if sites == 1 or are_many_and_small(sites, N):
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


async def refit_around_pilot(fed: Federation, problem: Problem, basis: Basis, detail: Detail) -> Module:
    """This site's module. With a row left out, it counts as the pilot without that row."""
    rows, fit = problem.rows, await solvers.fit_pooled(fed, problem)
    pilot = fit.network
    assert pilot
    if not len(rows):
        return Module(pilot, fit.left_out, detail)
    residuals = replace(rows, baseline=pilot.outputs(rows.X), sample=rows.sample[:0])
    ridge = DAMPING * problem.ridge * int(problem.class_counts.sum()) / len(rows)
    correction = fit_on_basis(basis, residuals, ridge, problem.settings.mixed)[0]
    module = replace(pilot, weights=pilot.weights + correction.weights)
    return Module(module, fit.left_out, detail, fit.left_out - pilot.outputs(rows.X[rows.sample]))
