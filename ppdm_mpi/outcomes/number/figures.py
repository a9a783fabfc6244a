"""A regression's figures with their intervals, from sums over the rows. With errors e = prediction - y,

    rmse = √(Σe²/n),   mae = Σ|e|/n,   r2 = 1 - Σe²/Σ(y - ȳ)²,   calibration slope = cov(y, p)/var(p).

All sites learn these sums, the figures' variances, and the mean prediction and outcome in bands of the
prediction that hold enough rows each. Under the limits on detail every sum has a little noise: see `Totals`.
"""

from __future__ import annotations

import math

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics import intervals, special
from ppdm_mpi.outcomes.bins import cut_points
from ppdm_mpi.outcomes.predictions import Figures, Predictions, Totals

_SENTENCE = (
    "All sites learned the federation's sums of outcomes, predictions and errors, in all and in about ten "
    "bands of the prediction, and each figure's variance."
)
ROWS = Release("rows evaluated", _SENTENCE)
ERRORS = Release("regression errors", _SENTENCE, rows="min-rows")
RELEASES = (ROWS, ERRORS)

#: The edges of the bands of predictions, as quantiles of a normal variable with their mean and variance.
_EDGES = np.arange(1, 10) / 10


async def measure_regression(totals: Totals, own: Predictions, curve_rows: int | None = None) -> Figures:
    """The figures of all rows behind `totals`. With `curve_rows`, also a curve of bands that large."""
    e = own.predicted - own.y
    n, *sums = await totals.of_terms(ERRORS, [np.ones(len(e)), own.y, own.predicted, abs(e), e * e])
    mean, mean_prediction, mae, mse = (float(total / n) for total in sums)
    y, p = own.y - mean, own.predicted - mean_prediction
    y_variance, p_variance, covariance = (await totals.of_terms(ERRORS, [y * y, p * p, y * p]) / n).tolist()
    # Rounding leaves a constant column a tiny variance, which would make nonsense of a quotient.
    unexplained = mse / y_variance if y_variance > (1e-14 * mean) ** 2 else None
    slope = covariance / p_variance if p_variance > (1e-14 * mean_prediction) ** 2 else None

    # Relative influences, whose squares cannot overflow.
    influences = {"rmse": (e * e / (mse or 1) - 1) / n, "mae": (abs(e) / (mae or 1) - 1) / n}
    if unexplained is not None:
        influences["r2"] = (e * e / (mse or 1) - y * y / y_variance) / n
    if slope is not None:
        influences["calibration_slope"] = p * (y - slope * p) / (n * p_variance)
    influences["calibration_intercept"] = (mean_prediction - mean - e) / n
    variances, units = await totals.variances(ERRORS, influences, own.groups)

    def around(loss: float, name: str) -> list[float]:
        return [loss * factor for factor in intervals.for_loss(1.0, variances[name], units)]

    found: Figures = {
        "rows": round(n),
        "rmse": math.sqrt(mse),
        "mae": mae,
        "r2": None if unexplained is None else 1 - unexplained,
        "calibration_slope": slope,
        "calibration_intercept": mean - mean_prediction,
    }
    found["intervals"] = {"rmse": list(map(math.sqrt, around(mse, "rmse"))), "mae": around(mae, "mae")}
    if unexplained is not None:
        found["intervals"]["r2"] = [1 - end for end in reversed(around(unexplained, "r2"))]
    for name in (name for name in variances if name.startswith("calibration")):
        found["intervals"][name] = list(intervals.symmetric(found[name], variances[name], units))
    if curve_rows is not None:
        band = np.searchsorted(math.sqrt(p_variance) * special.ndtri(_EDGES), p)
        found["calibration"] = await _calibration_curve(totals, own, band, curve_rows)
    return found


async def _calibration_curve(totals: Totals, own: Predictions, band: np.ndarray, min_rows: int) -> Figures:
    edges = await cut_points(totals, band[:, None], len(_EDGES) + 1, min_rows)
    band, e = np.searchsorted(edges, band, "right") - 1, own.y - own.predicted
    sizes = await totals.counts(ROWS, np.bincount(band, minlength=len(edges) - 1))
    terms = [values[band == b] for values in (own.predicted, e, e * e) for b in range(len(sizes))]
    predicted, excess, squares = (await totals.of_terms(ERRORS, terms)).reshape(3, -1) / sizes
    variances = np.maximum(squares - excess**2, 0) / np.maximum(sizes - 1, 1)
    observed = (predicted + excess).tolist()
    return {
        "rows": sizes.tolist(),
        "predicted": predicted.tolist(),
        "observed": observed,
        "interval": [list(end) for end in map(intervals.symmetric, observed, variances, sizes + 1)],
    }
