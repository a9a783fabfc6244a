"""Gradient boosting over all sites: scores ← scores + the mean of a round's trees.

The fit of all rows and those without each held-out fold advance together, and share one masked sum a level.
The held-out rows say when to stop. All sites learn the sums of the cells and the leaves behind the `Veil`,
and for each round the typical size of each term and of the errors.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ppdm_mpi.federation.checkpoints import State
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.methods.trees import binning, stopping
from ppdm_mpi.methods.trees.coding import Coding
from ppdm_mpi.methods.trees.forest import Forest, Trees, widened
from ppdm_mpi.methods.trees.growing import ABREAST, Level
from ppdm_mpi.methods.trees.loops import TRIES, Codes, Terms
from ppdm_mpi.methods.trees.sample import Sample, leaf_sums
from ppdm_mpi.methods.trees.stopping import Stopping
from ppdm_mpi.methods.trees.veil import LEAF_NOISE, NOISE_SHARES, UNIT, Veil, in_units
from ppdm_mpi.numerics.arrays import Flags, Floats
from ppdm_mpi.outcomes.survival.baseline import estimate_baseline
from ppdm_mpi.outcomes.targets import WILDEST, Labels
from ppdm_mpi.study import calibration, importance
from ppdm_mpi.study.method import Learner, LeftOut, Task, TooFewRowsError
from ppdm_mpi.study.predictor import Predictor

#: The share of a Newton step that a round takes grows with the rounds. Noisy labels want small steps, and
#: stop early. Others would need too many rounds of small ones. A mean of unlike trees bears more than 1.
FIRST_RATE, RATE_STEP, LAST_RATE = 0.25, 0.025, 1.6
#: With a score for each class, two scores move for every mistake.
LAST_RATE_OF_CLASSES = 1.0
#: If no more than this share of the rows is held out, the fit without them is the model.
SPARE_SHARE = 0.06
ROUNDS_PER_CHECKPOINT = 5
#: The gap between the fitted rows' errors and the held-out ones' is measured on about so many of each.
_GAP_ROWS = 20_000

_SUMMED = (
    "For each node of each tree, all sites learned the rows, gradients and curvatures between three cuts of "
    "each column, and in each leaf. Under the limits on detail these sums hold noise, though not that of "
    "differential privacy."
)
CELL_SUMS = Release("tree cells", _SUMMED, detailed=True)
LEAF_SUMS = Release("tree leaves", _SUMMED, detailed=True)
ROUND_TOTALS = Release(
    "round totals",
    "For each round of trees, all sites learned the typical gradient, and the fitted and held-out losses.",
    rows="min-rows",
)
RELEASES = (
    *binning.RELEASES,
    NOISE_SHARES,
    CELL_SUMS,
    LEAF_SUMS,
    ROUND_TOTALS,
    *calibration.RELEASES,
    importance.SHUFFLED_LOSSES,
)


class Fit:
    """One site's side of the boosting of the marked rows. The others are held out, and come last here."""

    coding: Coding
    codes: Codes

    def __init__(self, rows: Flags, y: Labels, start: Floats) -> None:
        self.rows, self.size = rows, int(np.count_nonzero(rows))
        self.order = np.argsort(~rows, kind="stable")
        self.y, self.scores = y[self.order], np.tile(start, (len(rows), 1))
        self.rounds: list[Forest] = []

    def use(self, coding: Coding, X: Floats) -> None:
        self.coding, self.codes = coding, coding.codes(X).take(self.order, axis=0)

    def add(self, forest: Forest) -> None:
        forest.add_to(self.scores, self.codes)
        self.rounds.append(forest)


class Booster(Learner):
    def __init__(self, task: Task, veil: Veil) -> None:
        super().__init__(task)
        assert task.data.y is not None
        self.veil, self.target, folds = veil, task.census.target, task.folds
        self.start = self.target.first_scores(task.census.class_counts)
        held = [folds.among([fold]) for fold in self.folds_to_hold_out]
        spared = len(held) == 1 and folds.counts[0].sum() <= SPARE_SHARE * task.census.rows
        #: The model's fit comes first, and those without a fold last.
        self.fits = [Fit(~rows, task.data.y, self.start) for rows in [folds.among([])] * (not spared) + held]
        self.fits_without = dict(zip(self.folds_to_hold_out, self.fits[not spared :], strict=True))
        self.stopping = Stopping(bool(held), not spared)

    async def fit(self) -> Predictor:
        fed = self.task.fed
        if state := await resume(fed, "trees"):
            self._restore(state)
        else:
            fed.site.enter("binning the columns")
            await self._agree_on_codings()
        fed.site.enter("growing trees")
        while True:
            terms, typical, *held_out = await self._terms()
            self.stopping.note(*held_out)
            if self.stopping.is_over:
                return fed.site.once(partial(self._trees, self.fits[0], self.stopping.final))
            await self._grow(done := self.stopping.done, terms, typical)
            if fed.checkpoint.enabled and (done + 1) % ROUNDS_PER_CHECKPOINT == 0:
                fed.checkpoint.save("trees", self._state(), done + 1)
            fed.site.progress(done + 1, stopping.MOST_ROUNDS)

    def without(self, fold: int) -> Trees:
        return self.task.fed.site.once(partial(self._trees, self.fits_without[fold], self.stopping.best))

    async def held_out(self, fold: int) -> tuple[Floats, None]:
        X = self.task.data.X[self.task.folds.among([fold])]
        return self.target.outputs_for(self.without(fold).scores(X)), None

    async def calibrated(self, predictor: Predictor, left_out: LeftOut) -> tuple[Predictor, Floats]:
        assert isinstance(predictor, Trees) and self.task.data.y is not None
        task, outputs = self.task, left_out.outputs
        # Clipping holds a rare class's scores down, and the offsets make up for it.
        factor, offsets = await calibration.fit_line(
            task.fed, task.census, self.task.data.y[left_out.rows], outputs
        )
        shift = self.target.decode(factor * self.target.outputs_for(predictor.shift) + offsets)
        models = {fold: self.without(fold) for fold in self.folds_to_hold_out}
        shares = await importance.by_shuffling(task, importance.held_out_rows(task, list(models)), models)
        predictor = replace(predictor, shift=shift, scale=factor * predictor.scale, shares=shares)
        if self.target.is_rate:
            predictor = await self._levelled(predictor)
        return predictor, factor * outputs + offsets

    async def _levelled(self, trees: Trees) -> Trees:
        """The model of a rate, made to expect as many counts or events as all rows have."""
        fed, (_, X, y) = self.task.fed, self.task.data
        scores = trees.scores(X)
        if self.task.settings.outcome.timed:
            if fed.ceiling < UNLIMITED:  # the folds' times at risk would subtract to those of a few rows
                return trees
            return replace(trees, baseline=await estimate_baseline(fed, y, scores[:, 0], np.ones(len(y))))
        own = self.target.derivatives(scores, y).sum(axis=1, dtype=np.float64)
        surplus, expected = await fed.sum(calibration.LOSSES, own)
        return replace(trees, shift=trees.shift + np.log1p(-surplus / expected))

    def _trees(self, fit: Fit, rounds: int) -> Trees:
        """The model of the first so many rounds."""
        forest, start = (
            Forest.joined(fit.rounds).first(rounds * ABREAST),
            widened(self.start, self.target.outputs),
        )
        return Trees(fit.coding, forest, self.target.decode(start), self.target.scale)

    async def _agree_on_codings(self) -> None:
        """Each fit orders the categories by its own rows, or the held-out labels would leak into it."""
        X, numbers = self.task.data.X, await binning.number_columns(self.task)
        terms = (await self._terms())[0]
        for index, fit in enumerate(self.fits):
            categories = await binning.category_columns(self.task, self.veil, terms[index], fit.rows, index)
            if not numbers and not categories:
                raise TooFewRowsError(
                    f"no column has {binning.FEWEST_ROWS} rows on either side of any cut, which leaves "
                    "--method trees nothing to split. Use --method committee, --method pooled or "
                    "--method linear"
                )
            fit.use(Coding((*numbers, *categories), X.shape[1]), X)

    async def _terms(self) -> tuple[list[Terms], Floats, float, float]:
        """Each fit's terms, the typical size of its derivatives, the held-out loss, and the gap."""
        fed, target, outputs, rows = self.task.fed, self.target, len(self.start), self.task.census.rows
        found = [target.derivatives(fit.scores[: fit.size], fit.y[: fit.size]) for fit in self.fits]
        loss, moments = 0.0, np.zeros((2, 3))
        for fit, own in zip(self.fits_without.values(), found[self.stopping.refits :], strict=True):
            held = fit.scores[fit.size :], fit.y[fit.size :]
            loss += target.loss(*held)
            gradients = own[:outputs, :: 1 + rows // _GAP_ROWS], target.derivatives(*held)[:outputs]
            moments += list(map(stopping.log_moments, gradients))
        squares = np.einsum("kn,kn->k", found[0], found[0])
        sums = np.concatenate([moments.ravel(), [loss, self.fits[0].size], squares])
        totals = await fed.sum(ROUND_TOTALS, sums, 2 * WILDEST**2 * rows)
        typical = np.sqrt(totals[8:] / totals[7]).clip(1e-6)
        gap = stopping.gap_between(totals[:3], totals[3:6]) if fed.limited and self.fits_without else 0.0
        return [in_units(each, typical) for each in found], typical, float(totals[6]), gap

    async def _grow(self, done: int, terms: list[Terms], typical: Floats) -> None:
        """Add a round of trees to every fit."""
        fed, fits, veil, units = self.task.fed, self.fits, self.veil, np.append(typical, 1) / UNIT
        level = fed.site.once(partial(self._roots, done))
        codes = [fit.codes[: fit.size] for fit in fits]
        sample = Sample(codes, terms, veil.samples([fit.size for fit in fits], done), level.columns)

        def in_parts(release: Release, parts: int) -> Release:
            """The detail is the average tree's share of the `parts` into which the trees divide the rows."""
            return release.at(-(-parts // len(level.columns)), self.task.census.isolable.rows)

        while len(level.nodes):
            cells = veil.noisy(sample.descend(level), 1.0, done, level.depth)
            totals = await fed.sum_counts(
                in_parts(CELL_SUMS, (TRIES + 1) * len(level.nodes)), cells, short=True
            )
            level = fed.site.once(partial(level.split, totals, units, veil.sizes))
        leaves = veil.noisy(leaf_sums(codes, terms, level), LEAF_NOISE, done, level.depth)
        totals = await fed.sum_counts(in_parts(LEAF_SUMS, len(level.leaves)), leaves)
        rate = min(FIRST_RATE + RATE_STEP * done, LAST_RATE if len(self.start) == 1 else LAST_RATE_OF_CLASSES)
        for fit, forest in zip(fits, fed.site.once(partial(level.forests, totals, units, rate)), strict=True):
            fit.add(forest)

    def _roots(self, done: int) -> Level:
        ranges = [fit.coding.ranges for fit in self.fits]
        return Level.of_roots(ranges, len(self.start), (self.task.fed.seed << 32) + done)

    def _state(self) -> State:
        """The scores are not saved, since adding the same trees in the same order gives them to the bit."""
        state: State = {"losses": np.array(self.stopping.losses)}
        for index, fit in enumerate(self.fits):
            arrays = fit.coding.stored() | Forest.joined(fit.rounds).stored()
            state |= {f"{name}_{index}": array for name, array in arrays.items()}
        return state

    def _restore(self, state: State) -> None:
        X, self.stopping.losses = self.task.data.X, state["losses"].tolist()
        for index, fit in enumerate(self.fits):

            def array(name: str, shape: object, index: int = index) -> Floats:
                return np.asarray(state[f"{name}_{index}"])

            fit.use(Coding.restored(array, X.shape[1]), X)
            fit.add(Forest.restored(array, len(fit.coding.columns), len(self.start)))
