"""The iterative solver for ridge regression on the basis: see `maths.iterative` for the method.

    P = Σ_sites (a sample's Σ w·kkᵀ) + N·γ·K_ZZ      summed once, and factored by site 0 alone
    r(α) = Σ_sites Σ w·k·(y - kᵀα)ᵀ - N·γ·K_ZZ·α     summed at each trial point α, which site 0 sends

All sites learn these totals and the trial points. Site 0 takes every decision, so all sites end with the same
bits however their processors round. A large module runs the same steps within its own site.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks import costs
from ppdm_mpi.methods.kernel.networks.basis import Basis, SumForm, normal_sums, residual_sums
from ppdm_mpi.methods.kernel.networks.conjugate_gradients import (
    Iterate,
    Preconditioner,
    estimated_leave_one_out,
    weighted_sample,
)
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.ridge import Solution, fit_on_basis, forms_for, solve
from ppdm_mpi.methods.kernel.problem import Fit, Problem
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.selection import select

SAMPLE_EQUATIONS = Release(
    "preconditioner",
    "All sites learned the totals of products of the kernel features and the labels over a random sample of "
    "the rows. They can hint at whether a given row took part.",
    rows="min-rows",
    detailed=True,
)
RESIDUALS = Release(
    "residuals",
    "All sites learned the summed products of the features and the residuals.",
    rows="min-rows",
    detailed=True,
)
STEPS = Release(
    "solver steps", "Site 0 sent all sites the solver's steps, which follow from the totals.", "public"
)
RELEASES = (SAMPLE_EQUATIONS, RESIDUALS, STEPS)

#: Rounding may move the sample's own scores by this much. Beyond it, their factor is a poor guide.
_USABLE_ERROR = 0.05


@dataclass(frozen=True)
class Party:
    """The sites that solve one system together: all of them, or else this one `alone`."""

    fed: Federation
    alone: bool = False

    @property
    def leads(self) -> bool:
        return self.alone or self.fed.site.index == 0

    async def sum(self, release: Release, values: Floats, bound: float | None = None) -> Floats:
        return values if self.alone else await self.fed.sum(release, values, bound)

    async def tell(self, value: Any) -> Any:
        """The leading site's value."""
        return value if self.alone else await self.fed.broadcast(STEPS, value)


def bound_on_products(problem: Problem) -> float | None:
    """A public bound on a site's `normal_sums`. A number as the label has none."""
    return None if problem.rows.target.numeric else 2.0 * problem.class_counts.sum()


@dataclass(frozen=True)
class Iterative:
    """Conjugate gradients for so many `rows` in all, with a preconditioner from this `share` of them."""

    rows: int
    share: float

    async def fit(self, party: Party, problem: Problem, basis: Basis) -> Fit | None:
        """None if it does not converge."""
        site, name = party.fed.site, f"iterate_{self.rows}"
        tolerance = costs.tolerance(basis, self.rows, problem.settings.mixed)
        # These two stay None at all but the leading site.
        preconditioner, iterate = None, None
        if rough := await self._solve_sample(party, problem, basis):
            preconditioner = Preconditioner(basis, rough.factor, rough.form is SumForm.WHITENED)
            iterate = Iterate.at(rough.network.weights, single=tolerance == SumForm.SINGLE.value)
            if saved := problem.saved_work.load(name):
                iterate = Iterate.restored(saved)
        if not party.alone:
            site.enter("solving")

        while (step := await party.tell(iterate and iterate.next_step(tolerance))) in SumForm.__members__:
            trial = await party.tell(iterate and iterate.trial)
            own = residual_sums(basis, problem.rows, SumForm[step], trial, site.progress)
            sums = await party.sum(problem.at_detail(RESIDUALS), own)
            if iterate and preconditioner:
                iterate = iterate.stepped(sums, preconditioner, self.rows, problem.ridge)
                problem.saved_work.save(name, iterate.stored())
        if step != "done":
            return None
        network = basis.weighted(await party.tell(iterate and iterate.best()[0]))
        probes = await party.tell(preconditioner and preconditioner.probes())
        return Fit(network, estimated_leave_one_out(network, probes, problem.rows.sampled()), "iterative")

    async def _solve_sample(self, party: Party, problem: Problem, basis: Basis) -> Solution | None:
        """The sample's own solution, at the leading site. A resumed run draws the same sample again."""
        site, ridge, names = party.fed.site, problem.ridge, None
        if party.leads:
            names = [
                form.name for form in forms_for(basis, self.rows, ridge, problem.settings.mixed, rough=True)
            ]
        rng = np.random.default_rng([party.fed.seed, 8, site.index])
        sample, weight = weighted_sample(problem.rows, self.share, rng)
        release = SAMPLE_EQUATIONS
        if not party.alone:
            chosen, _, isolable = await select(party.fed, sample.target, sample.y, np.ones(len(sample), bool))
            sample, bearing = sample.subset(chosen), isolable.for_kernel(sample.X.shape[1])
            if len(basis) > limits.most_features(bearing):
                return None
            release = release.at(len(basis), bearing)
        for form in (SumForm[name] for name in await party.tell(names)):
            own = weight * normal_sums(basis, sample, form, site.progress)
            total = await party.sum(release, own, bound_on_products(problem))
            del own
            solution = solve(basis, total, form, self.rows, ridge) if party.leads else None
            if await party.tell(solution is not None and solution.error <= _USABLE_ERROR):
                return solution
        return None


async def fit_module(fed: Federation, problem: Problem, basis: Basis) -> tuple[KernelModel, Floats]:
    """This site's own network and its leave-one-out outputs on the sampled rows. Nothing is sent."""
    rows, ridge, settings = problem.rows, problem.ridge, problem.settings
    share = costs.sample_share(basis, len(rows), rows.outputs, ridge, settings.mixed, settings.solver)
    if share and (fit := await Iterative(len(rows), share).fit(Party(fed, alone=True), problem, basis)):
        assert fit.network
        return fit.network, fit.left_out
    return fit_on_basis(basis, rows, ridge, settings.mixed, fed.site.progress)
