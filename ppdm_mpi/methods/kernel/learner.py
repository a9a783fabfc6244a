"""The fits of a kernel method: tune, fit all rows, and fit again without each fold that is held out.

Each such fold gets a choice of kernel of its own, from the other folds. A committee keeps the weights of its
final modules for these fits, so that mutual validation runs only once.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.checkpoints import BEYOND_LIMITS, Checkpoint
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.methods.kernel import calibration
from ppdm_mpi.methods.kernel.committee import fitting, pilot
from ppdm_mpi.methods.kernel.committee.combiners import check_combiner
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.ridge import fit_on_basis
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.methods.kernel.pooled.solvers import fit_pooled
from ppdm_mpi.methods.kernel.predictor import KernelPredictor
from ppdm_mpi.methods.kernel.problem import Fit, Problem, SavedWork
from ppdm_mpi.methods.kernel.sizes import basis_size
from ppdm_mpi.methods.kernel.tuning.choice import KernelChoice, Part, Tuner
from ppdm_mpi.methods.kernel.tuning.columns import VARIANCES, learn_columns
from ppdm_mpi.methods.kernel.tuning.gaussian import GaussianTuner
from ppdm_mpi.methods.kernel.tuning.laplace import LaplaceTuner
from ppdm_mpi.methods.kernel.tuning.ramp_limits import fold_limits
from ppdm_mpi.numerics import memory
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.scaling import Scaler
from ppdm_mpi.outcomes.assessment import ASSESSED
from ppdm_mpi.outcomes.targets import Number
from ppdm_mpi.study.calibration import fit_temperature
from ppdm_mpi.study.census import are_many_and_small
from ppdm_mpi.study.fitting import rates_each_site
from ppdm_mpi.study.folds import has_copies
from ppdm_mpi.study.method import Learner, LeftOut, Task
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.predictor import Predictor

#: So many rows with leave-one-out scores are enough to train the meta network and to calibrate.
MOST_SAMPLE_ROWS = 20_000
#: Pooled ridge compares with each site alone only if those further fits take fewer operations than this.
ALONE_WORK = 1.5e10
#: Many small sites tune only once if a fold has so many rows, of which so many outside the largest class.
FEWEST_ASSESSED, FEWEST_RARE_ASSESSED = 100, 30

VOTING_ERRORS = Release("voting errors", ASSESSED)


async def prepare_tuner(task: Task) -> Tuner:
    """Scale the rows in place, as far as that needs no labels."""
    fed, (schema, X, y) = task.fed, task.data
    settings = fitting.within_limits(fed, replace(task.settings, kernel=task.settings.family))
    check_combiner(settings.combiner, fed.site.count, task.census.target.outputs)
    if settings.exact:
        remedy = "Use --modules basis or --method pooled, or split this site's rows over several sites"
        memory.check_memory(memory.exact_module_bytes(len(X)), f"an exact module of {len(X):,} rows", remedy)
    census = replace(task.census, target=calibration.weighted_target(task.census, settings))
    size = basis_size(fed, settings, census)
    if settings.kernel == "gaussian":
        rows = Rows(census.scaler("standard").apply(X, out=X), y, census.target)
        return GaussianTuner(fed, settings, census, rows, task.folds, size, task.mixture)
    columns = await learn_columns(fed, X, census, task.column_order, schema.sources)
    rows = Rows(columns.representation.apply(X, overwrite=True), y, census.target)
    variances = await fed.sum(VARIANCES, np.einsum("ij,ij->j", rows.X, rows.X)) / census.rows
    by_fold = await fold_limits(fed, rows, task.folds)
    return LaplaceTuner(
        fed, settings, census, rows, task.folds, size, task.mixture, columns, variances, by_fold
    )


class KernelLearner(Learner):
    #: What `tune` finds, and then what `fit` does.
    _choice: KernelChoice
    _problem: Problem
    _fit: Fit

    def __init__(self, task: Task, tuner: Tuner) -> None:
        super().__init__(task)
        self.fed, self.tuner = task.fed, tuner
        self._committee = tuner.settings.method == "committee"
        self._of_folds: dict[int, KernelChoice] = {}
        self._networks: dict[int, KernelModel | None] = {}
        #: Whether tuning left out the first fold, so that leave-one-out holds for that fold's rows.
        self._tuned_without_first = False

    async def tune(self) -> None:
        """In a costly run, leave-one-out takes the place of fits without folds, unless it would flatter.

        It is flattered by copies, by groups, and by a choice that has seen the rows' labels.
        """
        tuner, folds = self.tuner, self.task.folds
        if self.fed.limited and self.fed.checkpoint.predates_limits:
            await self._refuse_choices_beyond_limits()
        flattered = tuner.learns_from_labels and not self._one_tuning_is_enough()
        if self.folds_to_hold_out and not (
            flattered or folds.grouped or await has_copies(self.fed, folds.keys, folds.counts.sum())
        ):
            self.folds_to_hold_out, self._tuned_without_first = (), tuner.learns_from_labels
        for fold in self.folds_to_hold_out:
            self._of_folds[fold] = await self._saved(fold, partial(tuner.without, fold))
        if self._tuned_without_first:
            self._choice = await self._saved(None, partial(tuner.without, 0, for_all_rows=True))
        else:
            self._choice = await self._saved(None, partial(tuner.final, [*self._of_folds.values()]))

    def _one_tuning_is_enough(self) -> bool:
        """Whether each tuning is costly, and the first fold's rows can calibrate and assess the model."""
        census, first = self.task.census, self.task.folds.counts[0]
        rare = first.sum() - first.max() if len(first) > 1 else first.sum()
        suffices = first.sum() >= FEWEST_ASSESSED and rare >= FEWEST_RARE_ASSESSED
        return census.large or (are_many_and_small(self.fed.site.count, census.rows) and suffices)

    async def fit(self) -> Predictor:
        tuner, choice = self.tuner, self._choice
        self._problem = problem = await self._final_problem()
        self._fit = fit = await (fitting.fit_committee if self._committee else fit_pooled)(self.fed, problem)
        fits, rows = max(len(self._of_folds), 1), tuner.census.rows
        affordable = fits * rows * choice.features**2 <= ALONE_WORK
        self.compares_alone = self._committee or (affordable and rates_each_site(self.fed, tuner.settings))
        encoder, shares = tuner.encoder(choice), tuner.importance(choice)
        return KernelPredictor(encoder, fit.network, fit.rule, fit.modules, label=self._label, shares=shares)

    async def held_out(self, fold: int) -> tuple[Floats, Floats | None]:
        fed, tuner, choice, held = self.fed, self.tuner, self._of_folds[fold], self.task.folds.among([fold])
        part = await Part.of(fed, tuner.rows, tuner.folds.keys, ~held)
        problem = replace(
            self._problem,
            sigma=choice.sigma,
            ridge=choice.ridge,
            class_counts=part.counts,
            bearing=part.isolable.for_kernel(tuner.census.varying),
            landmarks=tuner.landmarks(choice),
            spec=choice.spec,
            rows=replace(part.rows, X=tuner.mapped(choice, part.rows.X)),
            saved_work=SavedWork(Checkpoint()),
        )
        X = tuner.mapped(choice, tuner.rows.X[held])
        if self._fit.rule:
            rule, for_rule = self._fit.rule, self._problem.rows.X[held]
            network, outputs, alone = await fitting.held_out_committee(fed, problem, rule, X, for_rule)
            self._networks[fold] = network
            return outputs, alone
        network = self._networks[fold] = (await fit_pooled(fed, problem)).network
        assert network
        return network.outputs(X), self._fit_alone(problem, X)[0] if self.compares_alone else None

    def without(self, fold: int) -> Predictor | None:
        if (network := self._networks.get(fold)) is None:
            return None
        return KernelPredictor(self.tuner.encoder(self._of_folds[fold]), network, label=self._label)

    @property
    def _label(self) -> Number | None:
        return target if isinstance(target := self.tuner.rows.target, Number) else None

    def leave_one_out(self) -> LeftOut:
        rows, alone = self._problem.rows, self._fit.alone
        if alone is None and self.compares_alone:
            alone = self._fit_alone(self._problem, rows.X[:0])[1]
        return LeftOut(rows.sample, self._fit.left_out, alone, "leave-one-out")

    async def calibrated(self, predictor: Predictor, left_out: LeftOut) -> tuple[Predictor, Floats]:
        assert isinstance(predictor, KernelPredictor)
        problem, rows = self._problem, self._problem.rows
        y, outputs = rows.y[left_out.rows], left_out.outputs
        if problem.settings.has_offsets:
            return await calibration.with_offsets(self.fed, problem, predictor, y, outputs)
        if rows.target.numeric:
            return predictor, outputs
        # A Gaussian model is calibrated as it is tuned, by leave-one-out, unless there are groups.
        as_tuned = problem.settings.kernel == "gaussian" and not self.task.folds.grouped
        basis = (rows.y[rows.sample], self._fit.left_out) if as_tuned else (y, outputs)
        inverse_temperature, _ = await fit_temperature(self.fed, rows.target, *basis)
        return replace(predictor, inverse_temperature=inverse_temperature), outputs

    async def recorded(self, trained: Trained) -> Trained:
        fit, rows, assessment = self._fit, self._problem.rows, trained.assessment
        if assessment and fit.votes is not None and not self._of_folds and trained.settings.threshold is None:
            wrong = np.count_nonzero(fit.votes.argmax(axis=1) != rows.y[rows.sample])
            errors = int(await self.fed.sum_counts(VOTING_ERRORS, wrong))
            assessment = replace(assessment, vote_error=errors / assessment.rows)
        return replace(
            trained,
            predictor=trained.predictor if fit.network or fit.modules else None,
            settings=replace(self._problem.settings, meta_ridge=fit.meta_ridge),
            assessment=assessment,
            S=fit.S,
            sum_form=fit.sum_form,
        )

    async def _saved(self, fold: int | None, make: Callable[[], Awaitable[KernelChoice]]) -> KernelChoice:
        """The choice without this fold, or the final one: the checkpoint's, or a new one, which it keeps."""
        if state := await resume(self.fed, _saved_name(fold)):
            return KernelChoice.from_state(state)
        choice = await make()
        self.fed.checkpoint.save(_saved_name(fold), choice.state())
        return choice

    async def _refuse_choices_beyond_limits(self) -> None:
        for fold in (None, *range(len(self.task.folds))):
            state = await resume(self.fed, _saved_name(fold))
            if state and not await self.tuner.within_limits(KernelChoice.from_state(state), fold):
                raise FederationError(BEYOND_LIMITS)

    async def _final_problem(self) -> Problem:
        """It takes over the memory of the tuner's rows, unless they are needed for further fits."""
        fed, tuner, choice, counts = self.fed, self.tuner, self._choice, self.tuner.census.class_counts
        with_pilot = False
        if self._committee and isinstance(tuner, LaplaceTuner) and not tuner.settings.exact:
            with_pilot = await pilot.is_needed(fed, tuner.rows, counts, float(tuner.variances.sum()))
        sigma, ridge, landmarks, encoder = (
            choice.sigma,
            choice.ridge,
            tuner.landmarks(choice),
            tuner.encoder(choice),
        )
        size = len(landmarks) or None
        settings = replace(tuner.settings, sigma=sigma, ridge=ridge, scaling=choice.scaling, basis_size=size)
        scales = (encoder.shift, encoder.scale) if isinstance(encoder, Scaler) else (choice.spec.metric,)
        saved = SavedWork(fed.checkpoint, sigma, ridge, landmarks, *scales, counts)
        rows = replace(tuner.rows, X=tuner.mapped(choice, tuner.rows.X, overwrite=not self._of_folds))
        if settings.kernel == "gaussian" or self._committee or not self._of_folds:
            rows = self._with_sample(rows, size or 1000)
        bearing, everywhere = await tuner.bearing_rows(None), self.task.everywhere
        return Problem(
            settings,
            sigma,
            ridge,
            counts,
            bearing,
            landmarks,
            rows,
            saved,
            everywhere,
            choice.spec,
            with_pilot,
        )

    def _with_sample(self, rows: Rows, system_size: int) -> Rows:
        """The rows, with a sample to get leave-one-out scores. Each costs size² operations.

        A sample that calibrates offsets grows until it has some hundreds of rows outside the largest class.
        """
        site, folds, counts = self.fed.site, self.task.folds, self.tuner.census.class_counts
        wanted = min(max(2000, 4e9 / system_size**2), MOST_SAMPLE_ROWS)
        if self._tuned_without_first and len(counts) > 1:
            wanted = max(wanted, min(200 * counts.sum() / (counts.sum() - counts.max()), 100_000))
        if self._committee:  # each row keeps all modules' outputs
            wanted = min(wanted, (1 << 24) / (site.count * rows.outputs))
        share = wanted / counts.sum() * (len(folds) if self._tuned_without_first else 1)
        rows = rows.resampled(share, np.random.default_rng([self.fed.seed, 4, site.index]))
        return (
            replace(rows, sample=rows.sample[folds.index[rows.sample] == 0])
            if self._tuned_without_first
            else rows
        )

    def _fit_alone(self, problem: Problem, X: Floats) -> tuple[Floats, Floats]:
        """This site's own network's outputs at X, and its leave-one-out outputs. It keeps the penalty N·γ."""
        rows, basis = problem.rows, self.fed.site.once(problem.basis)
        if not len(rows):
            return np.zeros((len(X), rows.outputs)), np.zeros((0, rows.outputs))
        ridge = problem.ridge * int(problem.class_counts.sum()) / len(rows)
        network, left_out = fit_on_basis(basis, rows, ridge, problem.settings.mixed)
        return network.outputs(X), left_out


def _saved_name(fold: int | None) -> str:
    return "tuning" if fold is None else f"design_{fold}"
