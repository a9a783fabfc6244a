"""Scores for training rows from models that those rows had no part in.

Each assessed fold gets a choice and a fit of its own, from the other folds. A committee keeps the weights of
its final modules for this, so that mutual validation runs only once.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppdm_mpi.federation.checkpoints import Checkpoint
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.committee.fitting import held_out_committee
from ppdm_mpi.methods.kernel.networks.ridge import fit_on_basis
from ppdm_mpi.methods.kernel.pooled.solvers import fit_pooled
from ppdm_mpi.methods.kernel.predictor import Rule
from ppdm_mpi.methods.kernel.problem import Problem
from ppdm_mpi.methods.kernel.saved_work import SavedWork
from ppdm_mpi.methods.kernel.tuning.choice import KernelChoice, Tuner, Part
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.study.assessment import SITE_ACCURACIES

#: Pooled ridge compares with each site alone only if those further fits take fewer operations than this.
ALONE_WORK = 1.5e10


@dataclass(frozen=True)
class LeftOut:
    """Which of this site's rows were left out, their scores, and those of the site's own network alone."""

    which: Ints
    scores: Floats
    alone: Floats | None


async def held_out_scores(
    tuner: Tuner, choices: Mapping[int, KernelChoice], final: Problem, rule: Rule | None
) -> LeftOut:
    """The scores in the folds that `choices` leave out. `rule` is the final committee's."""
    fed, rows, folds = tuner.fed, tuner.rows, tuner.folds
    compared = compares_alone(fed, final, len(choices))
    state = await resume(fed, "held_out") or {"done": 0, "scores": np.zeros((2, len(rows), rows.outputs))}
    together, alone = scores = state["scores"]
    for done, (fold, choice) in list(enumerate(choices.items(), 1))[state["done"] :]:
        held = folds.among([fold])
        part = await Part.of(fed, rows, folds.keys, ~held)
        problem, X = _problem_for(tuner, choice, part, final), tuner.mapped(choice, rows.X[held])
        if rule:
            together[held], alone[held] = await held_out_committee(fed, problem, rule, X, final.rows.X[held])
        else:
            network = (await fit_pooled(fed, problem)).network
            assert network
            together[held] = network.outputs(X)
            if compared:
                alone[held] = fit_alone(fed, problem, X)[0]
        fed.checkpoint.save("held_out", {"done": done, "scores": scores}, done)
    which = np.flatnonzero(folds.among(list(choices)))
    return LeftOut(which, together[which], alone[which] if rule or compared else None)


def _problem_for(tuner: Tuner, choice: KernelChoice, part: Part, final: Problem) -> Problem:
    """The final problem, with this choice and these rows, and no checkpoint."""
    return replace(
        final,
        sigma=choice.sigma,
        ridge=choice.ridge,
        class_counts=part.counts,
        bearing=part.isolable.for_kernel(tuner.census.varying),
        landmarks=tuner.landmarks(choice),
        spec=choice.spec,
        rows=replace(part.rows, X=tuner.mapped(choice, part.rows.X)),
        saved_work=SavedWork(Checkpoint()),
    )


def compares_alone(fed: Federation, problem: Problem, fits: int) -> bool:
    """Whether each site of a pooled run also fits its own rows alone."""
    work = fits * int(problem.class_counts.sum()) * (len(problem.landmarks) + problem.spec.extra) ** 2
    return problem.settings.per_site and fed.allows(SITE_ACCURACIES) and work <= ALONE_WORK


def fit_alone(fed: Federation, problem: Problem, X: Floats) -> tuple[Floats, Floats]:
    """This site's own network's outputs at X, and its leave-one-out outputs. It keeps the penalty N·γ."""
    rows, basis = problem.rows, fed.site.once(problem.basis)
    if not len(rows):
        return np.zeros((len(X), rows.outputs)), np.zeros((0, rows.outputs))
    ridge = problem.ridge * int(problem.class_counts.sum()) / len(rows)
    network, left_out = fit_on_basis(basis, rows, ridge, problem.settings.mixed)
    return network.outputs(X), left_out
