"""Measures of a classifier from counts alone, so that sites can sum them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdm_mpi.maths.arrays import Floats, Ints


def confusion(y: Ints, predicted: Ints, classes: int) -> Ints:
    """Rows counted by true class and prediction. A last row of the matrix counts unknown labels, coded -1."""
    cells = np.where(y < 0, classes, y) * classes + predicted
    return np.bincount(cells, minlength=(classes + 1) * classes).reshape(classes + 1, classes)


def histograms(y: Ints, probabilities: Floats) -> Ints:
    """For each class, the log-odds of that class binned for the other rows and for its own: (C, 2, bins)."""
    classes = probabilities.shape[1]
    bins = max(256, min(8192, (1 << 18) // classes))
    counts = np.empty((classes, 2, bins), np.int64)
    for c, p in enumerate(np.clip(probabilities, 1e-16, 1 - 1e-16).T):
        place = np.arcsinh(np.log(p / (1 - p)) / 2) / 7.3 + 0.5
        cells = (place * bins).astype(np.int64) + bins * (y == c)
        counts[c] = np.bincount(cells, minlength=2 * bins).reshape(2, bins)
    return counts


def areas_under_curve(counts: Ints) -> Floats:
    """Each class's AUC against the rest, NaN if either has no rows. Rows in one bin count as ties."""
    others, own = counts[:, 0].astype(np.float64), counts[:, 1]
    wins = (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
    return _ratio(wins, own.sum(axis=1) * others.sum(axis=1))


def measures(matrix: Ints, classes: Sequence[str], counts: Ints | None = None) -> dict[str, Any]:
    """JSON values from a confusion matrix and perhaps histograms. What the rows cannot tell is None."""
    known = matrix[: len(classes)]
    recall = _ratio(known.diagonal(), known.sum(axis=1))
    found = {
        "rows": int(matrix.sum()),
        "accuracy": _number(_ratio(known.trace(), matrix.sum())),
        "balanced_accuracy": _mean(recall),
        "recall": dict(zip(classes, map(_number, recall), strict=True)),
        "confusion": known.tolist(),
        "unknown_labels": int(matrix.sum() - known.sum()),
    }
    if counts is not None:
        areas = areas_under_curve(counts)
        found |= {"auc": _mean(areas), "class_auc": dict(zip(classes, map(_number, areas), strict=True))}
    return found


def _ratio(part: Any, whole: Any) -> Floats:
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
