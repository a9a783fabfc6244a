"""ROC, precision-recall and calibration of one class, from its summed histograms (2, bins).

Row 0 of the histograms counts the other classes' rows and row 1 the class's own: see `metrics.histogram`.
A curve's points lie on bin edges, so each is exact for its threshold. Neighbouring points are at least
`min_rows` rows apart, so that a published curve does not give single rows' predictions and labels.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdm_mpi.numerics import special
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.intervals import wilson
from ppdm_mpi.outcomes.confusion import log_odds_at

#: A ROC curve gets a point whenever its two rates together have grown by this much.
ROC_STEP = 0.01
CALIBRATION_GROUPS = 10


def cuts(progress: Floats, step: float, rows: Ints, min_rows: int) -> Ints:
    """The last bin of each run of bins that adds `step` to the progress and holds `min_rows` rows.

    `progress` and `rows` are cumulative. A remainder with too few rows joins the last run.
    """
    ends: list[int] = []
    reached, passed = 0.0, 0
    while True:
        end = max(
            np.searchsorted(progress, reached + step * (1 - 1e-9)), np.searchsorted(rows, passed + min_rows)
        )
        if end >= len(rows) or rows[-1] - rows[end] < min_rows:
            return np.array([*ends, len(rows) - 1])
        ends.append(int(end))
        reached, passed = progress[end], rows[end]


def threshold_curves(counts: Ints, min_rows: int) -> dict[str, Any]:
    """The ROC and precision-recall curves, from the highest threshold down to 0."""
    bins = counts.shape[1]
    false, true = counts[:, ::-1].cumsum(axis=1)
    ends = cuts(false / false[-1] + true / true[-1], ROC_STEP, false + true, min_rows)
    thresholds = [*special.expit(log_odds_at(bins - 1 - ends[:-1], bins)).tolist(), 0.0]
    recall = (true[ends] / true[-1]).tolist()
    return {
        "roc": {
            "threshold": thresholds,
            "false_positive_rate": (false[ends] / false[-1]).tolist(),
            "true_positive_rate": recall,
        },
        "precision_recall": {
            "threshold": thresholds,
            "recall": recall,
            "precision": (true[ends] / (true + false)[ends]).tolist(),
        },
    }


def average_precision(counts: Floats) -> float:
    """The mean, over the class's rows, of the precision at the threshold that just takes the row in."""
    false, true = counts[:, ::-1].cumsum(axis=1)
    return float(counts[1, ::-1] @ (true / np.maximum(true + false, 1e-9)) / true[-1])


def calibration_curve(counts: Ints, min_rows: int) -> dict[str, Any]:
    """Mean predicted probability and observed rate in about ten groups of equal size."""
    bins, rows = counts.shape[1], counts.sum(axis=0)
    total = rows.cumsum()
    deciles = np.searchsorted(total, total[-1] * np.arange(1, CALIBRATION_GROUPS + 1) / CALIBRATION_GROUPS)
    ends = deciles[cuts(total[deciles], 1, total[deciles], min_rows)]
    predicted = rows * special.expit(log_odds_at(np.arange(bins) + 0.5, bins))
    sizes, events, expected = (np.diff(a.cumsum()[ends], prepend=0) for a in (rows, counts[1], predicted))
    return {
        "rows": sizes.tolist(),
        "predicted": (expected / sizes).tolist(),
        "observed": (events / sizes).tolist(),
        "interval": [list(wilson(k / n, n)) for k, n in zip(events.tolist(), sizes.tolist(), strict=True)],
    }


@dataclass(frozen=True)
class Recalibration:
    """One coefficient of a logistic regression of the outcome on the predicted log-odds."""

    estimate: float
    #: How far a row in each cell of the histograms moves the estimate.
    influences: Floats


def calibration_slope(counts: Floats) -> Recalibration | None:
    """b in logit P(y) = a + b·logit p. Below 1, predictions are too extreme. None if b is infinite."""
    others, own = (np.flatnonzero(row) for row in counts)
    if others[-1] <= own[0] or own[-1] <= others[0]:
        return None
    x = _middles(counts)
    return _recalibrate(counts, np.column_stack([np.ones_like(x), x]), np.zeros_like(x))


def calibration_intercept(counts: Floats) -> Recalibration | None:
    """a in logit P(y) = a + logit p. Above 0, the predicted risks are too low on the whole."""
    x = _middles(counts)
    return _recalibrate(counts, np.ones((len(x), 1)), x)


def _middles(counts: Floats) -> Floats:
    return log_odds_at(np.arange(counts.shape[1]) + 0.5, counts.shape[1])


def _recalibrate(counts: Floats, design: Floats, offset: Floats) -> Recalibration | None:
    """The design's last coefficient, by Newton steps that are halved until the loss falls."""
    used = counts.any(axis=0)
    X, shift, rows, events = design[used], offset[used], counts.sum(axis=0)[used], counts[1, used]

    def loss(coefficients: Floats) -> float:
        log_odds = X @ coefficients + shift
        return float(rows @ np.logaddexp(0, log_odds) - events @ log_odds)

    beta = np.zeros(X.shape[1])
    for _ in range(100):
        p = special.expit(X @ beta + shift)
        inverse = np.linalg.pinv((X.T * (rows * p * (1 - p))) @ X, hermitian=True)
        step = inverse @ ((events - rows * p) @ X)
        if np.abs(step).max() < 1e-8:
            residuals = np.arange(2)[:, None] - special.expit(design @ beta + offset)
            return Recalibration(float(beta[-1]), residuals * (design @ inverse[-1]))
        step *= min(1.0, 10 / np.abs(step).max())
        while loss(beta + step) > loss(beta) * (1 + 1e-12):
            step /= 2
        beta += step
    return None
