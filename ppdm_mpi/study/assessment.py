"""The figures that `train` prints, from scores on rows that the model has not seen.

All sites learn totals over the federation: a confusion matrix and histograms of probabilities, or sums of
errors, within the same limits as those of `evaluate`. With `per_site`, site 0 also learns two rates of each
site.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sharing import for_every_user
from ppdm_mpi.numerics import intervals
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.outcomes import confusion as metrics
from ppdm_mpi.outcomes.bins import sum_histograms
from ppdm_mpi.outcomes.class_figures import areas_under_curve
from ppdm_mpi.outcomes.decision import CODES, Decision
from ppdm_mpi.outcomes.hits import count_hits
from ppdm_mpi.outcomes.predictions import Predictions, Totals
from ppdm_mpi.outcomes.targets import Labels, Number, Target
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.evaluation.parts import fewest_for_figures
from ppdm_mpi.study.folds import KEY_TOTALS, SIGNED_TOTALS, clustered_square

#: AUC is given for up to so many classes.
MOST_CLASSES = 32

_LIKELIEST = Decision()

_ASSESSED = "All sites learned the federation's totals of the model's errors on rows that were left out."
CLASS_TOTALS = Release(
    "confusion counts and histograms",
    "All sites learned the federation's confusion matrix on rows that were left out, and each class's "
    "histogram of probabilities on them.",
)
VOTING_ERRORS = Release("voting errors", _ASSESSED)
ERROR_SUMS = Release("error sums", _ASSESSED, rows="min-rows")
SITE_ACCURACIES = Release(
    "site accuracies",
    "Site 0, the sites on the way to it and the model file got each site's accuracy on its own rows, alone "
    "and together. --no-per-site withholds these.",
    "rate",
    SITE_ZERO,
    rows="min-rows",
    optional=True,
)


def releases(numeric: bool, per_site: bool) -> list[Release]:
    totals = [ERROR_SUMS] if numeric else [CLASS_TOTALS, VOTING_ERRORS, *limits.RELEASES]
    return [*totals, KEY_TOTALS, SIGNED_TOTALS, *[SITE_ACCURACIES] * per_site]


@dataclass(frozen=True)
class Assessment:
    """How the model does on new rows, as estimated from training rows that were left out."""

    #: "held-out" or "leave-one-out".
    method: str
    rows: int
    #: The share of wrong classes; or for a number 1 - R², clipped to between 0 and 1.
    error: float
    #: Its 95% interval.
    interval: tuple[float, float] | None
    #: None for a number.
    confusion: Ints | None
    #: Further JSON values: AUC; or RMSE, MAE and R².
    figures: dict[str, Any]
    #: The same error for majority voting.
    vote_error: float | None = None
    #: At site 0: for each site, the accuracy or clipped R² alone and together. None where withheld.
    site_rates: list[list[float | None]] | None = None


async def assess_classes(
    fed: Federation, y: Ints, probabilities: Floats, keys: Words, method: str, decision: Decision = _LIKELIEST
) -> Assessment:
    """From each site's left-out rows: their class codes, probabilities and keys (see `folds`)."""
    classes, chosen = probabilities.shape[1], decision.predictions(CODES, probabilities, probabilities)
    own = Predictions(y, chosen, probabilities, tuple(map(str, range(classes))), 1 if classes == 2 else None)
    totals = replace(Totals.of(fed, own), declared_as=CLASS_TOTALS)
    counted = await count_hits(totals, own)
    assert counted.matrix is not None
    confusion, n, error = counted.matrix[:-1], counted.rows, 1 - counted.right / counted.rows
    widening = await _design_effect(fed, keys, (counted.predicted != y) - error, n * error * (1 - error))
    figures: dict[str, Any] = {"accuracy": 1 - error, "merged": counted.merged} if counted.merged else {}
    rows = confusion.sum(axis=1)
    if classes <= MOST_CLASSES and (large := np.minimum(rows, n - rows) >= metrics.FEWEST_EVENTS).any():
        histograms = await sum_histograms(totals, own, large)
        shown = [1] if classes == 2 else np.flatnonzero(large).tolist()
        areas = [area.value for area in await areas_under_curve(totals, [histograms[c] for c in shown])]
        by_class = (
            areas * 2 if classes == 2 else list(map(dict(zip(shown, areas, strict=True)).get, range(classes)))
        )
        figures |= {"auc": float(np.mean(areas)), "class_auc": by_class}
        if classes == 2:
            counts = histograms[1].spread(histograms[1].counts)
            variance = float(widening * (counts * intervals.area_influences(counts) ** 2).sum())
            figures["auc_interval"] = list(intervals.for_area(areas[0], variance, rows.min() / widening))
    return Assessment(method, n, error, intervals.wilson(error, n / widening), confusion, figures)


async def assess_numbers(
    fed: Federation, target: Number, y: Labels, outputs: Floats, keys: Words, method: str
) -> Assessment:
    """The same for a number. The outputs (n, 1) are standardised, as `target` encodes the labels."""
    wanted = target.encode(y)[:, 0]
    squares = np.square((outputs[:, 0] - wanted).clip(-1e3, 1e3))
    terms = [np.ones(len(y)), squares, np.square(squares), np.sqrt(squares), wanted, np.square(wanted)]
    totals = Totals.of(fed, Predictions(y, outputs[:, 0], outputs[:, :0]))
    n, *sums = (await totals.of_terms(ERROR_SUMS, terms)).tolist()
    mse, fourth, mae, mean, square = (total / n for total in sums)
    spread, variance = max(fourth - mse**2, 0.0), max(square - mean**2, 1e-12)
    widening = await _design_effect(fed, keys, squares - mse, n * spread)
    low, high = intervals.for_loss(mse, widening * spread / n, n / widening)
    figures = {
        "rmse": target.scale * math.sqrt(mse),
        "rmse_interval": [target.scale * math.sqrt(low), target.scale * math.sqrt(high)],
        "mae": target.scale * mae,
        "r2": 1 - mse / variance,
    }
    error, low, high = (min(loss / variance, 1.0) for loss in (mse, low, high))
    return Assessment(method, round(n), error, (low, high), None, figures)


async def extra_voting_error(fed: Federation, y: Ints, scores: Floats, votes: Floats) -> float:
    """Majority voting's error less the committee's, on rows left out of their own site's module."""
    wrong = [(found.argmax(axis=1) != y).sum() for found in (votes, scores)]
    by_vote, by_committee, rows = await fed.sum_counts(VOTING_ERRORS, [*wrong, len(y)])
    return float((by_vote - by_committee) / rows)


async def site_rates(
    fed: Federation, target: Target, y: Labels, alone: Floats | None, together: Floats
) -> list[list[float | None]] | None:
    """At site 0, each site's accuracy or clipped R² with these two sets of scores."""

    def rate(scores: Floats | None) -> float | None:
        if scores is None or len(y) < fewest_for_figures(fed):
            return None
        return round(max(float(target.hits(scores[:, None], y).sum()) / len(y), 0.0), 3)

    rates = await fed.gather(SITE_ACCURACIES, [rate(alone), rate(together)])
    return await for_every_user(fed, SITE_ACCURACIES, rates)


async def _design_effect(fed: Federation, keys: Words, deviations: Floats, independent: float) -> float:
    """The factor by which copies and groups raise a total's variance above that of independent rows."""
    effect = await clustered_square(fed, keys, deviations) / max(independent, 1e-100)
    return effect if independent > 1e-12 and effect > 1 + 1e-6 else 1.0
