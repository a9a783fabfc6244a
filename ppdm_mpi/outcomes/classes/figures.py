"""A classifier's figures with their intervals and curves, from sums.

1. The confusion matrix: see `hits`.
2. For each class, the histogram of its predicted probability among its own rows and among the rest. AUC, the
   curves and the calibration line follow from it: see `bins`.
3. The Brier score.
4. The squares of each row's influence on each figure, which are the figures' variances.

All sites learn these totals.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics import intervals
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes import bins, confusion, curves
from ppdm_mpi.outcomes.bins import Histogram, sum_histograms
from ppdm_mpi.outcomes.classes import hits
from ppdm_mpi.outcomes.classes.hits import Hits, count_hits
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals

LOSSES = Release("losses and variances", "All sites learned the Brier score, and each figure's variance.")
RELEASES = (*hits.RELEASES, *bins.RELEASES, LOSSES)

#: With more classes than this, there are no curves.
MOST_CURVES = 30
#: With fewer errors, the rows that are counted in another bin would decide the calibration slope.
FEWEST_ERRORS = 25

_AT_THRESHOLD = ("sensitivity", "specificity", "positive_predictive_value", "negative_predictive_value")


class Estimate(NamedTuple):
    value: float
    #: How far each of this site's rows moves it.
    influences: Floats
    #: The federation's rows on which it chiefly rests, or 0 if it has no interval.
    trials: int
    interval: Callable[[float, float, float], intervals.Interval]


async def measure_classifier(
    totals: Totals, own: Predictions, detail: Detail = Detail.MATRIX, curve_rows: int | None = None
) -> Figures:
    """The figures of all rows behind `totals`. With `curve_rows`, also curves of points that far apart."""
    counted = await count_hits(totals, own, detail)
    histograms = await sum_histograms(totals, own, await _large_classes(totals, own, counted))
    shown = {c: each for c, each in enumerate(histograms) if each.summed and own.positive in (None, c)}
    areas = await areas_under_curve(totals, list(shown.values()))

    async def line(fit: Callable[[Floats], curves.Recalibration | None]) -> Estimate | None:
        def figure(counts: Floats) -> bins.Figure | None:
            return (found.estimate, found.influences) if (found := fit(counts)) else None

        fitted = await bins.figures(totals, list(shown.values()), figure)
        return _mean([Estimate(*each, counted.rows, intervals.symmetric) for each in fitted if each])

    too_sharp = totals.secret and totals.fed and counted.rows - counted.right < FEWEST_ERRORS
    estimates = _rates(counted, own) | {
        "auc": _mean(areas),
        "brier": await _brier_score(totals, own, histograms, counted.rows),
        "calibration_slope": None if too_sharp else await line(curves.calibration_slope),
        "calibration_intercept": None if own.positive is None else await line(curves.calibration_intercept),
    }
    known = {name: estimate for name, estimate in estimates.items() if estimate}
    influences = {name: estimate.influences for name, estimate in known.items()}
    variances, units = await totals.variances(LOSSES, influences, own.groups, blurred=True)

    found = counted.to_json(own.classes) | ({"noisy_accuracy": True} if detail is Detail.NOISY_HITS else {})
    found |= {name: estimate and float(estimate.value) for name, estimate in estimates.items()}
    by_class = {c: area.value for c, area in zip(shown, areas, strict=True)}
    found["class_auc"] = {
        name: by_class.get(c if own.positive is None else own.positive) for c, name in enumerate(own.classes)
    }
    precisions = await bins.figures(totals, list(shown.values()), _average_precision)
    found["average_precision"] = float(np.mean([min(p[0], 1.0) for p in precisions if p])) if shown else None
    found["intervals"] = {
        name: list(map(float, each.interval(each.value, variances[name], min(each.trials, units))))
        for name, each in known.items()
        if each.trials
    }
    if curve_rows is not None:
        found["curves"] = {
            own.classes[c]: curves.threshold_curves(each.on_grid(each.edges[:-1]), curve_rows)
            | {"calibration": curves.calibration_curve(each.on_grid(each.centres), curve_rows)}
            for c, each in shown.items()
            if len(shown) <= MOST_CURVES
        }
    return found


async def areas_under_curve(totals: Totals, histograms: Sequence[Histogram]) -> list[Estimate]:
    """The AUC of each histogram's class against the rest."""
    areas = await bins.figures(
        totals,
        histograms,
        lambda counts: (confusion.area_under_curve(counts), intervals.area_influences(counts)),
    )
    return [
        Estimate(min(max(area[0], 0.0), 1.0), area[1], int(each.counts.sum(axis=1).min()), intervals.for_area)
        for area, each in zip(areas, histograms, strict=True)
        if area
    ]


def _average_precision(counts: Floats) -> bins.Figure:
    """In place of influences: an event that falls from the top to the bottom takes its share with it."""
    from_below = counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)
    return curves.average_precision(counts), from_below[[1, 1]] * [[0], [1 / counts[1].sum()]]


async def _large_classes(totals: Totals, own: Predictions, counted: Hits) -> np.ndarray:
    """Which classes have rows enough for a histogram, and leave enough for the rest."""
    if counted.matrix is not None:
        rows = counted.matrix[:-1].sum(axis=1)
        return np.minimum(rows, counted.rows - rows) >= confusion.FEWEST_EVENTS
    rows = own.matrix[:-1].sum(axis=1)
    vote = await totals.vote([rows, len(own) - rows], max(totals.fewest, confusion.FEWEST_EVENTS))
    return np.asarray(vote.kept.all(axis=0))


def _rates(counted: Hits, own: Predictions) -> dict[str, Estimate | None]:
    """The figures that are shares of rows in the confusion matrix."""
    matrix, hit = counted.matrix, own.y == counted.predicted

    def share(hits: int, trials: int, among: np.ndarray | bool, fewest: int = 1) -> Estimate | None:
        if trials < fewest:
            return None
        value = hits / trials
        return Estimate(value, (hit - value) * among / trials, int(trials), intervals.for_share)

    rates = {"accuracy": share(counted.right, counted.rows, True)}
    rates |= dict.fromkeys(("balanced_accuracy", *_AT_THRESHOLD))
    if matrix is None or counted.merged:
        return rates
    sizes, fewest = matrix[:-1].sum(axis=1), confusion.FEWEST_EVENTS
    recalls = [share(matrix[c, c], size, own.y == c) for c, size in enumerate(sizes)]
    if confusion.can_balance(sizes) and (mean := _mean([recall for recall in recalls if recall])):
        # A class of a few rows cannot tell its recall's variance.
        rates["balanced_accuracy"] = mean._replace(trials=mean.trials * (sizes[sizes > 0].min() >= fewest))
    if own.positive is None:
        return rates
    order = (own.positive, 1 - own.positive)
    of_true = [share(matrix[c, c], sizes[c], own.y == c, fewest) for c in order]
    of_predicted = [share(matrix[c, c], matrix[:, c].sum(), own.predicted == c, fewest) for c in order]
    return rates | dict(zip(_AT_THRESHOLD, [*of_true, *of_predicted], strict=True))


async def _brier_score(
    totals: Totals, own: Predictions, histograms: Sequence[Histogram], rows: int
) -> Estimate:
    """The mean of Σ_c (p_c - [y = c])². For two classes it is halved, which makes it (p - y)²."""

    def losses(probabilities: Sequence[Floats]) -> Floats:
        squares = sum(np.square(p - (own.y == c)) for c, p in enumerate(probabilities)) + (own.y < 0)
        return np.asarray(squares / (2 if len(own.classes) == 2 else 1))

    exact = coarse = losses(list(own.probabilities.T))
    total = exact.sum()
    if totals.secret:
        coarse = losses([each.probabilities(each.bins) for each in histograms])
        total += bins.noise(totals, exact - coarse)
    score = max(float(await totals.values(LOSSES, total)) / rows, 0.0)
    influences = ((exact if histograms[0].crowded else coarse) - score) / rows
    return Estimate(score, bins.rescaled(totals, influences), rows, intervals.for_loss)


def _mean(estimates: list[Estimate]) -> Estimate | None:
    """The mean of one figure over classes."""
    if not estimates:
        return None
    values, influences, trials, interval = zip(*estimates, strict=True)
    return Estimate(float(np.mean(values)), np.mean(influences, axis=0), sum(trials), interval[0])
