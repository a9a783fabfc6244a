"""Whether the other sites' model fails on this site's rows, as it does if the labels are swapped.

Each site centres a few features φ(x) and the targets t, one-hot or a number, on its own means, so that
differences between the sites' patients or units play no part. The sites sum

    A = Σ φφᵀ,   B = Σ φtᵀ.

Each takes its own part out, solves the others' least squares, and correlates that model's predictions with
its own targets. No model and no result is sent.

A site with swapped labels also spoils the model that a sound site is tested with. So a large site's rows are
weighted down, and the sites count about alike. Also, only leaving out the guilty site makes the others fit
well: the sites that fail sum how well their others fit, and those well below the mean keep quiet.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths import lapack, regression
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.suspects import FEWEST_ROWS, sample_of
from ppdm_mpi.protocols.checks.own_rows import Suspicion

_SENTENCE = (
    "So that each site could check its labels, all sites learned the federation's covariances of the "
    "features, their squares and the label, and at how many sites the others' linear model fails."
)
COUNTS = Release("label check", _SENTENCE, optional=True)
COVARIANCES = Release("label check covariances", _SENTENCE, rows="min-rows", optional=True)

_MOST_FEATURES = 100
_MOST_CLASSES = 50
#: Sums over too few rows for their size could give the rows away.
_ROWS_PER_FEATURE = 8
_CLIP = 4.0


class Failure(NamedTuple):
    """How the others' model does for one target: correlations of its predictions with the truth."""

    target: int
    here: float
    elsewhere: float
    opposite: bool


async def compare_labels(fed: Federation, data: SiteData) -> list[Suspicion]:
    assert data.y is not None
    classes, y = data.schema.classes, sample_of(data.y)
    own_counts = np.bincount(y, minlength=len(classes)) if classes else np.array([len(y)])
    counts = await fed.sum_counts(COUNTS, own_counts)
    rows = int(counts.sum())
    common = [c for c in np.argsort(-counts, kind="stable")[:_MOST_CLASSES] if counts[c] >= 2 * _least(fed)]
    if rows < 4 * _least(fed) or not common:
        return []
    if classes:
        targets = (y[:, None] == np.array(common)).astype(np.float64)
    else:
        mean = float(await fed.sum_exact(COVARIANCES, y.sum())) / rows
        deviation = math.sqrt(float(await fed.sum_exact(COVARIANCES, np.square(y - mean).sum())) / rows)
        targets = np.clip((y[:, None] - mean) / (deviation or 1.0), -_CLIP, _CLIP)

    features = _features(data, min(_MOST_FEATURES, rows // _ROWS_PER_FEATURE))
    features, targets = features - features.mean(axis=0), targets - targets.mean(axis=0)
    Z = np.hstack([features, targets])
    weight = min(1.0, rows / (2 * fed.site.count * len(y)))
    own = np.append(weight * lapack.pack(Z.T @ Z), (len(y) - 1) * weight ** np.arange(1, 3))
    others = await fed.sum(COVARIANCES, own, bound=rows * _CLIP**2) - own
    failure, fit = _test_others(others, features, targets, own_counts[common] if classes else None)

    failing, fits = await fed.sum(COUNTS, [1.0, fit] if failure else [0.0, 0.0], bound=1.0)
    if not failure or (failing > 1.5 and fit < 0.85 * (fits - fit) / (failing - 1)):
        return []
    what = f"class {quote(classes[common[failure.target]])}" if classes else "the label"
    cause = "swapped or coded differently" if failure.opposite else "shuffled, or meant something else"
    return [
        Suspicion(
            f"the other sites' model fails on this site's rows, as if its labels were {cause}: the model's "
            f"prediction of {what} has a correlation with the truth of {failure.here:+.2f} here, and of "
            f"{failure.elsewhere:+.2f} at the other sites"
        )
    ]


def _least(fed: Federation) -> int:
    return max(fed.min_rows, FEWEST_ROWS // 2)


def _features(data: SiteData, most: int) -> Floats:
    """Standardised features, and their squares if there is room. Too many are projected at random."""
    columns = data.schema.columns
    centre = np.concatenate([column.fill for column in columns])
    scale = np.array([column.spread or 0.5 for column in columns])[data.schema.variables]
    X = np.nan_to_num(np.clip((sample_of(data.X) - centre) / scale, -_CLIP, _CLIP))
    if X.shape[1] > most:
        directions = np.random.default_rng(0).normal(size=(X.shape[1], most)) / math.sqrt(X.shape[1])
        return np.clip(X @ directions, -_CLIP, _CLIP)
    return np.hstack([X, X * X / _CLIP]) if 2 * X.shape[1] <= most else X


def _test_others(
    sums: Floats, features: Floats, targets: Floats, class_rows: np.ndarray | None
) -> tuple[Failure | None, float]:
    """The worst failure here of the model that the others' sums give, and its mean R² on their rows.

    `sums` ends with the sums of their rows' weights and of the squared weights.
    """
    (n, d), rows = features.shape, sums[-2] ** 2 / max(sums[-1], 1e-9)
    if n < FEWEST_ROWS or rows < 2 * d + FEWEST_ROWS:
        return None, 0.0
    covariance = regression.symmetric(sums[:-2]) / sums[-2]
    weights = regression.solve(covariance[:d, :d] + (1e-3 + 0.1 * d / rows) * np.eye(d), covariance[:d, d:])
    assert weights is not None
    variances = covariance.diagonal()[d:]
    explained = (weights * covariance[:d, d:]).sum(axis=0) / np.maximum(variances, 1e-12)
    explained = np.clip(1 - (1 - explained) * rows / (rows - d), 0, 1) * (variances > 1e-9)

    predicted = features @ weights
    lengths = np.linalg.norm(predicted, axis=0) * np.linalg.norm(targets, axis=0)
    testable = lengths > 1e-9
    if class_rows is not None:
        testable &= np.minimum(class_rows, n - class_rows) >= FEWEST_ROWS // 2
    here = (predicted * targets).sum(axis=0) / np.maximum(lengths, 1e-9)
    # The upper end of each correlation's interval, by Fisher's transformation.
    at_best = np.tanh(np.arctanh(np.clip(here, -0.999, 0.999)) + 3 / math.sqrt(n - 3))
    elsewhere = np.sqrt(explained)
    failed = np.flatnonzero(testable & (elsewhere > 0.25) & (at_best < 0.4 * elsewhere))
    if not failed.size:
        return None, 0.0
    worst = int(failed[here[failed].argmin()])
    opposite = here[worst] < -2 / math.sqrt(n - 3)
    return Failure(worst, here[worst], elsewhere[worst], opposite), float(explained.mean())
