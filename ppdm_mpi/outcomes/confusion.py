"""Measures of a classifier from counts alone, so that sites can sum them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdm_mpi.numerics.arrays import Floats, Ints

#: The range of asinh(log-odds / 2) that the histograms cover: probabilities from 1e-16 to 1 - 1e-16.
_SPAN = 7.3
#: A class with fewer rows has no recall, AUC or calibration line: each would be chance.
FEWEST_EVENTS = 5


def confusion(y: Ints, predicted: Ints, classes: int) -> Ints:
    """Rows counted by true class and prediction. A last row of the matrix counts unknown labels, coded -1."""
    cells = np.where(y < 0, classes, y) * classes + predicted
    return np.bincount(cells, minlength=(classes + 1) * classes).reshape(classes + 1, classes)


def grid_size(classes: int) -> int:
    """The number of bins in each class's histogram."""
    return max(256, min(8192, (1 << 18) // classes))


def histogram(is_own: np.ndarray, places: Ints, bins: int) -> Ints:
    """One class's counts (2, bins): of the other classes' rows in each bin, and of its own."""
    return np.bincount(places + bins * is_own, minlength=2 * bins).reshape(2, bins)


def bin_of(probabilities: Floats, bins: int) -> Ints:
    """Each probability's bin. Bins are even in asinh(log-odds / 2), so the tails keep their detail."""
    p = np.clip(probabilities, 1e-16, 1 - 1e-16)
    return ((np.arcsinh(np.log(p / (1 - p)) / 2) / _SPAN + 0.5) * bins).astype(np.int64)


def log_odds_at(places: np.ndarray, bins: int) -> Floats:
    """The inverse of `bin_of`, as log-odds: bin b begins at the place b, and its middle is at b + ½."""
    return 2 * np.sinh((places / bins - 0.5) * _SPAN)


def area_under_curve(counts: Ints | Floats) -> float:
    """A class's AUC against the rest, from its histogram. Rows in one bin count as ties."""
    others, own = counts.astype(np.float64)
    return float(own @ (others.cumsum() - others / 2) / (own.sum() * others.sum()))


def measures(matrix: Ints, classes: Sequence[str], merged: Sequence[int] = ()) -> dict[str, Any]:
    """JSON values from a confusion matrix. What the rows cannot tell is None.

    `merged` lists the classes whose predictions are not all counted in their own column.
    """
    known = matrix[: len(classes)]
    rows = known.sum(axis=1)
    recall = ratio(known.diagonal(), rows)
    sound = np.where(rows >= FEWEST_EVENTS, recall, np.nan)
    sound[slice(None) if merged and len(classes) == 2 else list(merged)] = np.nan
    return {
        "rows": int(matrix.sum()),
        "accuracy": number_or_none(ratio(known.trace(), matrix.sum())),
        "balanced_accuracy": float(np.nanmean(recall)) if can_balance(rows) and not merged else None,
        "recall": dict(zip(classes, map(number_or_none, sound), strict=True)),
        "confusion": known.tolist(),
        "unknown_labels": int(matrix.sum() - known.sum()),
    }


def can_balance(rows: Ints) -> bool:
    """Whether classes of these sizes have a mean recall: most of them must have a recall of their own."""
    return bool(2 * (rows >= FEWEST_EVENTS).sum() > np.count_nonzero(rows))


def ratio(part: Any, whole: Any) -> Floats:
    """The quotient of counts, and NaN where the whole is 0."""
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def number_or_none(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
