"""The default choice: a Laplace kernel in a learned metric, with an additive part.

    f(x) = Σ_m α_m·exp(-|(x - z_m)·A^½|/σ) + Σ_r β_r·ramp_r(x) + β_0

For each fold that is held out, the next fold validates and the others train: see `metric`. The final choice
averages the metrics so found, and takes the penalties with the least loss over all of them. Wide data gets
a few directions in place of the metric and the ramps: see `wide`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.kernel.networks.kernel import KernelSpec
from ppdm_mpi.methods.kernel.networks.learned_metric import diagonal, normalised, square_root
from ppdm_mpi.methods.kernel.networks.ramps import Ramps, capacity
from ppdm_mpi.methods.kernel.networks.representation import Representation
from ppdm_mpi.methods.kernel.sizes import size_for_part
from ppdm_mpi.methods.kernel.tuning import columns, landmarks, metric_search, wide
from ppdm_mpi.methods.kernel.tuning.choice import KernelChoice, Part, Tuner
from ppdm_mpi.methods.kernel.tuning.columns import Columns
from ppdm_mpi.methods.kernel.tuning.landmarks import LANDMARKS, class_gaussians, has_mixture
from ppdm_mpi.methods.kernel.tuning.metric_search import MetricSearch
from ppdm_mpi.methods.kernel.tuning.ramp_limits import FoldLimits
from ppdm_mpi.methods.kernel.tuning.scoring import best
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.gaussians import draw_landmarks
from ppdm_mpi.outcomes.targets import are_uneven
from ppdm_mpi.study.folds import FOLD_COUNTS
from ppdm_mpi.study.selection import SAMPLE_SIZES, most_features
from ppdm_mpi.study.settings import Settings

#: The kernel's width, in a metric that gives the rows a total variance of 1.
SIGMA = 1.5
#: The values of N·γ, and the factors on the ramps, to choose from.
PENALTIES = 10.0 ** np.arange(-2.25, 2.3, 0.75)
HEIGHTS = (0.1, 0.33, 1.0)
MOST_RAMPS = 256
#: The ramps' largest share of the features that the limits on detail allow.
RAMP_SHARE = 0.4
MANY_CLASSES = 32
#: Losses within this share of the least, and of their range, count as equal.
TOLERANCE = 0.01
#: Tuning fits so many landmarks on so many rows, and validates on so many.
TRIAL_LANDMARKS = 400
TRAINING_ROWS = 4000
VALIDATING_ROWS = 4000
#: The final landmarks' Gaussians are those of at most so many rows.
MOMENT_ROWS = 50_000
#: A class with fewer rows for each column shares a Gaussian.
ROWS_PER_FEATURE = 2


def releases(settings: Settings) -> list[Release]:
    return [*columns.RELEASES, SAMPLE_SIZES, *landmarks.RELEASES, *metric_search.RELEASES, *wide.RELEASES]


@dataclass(frozen=True)
class LaplaceTuner(Tuner):
    columns: Columns
    #: Each column's variance over all rows, in which a gap counts as the mean.
    variances: Floats
    fold_limits: FoldLimits

    def __post_init__(self) -> None:
        fed, width = self.fed, self.rows.X.shape[1]
        if len(self.folds) == 1 and width > columns.MOST_COLUMNS:
            raise FederationError(
                f"{self.census.rows} rows are too few for {width:,} features, since they do not fill "
                f"{FOLD_COUNTS[-1]} folds of {fed.min_rows} rows (--min-rows). Drop some columns"
            )

    async def without(self, fold: int, for_all_rows: bool = False) -> KernelChoice:
        self.fed.site.enter("tuning")
        tuned = await self._tune(fold)
        bearing = await self.bearing_rows(None if for_all_rows else fold)
        return await self._choice(self.folds.without(fold), tuned, fold + 1, bearing)

    async def final(self, of_folds: Sequence[KernelChoice]) -> KernelChoice:
        bearing = await self.bearing_rows(None)
        if not of_folds:
            return await self._choice(self.folds.without(), self._untuned(), 0, bearing)
        found = [choice.tuned for choice in of_folds]
        if len({each["metric"].shape for each in found}) > 1:
            found = [each | {"metric": diagonal(each["metric"])} for each in found]
        mean = {name: np.mean([each[name] for each in found], axis=0) for name in found[0]}
        return await self._choice(self.folds.without(), mean, 0, bearing)

    def encoder(self, choice: KernelChoice) -> Representation:
        return replace(self.columns.representation, projection=choice.projection)

    def mapped(self, choice: KernelChoice, X: Floats, overwrite: bool = False) -> Floats:
        return X if choice.projection is None else X @ choice.projection

    async def within_limits(self, choice: KernelChoice, fold: int | None) -> bool:
        ramps, width = choice.spec.additive, self.rows.X.shape[1]
        if len(choice.tuned["slopes"]) != width or not isinstance(ramps, Ramps):
            return False
        allowed = bool(self.fold_limits.by_column[ramps.columns].all())
        allowed &= len(ramps) <= 1 + self.fold_limits.most_ramps
        return allowed and await super().within_limits(choice, fold)

    def importance(self, choice: KernelChoice) -> Floats | None:
        """The columns' shares of the squared gradients, each times its variance; or of the directions."""
        if not len(self.folds) > 1:
            return None
        shares = choice.tuned["importance"]
        if choice.projection is not None:
            shares = np.square(choice.projection[:, : max(1, self.rows.outputs - 1)]).sum(axis=1)
        totals = np.bincount(self.columns.representation.sources, shares, len(self.census.moments.mean))
        return totals / totals.sum() if totals.any() else None

    @cached_property
    def _wide(self) -> bool:
        return len(self.folds) > 1 and wide.is_wide(self.census.rows, self.columns.variance)

    @property
    def _most_trial_features(self) -> int:
        """A limit on the trial landmarks, and on the ramps. Each site masks their number squared in a fit."""
        return max(100, math.isqrt((1 << 24) // self.fed.site.count))

    @property
    def _heights(self) -> Sequence[float]:
        """With many classes each candidate costs much, and the ramps matter little."""
        return HEIGHTS if self.rows.outputs <= MANY_CLASSES else HEIGHTS[1:2]

    @cached_property
    def _penalties(self) -> Floats:
        return np.array([self.settings.ridge * self.census.rows]) if self.settings.ridge else PENALTIES

    async def _tune(self, held_out: int) -> dict[str, Floats]:
        """The metric, the columns' importance, and the loss for each variant and penalty.

        The variants are the heights of the ramps, or for wide data the kinds of directions.
        """
        fed, rows, folds = self.fed, self.rows, self.folds
        validating_fold = (held_out + 1) % len(folds)
        training = await Part.sampled(
            fed, rows, folds, folds.without(held_out, validating_fold), TRAINING_ROWS
        )
        validating = await Part.sampled(fed, rows, folds, [validating_fold], VALIDATING_ROWS, whole=True)
        if self._wide:
            return await self._tune_directions(held_out, training, validating)
        search = await self._search(held_out, training, validating)
        trial = await search.best_metric(np.flatnonzero([len(knots) for knots in self.columns.ramp_knots]))
        importance = diagonal(trial.gradients) * self.variances
        importance = importance / (importance.sum() or 1)
        slopes = diagonal(trial.gradients) / (diagonal(trial.gradients).sum() or 1)
        ramps = fed.site.once(partial(self._ramps, slopes, search.bearing, len(search.landmarks)))
        rescaled = are_uneven(self.census.class_counts) and self.settings.has_offsets
        losses = await search.losses(
            trial.metric, ramps, self._heights, self._penalties, rescaled and self.fold_limits.by_label
        )
        return {"metric": trial.metric, "importance": importance, "slopes": slopes, "losses": losses}

    async def _tune_directions(self, held_out: int, training: Part, validating: Part) -> dict[str, Floats]:
        losses, rescaled = [], self.fold_limits.by_label
        for variant in wide.VARIANTS:
            directions = await self._directions(training, variant, FOLD_COUNTS[0] + 1 + held_out)
            search = await self._search(held_out, training, validating, directions)
            A = normalised(np.ones(directions.shape[1]), search.landmarks)
            losses.append(await search.losses(A, Ramps.constant(), [1.0], self._penalties, rescaled))
        return self._untuned() | {"losses": np.vstack(losses)}

    async def _directions(self, part: Part, variant: wide.Variant, draw: int) -> Floats:
        """Totals of whole folds would subtract to a class's few rows in one of them, if it has so few."""
        part = part if self.fold_limits.by_label else await part.thinned(self.fed, draw)
        return await wide.directions(self.fed, part, variant)

    async def _search(
        self, held_out: int, training: Part, validating: Part, projection: Floats | None = None
    ) -> MetricSearch:
        if projection is not None:
            training, validating = _projected(training, projection), _projected(validating, projection)
        most = min(TRIAL_LANDMARKS, self.size or TRIAL_LANDMARKS, self._most_trial_features)
        count = max(1, min(most, training.size // 3, 100 + training.size // 5))
        bearing = training.isolable.for_kernel(self.census.varying)
        centres = await self._drawn(
            training, self._landmarks_within(bearing, count), FOLD_COUNTS[0] + 1 + held_out, projection
        )
        return MetricSearch(
            self.fed, training, validating, centres, self.settings.sigma or SIGMA, self.census.rows, bearing
        )

    def _untuned(self) -> dict[str, Floats]:
        """What stands in for tuning where there are too few rows for folds: the middle of each range."""
        even = np.ones(self.rows.X.shape[1])
        distances = np.add.outer(
            np.abs(np.arange(len(self._heights)) - 1), np.abs(np.log10(self._penalties) + 0.7)
        )
        return {"metric": even, "importance": even, "slopes": even, "losses": distances}

    async def _choice(
        self, folds: list[int], tuned: dict[str, Floats], draw: int, bearing: int
    ) -> KernelChoice:
        """The choice for the rows of these folds, with the features that `bearing` isolable rows allow."""
        fed, settings, N = self.fed, self.settings, self.census.rows
        fed.site.enter("drawing the basis")
        variant, penalty = _chosen(tuned["losses"])
        part = await Part.sampled(fed, self.rows, self.folds, folds, MOMENT_ROWS)
        n = int(self.folds.counts[folds].sum())
        A, projection, ramps = tuned["metric"], None, Ramps.constant()
        size = size_for_part(settings, self.size, n, N)
        size = (
            min(size, most_features(bearing) - 1)
            if settings.basis_size
            else self._landmarks_within(bearing, size)
        )
        if self._wide:
            projection = await self._directions(part, wide.VARIANTS[variant], draw)
            part, A = _projected(part, projection), np.ones(projection.shape[1])
        else:
            ramps = fed.site.once(partial(self._ramps, tuned["slopes"], bearing, size))
            ramps = ramps.scaled(self._heights[variant])
        centres = await self._drawn(part, size or TRIAL_LANDMARKS, draw, projection)
        W = fed.site.once(lambda: square_root(normalised(A, centres)))
        spec = KernelSpec("laplace", W, None if settings.exact else ramps)
        sigma = settings.sigma or SIGMA
        ridge = settings.ridge or float(self._penalties[penalty] / n)
        return KernelChoice(centres[:size], sigma, ridge, spec, projection=projection, tuned=tuned)

    @cached_property
    def _ramp_knots(self) -> list[Floats]:
        allowed = self.fold_limits.by_column
        return [knots if allowed[j] else knots[:0] for j, knots in enumerate(self.columns.ramp_knots)]

    @cached_property
    def _ramps_wanted(self) -> int:
        most = min(MOST_RAMPS, self._most_trial_features, self.census.rows // 4, self.fold_limits.most_ramps)
        return 0 if self._wide else min(most, int(capacity(self._ramp_knots).sum()))

    def _landmarks_within(self, bearing: int, wanted: int) -> int:
        """As many landmarks as so many isolable rows allow, beside the ramps' share and the constant."""
        features = most_features(bearing)
        return min(wanted, features - 1 - min(self._ramps_wanted, int(RAMP_SHARE * features)))

    def _ramps(self, slopes: Floats, bearing: int, landmarks: int) -> Ramps:
        room = most_features(bearing) - 1 - landmarks
        return Ramps.between(self._ramp_knots, slopes, min(self._ramps_wanted, room))

    async def _drawn(self, part: Part, count: int, draw: int, projection: Floats | None = None) -> Floats:
        """Landmarks like these rows. They come from a dictionary's atoms if site 0 has any."""
        fed, drawn = self.fed, None
        if await has_mixture(fed, self.mixture):
            if self.mixture:
                encoder = replace(self.columns.representation, projection=projection)
                drawn = encoder.apply(draw_landmarks(self.mixture, count, fed.seed, draw))
        else:
            part = await part.thinned(fed, draw)
            mixture = await class_gaussians(fed, part, ROWS_PER_FEATURE)
            # A rare class gets more than its share, since its few rows mark the boundary.
            mixture = mixture._replace(weights=np.sqrt(mixture.weights))
            drawn = draw_landmarks(mixture, count, fed.seed, draw) if fed.site.index == 0 else None
        centres: Floats = await fed.broadcast(LANDMARKS, drawn)
        return centres


def _chosen(losses: Floats) -> tuple[int, int]:
    """The best variant, and the largest penalty that does about as well in it.

    The trials' few landmarks smooth the fit too, so the full basis wants a larger penalty than they do.
    """
    variant = best(losses.min(axis=1))
    least, most = losses[variant].min(), losses[variant].max()
    tolerance = TOLERANCE * min(abs(least), most - least) + 1e-7
    return variant, int(np.flatnonzero(losses[variant] <= least + tolerance)[-1])


def _projected(part: Part, directions: Floats) -> Part:
    return replace(part, rows=replace(part.rows, X=part.rows.X @ directions))
