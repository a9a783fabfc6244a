"""The end of training: calibrate the model on left-out rows, and assess it on them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel import calibration
from ppdm_mpi.methods.kernel.held_out import LeftOut, compares_alone, fit_alone
from ppdm_mpi.methods.kernel.predictor import KernelPredictor
from ppdm_mpi.methods.kernel.problem import Fit, Problem, Trained
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.targets import Classes, Number, are_uneven
from ppdm_mpi.study import assessment
from ppdm_mpi.study.assessment import SITE_ACCURACIES
from ppdm_mpi.study.folds import Folds
from ppdm_mpi.study.settings import Settings


def releases(settings: Settings) -> list[Release]:
    return [*calibration.RELEASES, *assessment.releases(settings.numeric, settings.per_site)]


async def finish(
    fed: Federation,
    problem: Problem,
    fit: Fit,
    model: KernelPredictor,
    held_out: LeftOut | None,
    folds: Folds,
) -> Trained:
    """Without `held_out`, the figures rest on the fit's own leave-one-out scores."""
    fed.site.enter("assessing the model")
    rows, settings, target = problem.rows, problem.settings, problem.rows.target
    left_out = held_out or _leave_one_out(fed, problem, fit)
    y, keys, method = (
        rows.y[left_out.which],
        folds.keys[left_out.which],
        "held-out" if held_out else "leave-one-out",
    )

    if settings.has_offsets:
        model, scores = await _adjusted(fed, problem, model, left_out)
    else:
        scores = left_out.scores
        if not target.numeric:
            # A Gaussian model is calibrated as it is tuned, by leave-one-out, unless there are groups.
            own = settings.kernel == "gaussian" and not folds.grouped
            basis = (rows.y[rows.sample], fit.left_out) if own else (y, scores)
            model = replace(
                model, inverse_temperature=(await calibration.fit_temperature(fed, target, *basis))[0]
            )

    if isinstance(target, Number):
        found = await assessment.assess_numbers(fed, target, y, scores, keys, method)
    else:
        found = await assessment.assess_classes(fed, y, model.probabilities(scores), keys, method, settings)
        if fit.votes is not None and settings.threshold is None and not held_out:
            extra = await assessment.extra_voting_error(fed, y, fit.left_out, fit.votes)
            found = replace(found, vote_error=min(max(found.error + extra, 0.0), 1.0))
    if settings.per_site and fed.allows(SITE_ACCURACIES):
        found = replace(found, site_rates=await assessment.site_rates(fed, target, y, left_out.alone, scores))

    settings = replace(settings, meta_ridge=fit.meta_ridge)
    predictor = model if model.network or model.modules else None
    return Trained(predictor, settings, fed.site.count, problem.class_counts, found, fit.S, fit.form)


def _leave_one_out(fed: Federation, problem: Problem, fit: Fit) -> LeftOut:
    alone = fit.alone
    if alone is None and compares_alone(fed, problem, 1):
        alone = fit_alone(fed, problem, problem.rows.X[:0])[1]
    return LeftOut(problem.rows.sample, fit.left_out, alone)


async def _adjusted(
    fed: Federation, problem: Problem, model: KernelPredictor, left_out: LeftOut
) -> tuple[KernelPredictor, Floats]:
    """The model and the scores, with a number's slope or the classes' offsets taken into the network."""
    network = model.network
    assert network
    target, y, weights = problem.rows.target, problem.rows.y[left_out.which], network.weights
    if target.numeric:
        slope = await calibration.fit_slope(fed, target, y, left_out.scores)
        weights, scores = slope * weights, slope * left_out.scores
    else:
        # Unless the user asked for balance, probabilities are for the classes' own shares.
        target = target if problem.settings.class_weight else Classes(np.ones(target.outputs))
        inverse_temperature, offsets = await calibration.fit_offsets(
            fed, target, y, left_out.scores, are_uneven(problem.class_counts)
        )
        # The last additive feature is the constant 1.
        weights, scores = np.vstack([weights[:-1], weights[-1] + offsets]), left_out.scores + offsets
        model = replace(model, inverse_temperature=inverse_temperature)
    return replace(model, network=replace(network, weights=weights)), scores
