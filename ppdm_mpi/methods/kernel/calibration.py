"""The kernel's class weights, and the offsets that calibration takes into its network."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.predictor import KernelPredictor
from ppdm_mpi.methods.kernel.problem import Problem
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.targets import Classes, Labels, Target, are_uneven
from ppdm_mpi.study.calibration import fit_offsets, fit_slope, offsets_fit
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.settings import Settings


def weighted_target(census: Census, settings: Settings) -> Target:
    """However they are weighted, the rows' weights add up to their number."""
    counts = census.class_counts
    if settings.class_weight:
        return Classes(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
    if are_uneven(counts) and settings.has_offsets and offsets_fit(int(counts.sum()), len(counts)):
        # Squared error hardly tells low risks apart. Halfway to balance it does, and offsets undo the shift.
        weights = np.maximum(counts, 1) ** -0.5
        return Classes(weights * counts.sum() / (weights @ counts))
    return census.target


async def with_offsets(
    fed: Federation, problem: Problem, model: KernelPredictor, y: Labels, outputs: Floats
) -> tuple[KernelPredictor, Floats]:
    """The model and the scores, with a number's slope or the classes' offsets taken into the network."""
    network = model.network
    assert network
    target, weights = problem.rows.target, network.weights
    if target.numeric:
        slope = await fit_slope(fed, target, y, outputs)
        weights, scores = slope * weights, slope * outputs
    else:
        # Unless the user asked for balance, probabilities are for the classes' own shares.
        target = target if problem.settings.class_weight else Classes(np.ones(target.outputs))
        inverse_temperature, offsets = await fit_offsets(
            fed, target, y, outputs, are_uneven(problem.class_counts)
        )
        # The last additive feature is the constant 1.
        weights, scores = np.vstack([weights[:-1], weights[-1] + offsets]), outputs + offsets
        model = replace(model, inverse_temperature=inverse_temperature)
    return replace(model, network=replace(network, weights=weights)), scores
