"""Pooled ridge: the very model that pooling all rows would give on the shared basis.

    (Σ_sites ΦᵀΦ + N·γ·I) β = Σ_sites ΦᵀY

The direct solver sums both matrices, and every rank solves for β. A large run takes the `iterative` solver
instead, which never forms them. No module leaves a site.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ppdm_mpi.federation.releases import ROWS_PER_FEATURE, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks import costs
from ppdm_mpi.methods.kernel.networks.basis import Basis, SumForm, normal_sums
from ppdm_mpi.methods.kernel.networks.ridge import forms_for, solve
from ppdm_mpi.methods.kernel.pooled import iterative
from ppdm_mpi.methods.kernel.pooled.iterative import RESIDUALS, Iterative, Party, bound_on_products
from ppdm_mpi.methods.kernel.problem import Fit, Problem
from ppdm_mpi.numerics.arrays import Floats

_SAMPLE_MARGIN = 1.2

SOLVERS = Release("forms of the sums", "Site 0 chose the solver and the precision of its sums.", "public")
NORMAL_EQUATIONS = Release(
    "normal equations",
    "All sites learned the federation's totals of products of the kernel features and the labels. They can "
    "hint at whether a given row took part.",
    rows="min-rows",
    detailed=True,
)
ACCURACY_CHECK = Release("accuracy check", "All sites learned how many sites found the solution inaccurate.")
RELEASES = (SOLVERS, NORMAL_EQUATIONS, ACCURACY_CHECK, *iterative.RELEASES)


async def fit_pooled(fed: Federation, problem: Problem) -> Fit:
    """The network for all sites' rows, from the first solver that finds an accurate one."""
    N, settings, choice = int(problem.class_counts.sum()), problem.settings, None
    fed.site.enter("summing the statistics")
    basis = fed.site.once(problem.basis)
    # Ranks may round differently, and must still take the same steps.
    if fed.site.index == 0:
        choice = [
            costs.sample_share(
                basis, N, problem.rows.outputs, problem.ridge, settings.mixed, settings.solver
            ),
            [form.name for form in forms_for(basis, N, problem.ridge, settings.mixed)],
        ]
    share, forms = await fed.broadcast(SOLVERS, choice)
    # The preconditioner's sample must bear the features too.
    share = share and max(share, _SAMPLE_MARGIN * ROWS_PER_FEATURE * len(basis) / problem.bearing)
    solvers: list[Iterative | Direct] = [Iterative(N, share)] if share and share < 1 else []
    solvers += [Direct(N, SumForm[name]) for name in forms]
    for solver in solvers:
        fed.site.enter("summing the statistics")
        if fit := await solver.fit(Party(fed), problem, basis):
            return fit
    raise AssertionError("the last form of the sums never declines")


@dataclass(frozen=True)
class Direct:
    """Cholesky on the normal equations of so many `rows` in all, summed in one `form`."""

    rows: int
    form: SumForm

    async def fit(self, party: Party, problem: Problem, basis: Basis) -> Fit | None:
        """None if any site finds the sums not accurate enough."""
        fed, site = party.fed, party.fed.site
        total = await fed.sum(
            problem.at_detail(NORMAL_EQUATIONS),
            self._own_sums(fed, problem, basis),
            bound_on_products(problem),
        )
        site.enter("solving")
        solution = site.once(partial(solve, basis, total, self.form, self.rows, problem.ridge))
        del total
        while True:
            doubts = [solution is None, solution is not None and not solution.accurate]
            failed, inaccurate = await fed.sum_counts(ACCURACY_CHECK, doubts)
            if failed or not solution:
                return None
            if not inaccurate:
                return Fit(
                    solution.network, solution.leave_one_out(problem.rows.sampled()), self.form.name.lower()
                )
            residuals = await fed.sum(problem.at_detail(RESIDUALS), solution.residuals(problem.rows))
            solution = site.once(partial(solution.refined, residuals))

    def _own_sums(self, fed: Federation, problem: Problem, basis: Basis) -> Floats:
        name = f"sums_{self.form.name.lower()}"
        state = problem.saved_work.load(name)
        if state is None:
            state = {"sums": normal_sums(basis, problem.rows, self.form, fed.site.progress)}
            problem.saved_work.save(name, state)
        sums: Floats = state["sums"]
        return sums
