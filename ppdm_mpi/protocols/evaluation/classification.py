"""A classifier's figures with their intervals and curves, in three rounds of sums.

1. The confusion matrix, and for each class the histograms of its predicted probability among its own rows
   and among the rest. AUC, the curves and the calibration line follow from these.
2. The Brier score.
3. The squares of each row's influence on each figure, which are the figures' variances.

All sites learn these totals. The histograms are fine, so they show nearly each row's prediction and label,
though not at which site the row lies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.maths import curves, intervals, metrics
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.protocols.evaluation.predictions import Figures, Predictions, Totals

_COUNTS = (
    "All sites learned the federation's confusion matrix, and fine histograms of each class's predicted "
    "probabilities, in which single rows show."
)
CONFUSION = Release("confusion counts", _COUNTS)
HISTOGRAMS = Release("score histograms", _COUNTS)
LOSSES = Release("losses and variances", "All sites learned the Brier score, and each figure's variance.")
RELEASES = (CONFUSION, HISTOGRAMS, LOSSES)

#: With more classes than this, there are no curves.
MOST_CURVES = 30

_AT_THRESHOLD = ("sensitivity", "specificity", "positive_predictive_value", "negative_predictive_value")


class Estimate(NamedTuple):
    value: float
    #: How far each of this site's rows moves it.
    influences: Floats
    #: The federation's rows on which it chiefly rests.
    trials: int
    interval: Callable[[float, float, float], intervals.Interval]


async def measure_classifier(
    totals: Totals, own: Predictions, fewest: int = 1, curve_rows: int | None = None
) -> Figures:
    """The figures of all rows behind `totals`.

    A class has an AUC and a calibration line if it and the rest have `fewest` rows each. With `curve_rows`
    there are curves, whose points are at least so many rows apart.
    """
    matrix = await totals.counts(CONFUSION, metrics.confusion(own.y, own.predicted, len(own.classes)))
    counts = await totals.counts(HISTOGRAMS, metrics.histograms(own.y, own.probabilities))
    counts = counts * (counts.sum(axis=2).min(axis=1) >= max(fewest, metrics.FEWEST_EVENTS))[:, None, None]
    shown = [c for c in range(len(counts)) if counts[c].any() and own.positive in (None, c)]
    rows = int(matrix.sum())
    bins = [metrics.bin_of(p, counts.shape[2]) for p in own.probabilities.T]

    def at_own_rows(by_cell: Floats, c: int) -> Floats:
        return by_cell[(own.y == c).astype(np.intp), bins[c]]

    def rarer(c: int) -> int:
        return int(counts[c].sum(axis=1).min())

    def line(fit: Callable[[Ints], curves.Recalibration | None]) -> Estimate | None:
        return _mean(
            [
                Estimate(found.estimate, at_own_rows(found.influences, c), rows, intervals.symmetric)
                for c in shown
                if (found := fit(counts[c]))
            ]
        )

    areas = metrics.areas_under_curve(counts)
    estimates = _rates(matrix, own) | {
        "auc": _mean(
            [
                Estimate(
                    areas[c],
                    at_own_rows(intervals.area_influences(counts[c]), c),
                    rarer(c),
                    intervals.for_area,
                )
                for c in shown
            ]
        ),
        "brier": await _brier_score(totals, own, rows),
        "calibration_slope": line(curves.calibration_slope),
        "calibration_intercept": None if own.positive is None else line(curves.calibration_intercept),
    }
    known = {name: estimate for name, estimate in estimates.items() if estimate}
    influences = {name: estimate.influences for name, estimate in known.items()}
    variances, units = await totals.variances(LOSSES, influences, own.groups)

    found = metrics.measures(matrix, own.classes, counts)
    found |= {name: estimate and float(estimate.value) for name, estimate in estimates.items()}
    found["majority_accuracy"] = float(matrix[:-1].sum(axis=1).max() / rows)
    precisions = [curves.average_precision(counts[c]) for c in shown]
    found["average_precision"] = float(np.mean(precisions)) if precisions else None
    found["intervals"] = {
        name: list(
            map(float, estimate.interval(estimate.value, variances[name], min(estimate.trials, units)))
        )
        for name, estimate in known.items()
    }
    if None in (found["recall"][name] for name, row in zip(own.classes, matrix, strict=False) if row.any()):
        found["intervals"].pop("balanced_accuracy", None)  # so few rows cannot tell its variance
    if curve_rows is not None:
        found["curves"] = {
            own.classes[c]: curves.threshold_curves(counts[c], curve_rows)
            | {"calibration": curves.calibration_curve(counts[c], curve_rows)}
            for c in shown
            if len(shown) <= MOST_CURVES
        }
    return found


def _rates(matrix: Ints, own: Predictions) -> dict[str, Estimate | None]:
    """The figures that are shares of rows in the confusion matrix."""
    hit = own.y == own.predicted

    def share(hits: int, trials: int, among: np.ndarray | bool) -> Estimate | None:
        if not trials:
            return None
        value = hits / trials
        return Estimate(value, (hit - value) * among / trials, int(trials), intervals.for_share)

    recalls = [share(matrix[c, c], matrix[c].sum(), own.y == c) for c in range(len(own.classes))]
    sizes = matrix[:-1].sum(axis=1)
    rates = {
        "accuracy": share(matrix.trace(), matrix.sum(), True),
        "balanced_accuracy": _mean([recall for recall in recalls if recall])
        if metrics.can_balance(sizes)
        else None,
    }
    if own.positive is None:
        return rates | dict.fromkeys(_AT_THRESHOLD)
    order = (own.positive, 1 - own.positive)
    precisions = [share(matrix[c, c], matrix[:, c].sum(), own.predicted == c) for c in order]
    shares = zip(_AT_THRESHOLD, [*(recalls[c] for c in order), *precisions], strict=True)
    return rates | {
        name: rate if rate and rate.trials >= metrics.FEWEST_EVENTS else None for name, rate in shares
    }


async def _brier_score(totals: Totals, own: Predictions, rows: int) -> Estimate:
    """The mean of Σ_c (p_c - [y = c])². For two classes it is halved, which makes it (p - y)²."""
    losses = np.square(own.probabilities - (own.y[:, None] == np.arange(len(own.classes)))).sum(axis=1)
    losses = (losses + (own.y < 0)) / (2 if len(own.classes) == 2 else 1)
    score = float(await totals.values(LOSSES, losses.sum())) / rows
    return Estimate(score, (losses - score) / rows, rows, intervals.for_loss)


def _mean(estimates: list[Estimate]) -> Estimate | None:
    """The mean of one figure over classes."""
    if not estimates:
        return None
    values, influences, trials, interval = zip(*estimates, strict=True)
    return Estimate(float(np.mean(values)), np.mean(influences, axis=0), sum(trials), interval[0])
