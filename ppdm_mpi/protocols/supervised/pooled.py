"""Pooled ridge: the very model that pooling all rows would give on the shared basis.

    (Σ_sites ΦᵀΦ + N·γ·I) β = Σ_sites ΦᵀY

Every site learns the two totals and solves for β. No module leaves a site.
"""

from __future__ import annotations

from functools import partial

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.basis import Basis, SumForm, normal_sums
from ppdm_mpi.maths.classifier import Classifier
from ppdm_mpi.maths.ridge import SINGLE_WORK, Solution, fit_on_basis, forms_for, solve
from ppdm_mpi.protocols.supervised.results import Problem, Trained
from ppdm_mpi.protocols.supervised.scoring import SITE_ACCURACIES, assess

FORMS = Release("forms of the sums", "Site 0 chose the precisions in which to try the sums.", "public")
NORMAL_EQUATIONS = Release(
    "normal equations",
    "All sites learned the federation's totals of products of the kernel features and the labels. They can "
    "hint at whether a given row took part.",
    rows="min-rows",
)
ACCURACY_CHECK = Release("accuracy check", "All sites learned how many sites found the solution inaccurate.")
RESIDUALS = Release(
    "residuals", "All sites learned the summed products of the features and the residuals.", rows="min-rows"
)
RELEASES = (FORMS, NORMAL_EQUATIONS, ACCURACY_CHECK, RESIDUALS)


async def train_pooled(fed: Federation, problem: Problem) -> Trained:
    site, rows, settings = fed.site, problem.rows, problem.settings
    N, M = int(problem.class_counts.sum()), len(problem.landmarks)
    site.enter("summing the statistics")
    basis = site.once(lambda: Basis(problem.landmarks, problem.sigma))
    # Ranks may round differently, and must still take the same steps.
    names = (
        [form.name for form in forms_for(basis, N, problem.ridge, settings.mixed)]
        if site.index == 0
        else None
    )
    for form in (SumForm[name] for name in await fed.broadcast(FORMS, names)):
        if solution := await _solve_in(fed, problem, basis, form):
            break
    assert solution  # the last form never declines

    site.enter("assessing the model")
    sample, alone = rows.sampled(), None
    # Going alone costs a second fit, which a large run is spared. It keeps the federation's penalty N·γ.
    if settings.per_site and fed.allows(SITE_ACCURACIES) and N * M**2 <= SINGLE_WORK / 4 and N <= 50_000:
        alone = fit_on_basis(basis, rows, problem.ridge * N / len(rows), settings.mixed)[1]
    assessment = await assess(fed, sample, solution.leave_one_out(sample), alone, None, settings.per_site)
    classifier = Classifier(problem.scaler, solution.network, sharpness=assessment.sharpness)
    return Trained(classifier, settings, site.count, problem.class_counts, assessment, form=form.name.lower())


async def _solve_in(fed: Federation, problem: Problem, basis: Basis, form: SumForm) -> Solution | None:
    """The solution from sums in this form, or None if any site finds them not accurate enough."""
    site, N = fed.site, int(problem.class_counts.sum())
    site.enter("summing the statistics")
    total = await fed.sum(NORMAL_EQUATIONS, _own_sums(fed, problem, basis, form), bound=2 * N)
    site.enter("solving")
    solution = site.once(partial(solve, basis, total, form, N, problem.ridge))
    while True:
        doubts = [solution is None, solution is not None and not solution.accurate]
        failed, inaccurate = await fed.sum_counts(ACCURACY_CHECK, doubts)
        if failed or not solution or not inaccurate:
            return None if failed else solution
        residuals = await fed.sum(RESIDUALS, solution.residuals(problem.rows))
        solution = site.once(partial(solution.refined, residuals))


def _own_sums(fed: Federation, problem: Problem, basis: Basis, form: SumForm) -> Floats:
    name = f"sums_{form.name.lower()}"
    state = problem.own_work.load(name)
    if state is None:
        state = {"sums": normal_sums(basis, problem.rows, form, fed.site.progress)}
        problem.own_work.save(name, state)
    sums: Floats = state["sums"]
    return sums
