"""Measures of a classifier from counts alone, so that sites can sum them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdm_mpi.maths.arrays import Floats, Ints

#: The range of asinh(log-odds / 2) that the histograms cover: probabilities from 1e-16 to 1 - 1e-16.
_SPAN = 7.3
#: A class with fewer rows has no recall, AUC or calibration line: each would be chance.
FEWEST_EVENTS = 5


def confusion(y: Ints, predicted: Ints, classes: int) -> Ints:
    """Rows counted by true class and prediction. A last row of the matrix counts unknown labels, coded -1."""
    cells = np.where(y < 0, classes, y) * classes + predicted
    return np.bincount(cells, minlength=(classes + 1) * classes).reshape(classes + 1, classes)


def histograms(y: Ints, probabilities: Floats) -> Ints:
    """For each class, the log-odds of that class binned for the other rows and for its own: (C, 2, bins)."""
    classes = probabilities.shape[1]
    bins = max(256, min(8192, (1 << 18) // classes))
    counts = np.empty((classes, 2, bins), np.int64)
    for c, p in enumerate(probabilities.T):
        counts[c] = np.bincount(bin_of(p, bins) + bins * (y == c), minlength=2 * bins).reshape(2, bins)
    return counts


def bin_of(probabilities: Floats, bins: int) -> Ints:
    """Each probability's bin. Bins are even in asinh(log-odds / 2), so the tails keep their detail."""
    p = np.clip(probabilities, 1e-16, 1 - 1e-16)
    return ((np.arcsinh(np.log(p / (1 - p)) / 2) / _SPAN + 0.5) * bins).astype(np.int64)


def log_odds_at(places: np.ndarray, bins: int) -> Floats:
    """The inverse of `bin_of`, as log-odds: bin b begins at the place b, and its middle is at b + ½."""
    return 2 * np.sinh((places / bins - 0.5) * _SPAN)


def areas_under_curve(counts: Ints) -> Floats:
    """Each class's AUC against the rest, NaN if either has too few rows. Rows in one bin count as ties."""
    others, own = counts[:, 0].astype(np.float64), counts[:, 1]
    wins = (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
    enough = counts.sum(axis=2).min(axis=1) >= FEWEST_EVENTS
    return ratio(wins, enough * own.sum(axis=1) * others.sum(axis=1))


def measures(matrix: Ints, classes: Sequence[str], counts: Ints | None = None) -> dict[str, Any]:
    """JSON values from a confusion matrix and perhaps histograms. What the rows cannot tell is None."""
    known = matrix[: len(classes)]
    rows = known.sum(axis=1)
    recall = ratio(known.diagonal(), rows)
    sound = np.where(rows >= FEWEST_EVENTS, recall, np.nan)
    found = {
        "rows": int(matrix.sum()),
        "accuracy": number_or_none(ratio(known.trace(), matrix.sum())),
        "balanced_accuracy": _mean(recall) if can_balance(rows) else None,
        "recall": dict(zip(classes, map(number_or_none, sound), strict=True)),
        "confusion": known.tolist(),
        "unknown_labels": int(matrix.sum() - known.sum()),
    }
    if counts is not None:
        areas = areas_under_curve(counts)
        found |= {
            "auc": _mean(areas),
            "class_auc": dict(zip(classes, map(number_or_none, areas), strict=True)),
        }
    return found


def can_balance(rows: Ints) -> bool:
    """Whether classes of these sizes have a mean recall: most of them must have a recall of their own."""
    return bool(2 * (rows >= FEWEST_EVENTS).sum() > np.count_nonzero(rows))


def ratio(part: Any, whole: Any) -> Floats:
    """The quotient of counts, and NaN where the whole is 0."""
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def number_or_none(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
