"""The steps of training with a kernel: count, deal into folds, choice, fit, calibrate and assess."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.checkpoints import BEYOND_LIMITS
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel import finishing, width
from ppdm_mpi.methods.kernel.committee import fitting, pilot
from ppdm_mpi.methods.kernel.committee.combiners import check_combiner
from ppdm_mpi.methods.kernel.held_out import held_out_scores
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.pooled import solvers
from ppdm_mpi.methods.kernel.predictor import KernelPredictor
from ppdm_mpi.methods.kernel.problem import Problem, Trained
from ppdm_mpi.methods.kernel.saved_work import SavedWork
from ppdm_mpi.methods.kernel.tuning import gaussian, laplace, scoring
from ppdm_mpi.methods.kernel.tuning.choice import KernelChoice, Tuner
from ppdm_mpi.methods.kernel.tuning.columns import VARIANCES, learn_columns
from ppdm_mpi.methods.kernel.tuning.gaussian import GaussianTuner
from ppdm_mpi.methods.kernel.tuning.laplace import LaplaceTuner
from ppdm_mpi.methods.kernel.tuning.ramp_limits import fold_limits
from ppdm_mpi.numerics import memory
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.numerics.scaling import Moments, Scaler
from ppdm_mpi.outcomes.targets import Labels, Number
from ppdm_mpi.privacy import limits
from ppdm_mpi.study import census, folds
from ppdm_mpi.study.census import Census, basis_size, take_census
from ppdm_mpi.study.folds import DEALINGS, FOLD_COUNTS, Folds, deal_rows, dealings_for, has_copies
from ppdm_mpi.study.settings import Settings

#: Above so many rows, a run without copies or groups is spared the second fit. See `_needs_second_fit`.
LARGE_ROWS = 50_000
LARGE_GAUSSIAN_ROWS = 10_000
#: Tuning on folds needs so many isolable rows, in classes that have so many each.
FOLDED_ROWS, FOLDED_CLASS_ROWS = 35, 12


def releases(settings: Settings) -> list[Release]:
    """All that `train_kernel_model` may release."""
    learned = settings.family == "laplace"
    return [
        *census.RELEASES,
        *folds.RELEASES,
        *scoring.RELEASES,
        *((*width.RELEASES, *laplace.releases(settings)) if learned else gaussian.releases(settings)),
        *(solvers.RELEASES if settings.method == "pooled" else fitting.releases(settings)),
        *finishing.releases(settings),
    ]


async def train_kernel_model(
    fed: Federation,
    X: Floats,
    y: Labels,
    classes: int,
    settings: Settings,
    *,
    groups: Words | None = None,
    names: Sequence[str] = (),
    sources: Sequence[str] = (),
    moments: Moments | None = None,
    mixture: Gaussians | None = None,
    overwrite: bool = False,
    everywhere: bool = False,
    assess: bool = True,
) -> Trained:
    """Train on this site's encoded rows X (n, d) and labels y, together with the other sites.

    y holds class codes, or numbers if `classes` is 0. For the Laplace kernel a gap in X is NaN; for the
    Gaussian it is filled. Rows with equal `groups` are left out together. `names` are the features' and
    `sources` those of their columns in the files. `moments` are the federation's for X, if already summed.
    A `mixture` at site 0, in X's units, gives the landmarks.
    With `overwrite`, X's memory is reused. With `everywhere`, a model that consists of modules is sent to all
    sites, and not only to site 0. Without `assess`, a Gaussian model gets only a leave-one-out figure.
    """
    site = fed.site
    site.enter("scaling")
    check_combiner(settings.combiner, site.count, classes or 1)
    if settings.exact:
        remedy = "Use --modules basis or --method pooled, or split this site's rows over several sites"
        memory.check_memory(memory.exact_module_bytes(len(X)), f"an exact module of {len(X):,} rows", remedy)
    fed.checkpoint.bind(settings, X, y, mixture.means if mixture else None, groups)
    settings = fitting.within_limits(fed, replace(settings, kernel=settings.family))
    counted = await take_census(fed, X, y, classes, settings, moments)
    fold_counts = FOLD_COUNTS if groups is not None or _bears_folds(fed, counted) else ()
    scaler, target = counted.scaler("standard"), counted.target
    dealt, order = await deal_rows(fed, X, y, target, scaler, groups, names, fold_counts)
    size = basis_size(fed, settings, counted)

    if settings.kernel == "gaussian":
        rows = Rows(scaler.apply(X, out=X if overwrite else None), y, target)
        return await _train(
            GaussianTuner(fed, settings, counted, rows, dealt, size, mixture), assess, everywhere
        )
    columns = await learn_columns(fed, X, counted, order, sources)
    rows = Rows(columns.representation.apply(X, overwrite), y, target)
    variances = await fed.sum(VARIANCES, np.einsum("ij,ij->j", rows.X, rows.X)) / counted.rows
    by_fold = await fold_limits(fed, rows, dealt)
    tuner = LaplaceTuner(fed, settings, counted, rows, dealt, size, mixture, columns, variances, by_fold)
    with_pilot = settings.method == "committee" and not settings.exact
    with_pilot = with_pilot and await pilot.is_needed(fed, rows, counted.class_counts, float(variances.sum()))
    return await _train(tuner, True, everywhere, with_pilot)


def _bears_folds(fed: Federation, counted: Census) -> bool:
    by_class = counted.isolable.by_class
    return not fed.limited or by_class[by_class >= FOLDED_CLASS_ROWS].sum() >= FOLDED_ROWS


async def _train(tuner: Tuner, assess: bool, everywhere: bool, with_pilot: bool = False) -> Trained:
    fed, settings, dealt = tuner.fed, tuner.settings, tuner.folds
    if fed.limited and fed.checkpoint.predates_limits:
        await _refuse_designs_beyond_limits(tuner)
    refit = assess and await _needs_second_fit(tuner)
    choices = {}
    for fold in dealt.assessed() if refit else ():
        choices[fold] = await _saved(fed, fold, partial(tuner.without, fold))
    # Spared the second fit, a choice that has learned much from the labels leaves out the first fold, whose
    # rows then give the figure.
    spared = assess and len(dealt) > 1 and not refit and _tuning_saw_labels(tuner)
    final = partial(tuner.without, 0, True) if spared else partial(tuner.final, [*choices.values()])
    choice = await _saved(fed, None, final)

    problem = _problem(tuner, choice, everywhere, with_pilot, overwrite=not refit)
    if settings.kernel == "gaussian" or settings.method == "committee" or not refit:
        problem = replace(problem, rows=_with_sample(fed, problem, dealt if spared else None))
    fit = await (solvers.fit_pooled if settings.method == "pooled" else fitting.fit_committee)(fed, problem)
    held_out = await held_out_scores(tuner, choices, problem, fit.rule) if refit else None

    label = problem.rows.target if isinstance(problem.rows.target, Number) else None
    encoder, shares = tuner.encoder(choice), tuner.importance(choice)
    model = KernelPredictor(encoder, fit.network, fit.rule, fit.modules, label=label, shares=shares)
    return await finishing.finish(fed, problem, fit, model, held_out, dealt)


async def _needs_second_fit(tuner: Tuner) -> bool:
    """Whether the figure needs fits without whole folds, and cannot come from leaving out single rows.

    Leave-one-out is flattered by copies, by groups, and by what the choice has learned from the
    labels. A large run can afford to make its choice without the rows that give the figure.
    """
    dealt = tuner.folds
    if len(dealt) == 1:
        return False
    flattered = _tuning_saw_labels(tuner) and tuner.census.rows <= LARGE_ROWS
    return flattered or dealt.grouped or await has_copies(tuner.fed, dealt)


def _tuning_saw_labels(tuner: Tuner) -> bool:
    """Whether the choice learns so much from the labels that its own rows' errors would be too low.

    A Gaussian choice learns σ, γ and the classes' moments, which tell little once the rows far outnumber the
    covariances.
    """
    settings, census = tuner.settings, tuner.census
    if settings.kernel == "laplace":
        return True
    if settings.exact:
        return census.rows <= LARGE_GAUSSIAN_ROWS and not (settings.sigma and settings.ridge)
    return census.rows <= max(LARGE_GAUSSIAN_ROWS, 10 * census.varying**2)


async def _saved(
    fed: Federation, fold: int | None, make: Callable[[], Awaitable[KernelChoice]]
) -> KernelChoice:
    """The choice without this fold, or the final one: the checkpoint's, or else a new one, which it keeps."""
    if state := await resume(fed, _saved_name(fold)):
        return KernelChoice.from_state(state)
    choice = await make()
    fed.checkpoint.save(_saved_name(fold), choice.state())
    return choice


def _saved_name(fold: int | None) -> str:
    return "tuning" if fold is None else f"design_{fold}"


async def _refuse_designs_beyond_limits(tuner: Tuner) -> None:
    for fold in (None, *range(len(tuner.folds))):
        state = await resume(tuner.fed, _saved_name(fold))
        if state and not await _within_limits(tuner, KernelChoice.from_state(state), fold):
            raise FederationError(BEYOND_LIMITS)


async def _within_limits(tuner: Tuner, choice: KernelChoice, fold: int | None) -> bool:
    """Whether a choice that was made without the limits has what they would have given it."""
    if choice.features > limits.most_features(await tuner.bearing_rows(fold)):
        return False
    same_folds = dealings_for(tuner.census.isolable.by_class) == DEALINGS
    return tuner.allows(choice) and (same_folds or (fold is None and choice.spec.family == "gaussian"))


def _problem(
    tuner: Tuner, choice: KernelChoice, everywhere: bool, with_pilot: bool, overwrite: bool
) -> Problem:
    """The final fit's problem. With `overwrite`, it takes over the memory of the designer's rows."""
    sigma, ridge, counts = choice.sigma, choice.ridge, tuner.census.class_counts
    landmarks, encoder = tuner.landmarks(choice), tuner.encoder(choice)
    size = len(landmarks) or None
    settings = replace(tuner.settings, sigma=sigma, ridge=ridge, scaling=choice.scaling, basis_size=size)
    scales = (encoder.shift, encoder.scale) if isinstance(encoder, Scaler) else (choice.spec.metric,)
    saved = SavedWork(tuner.fed.checkpoint, sigma, ridge, landmarks, *scales, counts)
    rows = replace(tuner.rows, X=tuner.mapped(choice, tuner.rows.X, overwrite))
    bearing = tuner.census.isolable.for_kernel(tuner.census.varying)
    return Problem(
        settings, sigma, ridge, counts, bearing, landmarks, rows, saved, everywhere, choice.spec, with_pilot
    )


def _with_sample(fed: Federation, problem: Problem, first_of: Folds | None) -> Rows:
    """The rows, with a sample to get leave-one-out scores: from the first of these folds, if given."""
    rows, counts = problem.rows, problem.class_counts
    outputs = fed.site.count * rows.outputs * (problem.settings.method == "committee")
    wanted = _sample_size(len(problem.landmarks) or 1000, outputs, counts, first_of is not None)
    share = wanted / counts.sum() * (len(first_of) if first_of else 1)
    rows = rows.resampled(share, np.random.default_rng([fed.seed, 4, fed.site.index]))
    return replace(rows, sample=rows.sample[first_of.index[rows.sample] == 0]) if first_of else rows


def _sample_size(system_size: int, outputs: int, counts: Ints, calibrates: bool) -> float:
    """How many rows get leave-one-out scores. Each costs size² operations, and keeps `outputs` numbers.

    A sample that calibrates offsets grows until it has some hundreds of rows outside the largest class.
    """
    wanted = min(max(2000, 4e9 / system_size**2), 20_000)
    if calibrates and len(counts) > 1:
        wanted = max(wanted, min(200 * counts.sum() / (counts.sum() - counts.max()), 100_000))
    return float(min(wanted, (1 << 24) / max(outputs, 1)))
