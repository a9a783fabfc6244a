"""Gradient boosting over all sites: scores ← scores + the mean of a round's trees.

The fit of all rows and those without each held-out fold advance together, and share one masked sum a level.
The held-out rows say when to stop. All sites learn the cells' sums behind the `Veil`, and for each round the
typical size of each term and the held-out loss.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.checkpoints import State
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.methods.trees import binning
from ppdm_mpi.methods.trees.coding import Coding
from ppdm_mpi.methods.trees.forest import Forest, Trees, tree_outputs, widened
from ppdm_mpi.methods.trees.growing import ABREAST, Level, Sizes
from ppdm_mpi.methods.trees.loops import TRIES, Codes, Int32s, loops
from ppdm_mpi.methods.trees.veil import NOISE_SHARES, UNIT, Veil, in_units
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.numerics.calibration import probabilities
from ppdm_mpi.numerics.threads import map_tiles
from ppdm_mpi.outcomes.targets import Classes, Number
from ppdm_mpi.study import calibration
from ppdm_mpi.study.method import Learner, LeftOut, Task
from ppdm_mpi.study.predictor import Predictor

MOST_ROUNDS = 80
#: Boosting stops so many rounds after the least held-out loss.
PATIENCE = 10
#: The fit of all rows bears so many times the rounds that were best without a fold.
MORE_ROUNDS = 1.15
ROUNDS_PER_CHECKPOINT = 5
#: No error of a standardised number counts for more, which bounds the sums.
_WILDEST = 1e3
_TILE_ROWS = 1 << 17

CELL_SUMS = Release(
    "tree cells",
    "For each node of each tree, all sites learned the rows, gradients and curvatures between three cuts of "
    "each column. Under the limits on detail these sums are of secret samples and hold noise, though not "
    "that of differential privacy.",
    detailed=True,
)
ROUND_TOTALS = Release(
    "round totals",
    "For each round of trees, all sites learned the typical gradient and the held-out loss.",
    rows="min-rows",
)
RELEASES = (*binning.RELEASES, NOISE_SHARES, CELL_SUMS, ROUND_TOTALS, *calibration.RELEASES)


class Fit:
    """One site's side of the boosting of the marked rows. It keeps the scores of the others too."""

    coding: Coding
    codes: Codes

    def __init__(self, rows: Flags, start: Floats) -> None:
        self.rows = rows
        self.scores = np.tile(start, (len(rows), 1))
        self.rounds: list[Forest] = []

    def use(self, coding: Coding, X: Floats) -> None:
        self.coding, self.codes = coding, coding.codes(X)

    def add(self, forest: Forest) -> None:
        forest.add_to(self.scores, self.codes)
        self.rounds.append(forest)

    def cell_sums(self, level: Level, terms: Int32s, rows: Int32s, places: Int32s) -> Ints:
        shape, add = (*level.columns.shape, TRIES + 1, terms.shape[1]), loops().cell_sums

        def of_tile(start: int, stop: int) -> Ints:
            cells = np.zeros(shape, np.int64)
            add(self.codes, terms, rows[start:stop], places[start:stop], level.columns, level.cuts, cells)
            return cells

        tiles = map_tiles(of_tile, max(len(rows), 1), _TILE_ROWS)
        return sum(tiles, next(tiles))


class Booster(Learner):
    def __init__(self, task: Task, veil: Veil) -> None:
        super().__init__(task)
        assert task.data.y is not None
        self.veil, self.target, counts = veil, task.census.target, task.census.class_counts
        self.wanted = self.target.encode(task.data.y)[:, -tree_outputs(len(counts)) :]
        logs = np.log(counts + 0.5)
        self.start = np.diff(logs) if len(logs) == 2 else logs - logs.max()
        held = [task.folds.among([fold]) for fold in self.folds_to_hold_out]
        #: The fit of all rows comes first.
        self.fits = [Fit(~rows, self.start) for rows in (task.folds.among([]), *held)]
        #: The held-out loss before each round.
        self.losses: list[float] = []

    async def fit(self) -> Predictor:
        fed = self.task.fed
        if state := await resume(fed, "trees"):
            self._restore(state)
        else:
            fed.site.enter("binning the columns")
            await self._agree_on_codings()
        fed.site.enter("growing trees")
        while True:
            done = len(self.losses)
            terms, typical, loss = await self._terms()
            self.losses.append(loss)
            if done >= min(max(self._best + PATIENCE, self._final), MOST_ROUNDS):
                return fed.site.once(lambda: self._trees(self.fits[0], self._final, self.target))
            await self._grow(done, terms, typical)
            if fed.checkpoint.enabled and (done + 1) % ROUNDS_PER_CHECKPOINT == 0:
                fed.checkpoint.save("trees", self._state(), done + 1)
            fed.site.progress(done + 1, MOST_ROUNDS)

    async def held_out(self, fold: int) -> tuple[Floats, None]:
        fit = self.fits[1 + self.folds_to_hold_out.index(fold)]
        return self._trees(fit, self._best, None).scores(self.task.data.X[~fit.rows]), None

    async def calibrated(self, predictor: Predictor, left_out: LeftOut) -> tuple[Predictor, Floats]:
        assert isinstance(predictor, Trees) and self.task.data.y is not None
        fed, y, outputs = self.task.fed, self.task.data.y[left_out.rows], left_out.outputs
        if self.target.numeric:
            slope = await calibration.fit_slope(fed, self.target, y, outputs)
            return replace(predictor, scale=slope * predictor.scale), slope * outputs
        # Clipping holds a rare class's scores down, and the offsets make up for it.
        factor, offsets = await calibration.fit_offsets(fed, self.target, y, outputs, uneven=True)
        shift, scale = factor * (predictor.shift + offsets), factor * predictor.scale
        return replace(predictor, shift=shift, scale=scale), factor * (outputs + offsets)

    @property
    def _best(self) -> int:
        """The number of rounds with the least held-out loss so far."""
        if not self.folds_to_hold_out:
            return MOST_ROUNDS // 2
        return 1 + int(np.argmin(self.losses[1:] or [0]))

    @property
    def _final(self) -> int:
        return round(MORE_ROUNDS * self._best)

    def _trees(self, fit: Fit, rounds: int, units: Classes | Number | None) -> Trees:
        """The model of the first so many rounds. A number is in the `units` of its target, if given."""
        forest, shift = (
            Forest.joined(fit.rounds).first(rounds * ABREAST),
            widened(self.start, self.target.outputs),
        )
        if isinstance(units, Number):
            return Trees(fit.coding, forest, units.decode(shift), units.scale)
        return Trees(fit.coding, forest, shift, 1.0)

    async def _agree_on_codings(self) -> None:
        """Each fit orders the categories by its own rows, or the held-out labels would leak into it."""
        X, numbers = self.task.data.X, await binning.number_columns(self.task)
        terms, _, _ = await self._terms()
        for index, fit in enumerate(self.fits):
            categories = await binning.category_columns(self.task, self.veil, terms[index], fit.rows, index)
            if not numbers and not categories:
                raise FederationError(
                    f"no column has {binning.FEWEST_ROWS} rows on either side of any cut, which leaves "
                    "--method trees nothing to split. Use --method committee, --method pooled or "
                    "--method linear"
                )
            if index and not categories:
                fit.coding, fit.codes = self.fits[0].coding, self.fits[0].codes
            else:
                fit.use(Coding((*numbers, *categories), X.shape[1]), X)

    async def _terms(self) -> tuple[list[Int32s], Floats, float]:
        """Each fit's terms in units, the typical size of those, and the held-out squared error."""
        terms, own = [derivatives(fit.scores, self.wanted, self.target.numeric) for fit in self.fits], []
        for fit, each in zip(self.fits, terms, strict=True):
            squares = np.square(each)
            own.append(
                [*squares.sum(axis=0, where=fit.rows[:, None]), squares[~fit.rows, : len(self.start)].sum()]
            )
        totals = await self.task.fed.sum(ROUND_TOTALS, own, _WILDEST**2 * self.task.census.rows)
        typical = np.sqrt(totals[:, :-1] / totals[:, -2:-1]).clip(1e-6)
        return list(map(in_units, terms, typical)), typical, math.fsum(totals[:, -1])

    async def _grow(self, done: int, terms: Sequence[Int32s], typical: Floats) -> None:
        """Add a round of trees to every fit."""
        fed, fits, route = self.task.fed, self.fits, loops().route
        levels = fed.site.once(partial(self._roots, done))
        samples = [self.veil.sample(fit.rows, index, done) for index, fit in enumerate(fits)]
        while any(len(level.nodes) for level in levels):
            cells = [
                fit.cell_sums(level, own, *sample).reshape(-1, own.shape[1])
                for fit, level, own, sample in zip(fits, levels, terms, samples, strict=True)
            ]
            # The detail is that of the cells into which one column of one tree divides the rows.
            parts = (TRIES + 1) * math.ceil(max(len(level.nodes) for level in levels) / ABREAST)
            own = self.veil.noisy(np.concatenate(cells), done, levels[0].forest.depth)
            totals = await fed.sum_counts(CELL_SUMS.at(parts, self.task.census.isolable.rows), own)
            levels = fed.site.once(partial(split_all, levels, totals, typical / UNIT, self.veil.sizes))
            for index, (rows, places) in enumerate(samples):
                kept = route(fits[index].codes, levels[index].turns, rows, places)
                samples[index] = rows[:kept], places[:kept]
        for fit, level in zip(fits, levels, strict=True):
            fit.add(level.forest)

    def _roots(self, done: int) -> list[Level]:
        seed = (self.task.fed.seed << 32) + (done << 8)
        return [
            Level.of_roots(fit.coding.ranges, len(self.start), seed + k, done)
            for k, fit in enumerate(self.fits)
        ]

    def _state(self) -> State:
        """The scores are not saved, since adding the same trees in the same order gives them to the bit."""
        state: State = {"losses": np.array(self.losses)}
        for index, fit in enumerate(self.fits):
            arrays = fit.coding.stored() | Forest.joined(fit.rounds).stored()
            state |= {f"{name}_{index}": array for name, array in arrays.items()}
        return state

    def _restore(self, state: State) -> None:
        X, self.losses = self.task.data.X, state["losses"].tolist()
        for index, fit in enumerate(self.fits):

            def array(name: str, shape: object, index: int = index) -> Floats:
                return np.asarray(state[f"{name}_{index}"])

            fit.use(Coding.restored(array, X.shape[1]), X)
            fit.add(Forest.restored(array, len(fit.coding.columns), len(self.start)))


def derivatives(scores: Floats, wanted: Floats, numeric: bool) -> Floats:
    """Each row's gradients of the loss, its curvatures, and 1. A number's curvature is that 1."""
    ones = np.ones((len(scores), 1))
    if numeric:
        return np.hstack([(scores - wanted).clip(-_WILDEST, _WILDEST), ones])
    p = 0.5 + 0.5 * np.tanh(scores / 2) if scores.shape[1] == 1 else probabilities(scores, 1.0)
    return np.hstack([p - wanted, p * (1 - p), ones])


def split_all(levels: Sequence[Level], totals: Ints, units: Floats, sizes: Sizes) -> list[Level]:
    """Each fit's next level, from the totals of all their cells."""
    parts = np.split(totals, np.cumsum([level.columns.size * (TRIES + 1) for level in levels])[:-1])
    return [
        level.split((part * unit).reshape(*level.columns.shape, TRIES + 1, len(unit)), sizes)
        for level, part, unit in zip(levels, parts, units, strict=True)
    ]
