"""Whether the other sites' model fails on this site's rows, as it does if the labels are swapped.

Each site centres a few features φ(x) and the targets t, one-hot or a number, on its own means, so that
differences between the sites' patients or units play no part. The sites sum

    A = Σ φφᵀ,   B = Σ φtᵀ.

Each takes its own part out, solves the others' least squares, and correlates that model's predictions with
its own targets. No model and no result is sent. The features and classes keep to the `limits`.

A site with swapped labels also spoils the model that a sound site is tested with. So a large site's rows are
weighted down, and the sites count about alike. Also, only leaving out the guilty site makes the others fit
well: the sites that fail sum how well their others fit, and those well below the mean keep quiet.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.data.suspects import FEWEST_ROWS, sample_of
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import lapack, symmetric
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.checks.findings import Kind, Suspicion

_SENTENCE = (
    "So that each site could check its labels, all sites learned the federation's covariances of the "
    "features, their squares and the label, and at how many sites the others' linear model fails."
)
COUNTS = Release("label check", _SENTENCE, optional=True)
COVARIANCES = Release("label check covariances", _SENTENCE, rows="min-rows", optional=True, detailed=True)

_MOST_FEATURES = 100
_MOST_CLASSES = 50
#: With fewer rows to a feature, the others' model would fail by chance.
_ROWS_PER_FEATURE = 8
_CLIP = 4.0
#: Values within so many deviations of each other count as one.
_NEAR = 0.05


class Failure(NamedTuple):
    """How the others' model does for one target: correlations of its predictions with the truth."""

    target: int
    here: float
    elsewhere: float
    opposite: bool
    #: It is plainly turned round: for a number, or for two classes, as a swap would do.
    mirrored: bool


async def compare_labels(fed: Federation, data: SiteData, label: Column, unlike: float) -> list[Suspicion]:
    """`unlike` says how far this site's features are from the other sites'."""
    assert data.y is not None
    classes, X, y = data.schema.classes, sample_of(data.X), sample_of(data.y)
    least = max(limits.fewest_rows(fed), FEWEST_ROWS)
    own_counts = np.bincount(y, minlength=len(classes)) if classes else np.array([len(y)])
    own_counts *= (await limits.vote_on_groups(fed, own_counts, least)).own
    counts = await fed.sum_counts(COUNTS, own_counts)
    common = [c for c in np.argsort(-counts, kind="stable")[:_MOST_CLASSES] if counts[c] >= least]
    if (rows := int(counts[common].sum())) < 2 * least:
        return []
    # The rows of other classes sit out, since the targets would leave them as a class of their own.
    kept = np.isin(y, [c for c in common if own_counts[c]]) if classes else np.full(len(y), own_counts[0] > 0)
    X, y = X[kept], y[kept]
    if classes:
        targets = (y[:, None] == np.array(common)).astype(np.float64)
    else:
        targets = np.clip((y[:, None] - label.fill[0]) / (label.spread or 1.0), -_CLIP, _CLIP)

    isolable = int(await limits.isolable_rows(fed, len(y), rows))
    most = min(_MOST_FEATURES, rows // _ROWS_PER_FEATURE, limits.most_features(isolable))
    features = await _features(fed, data.schema, X, most)
    if not features.shape[1]:
        return []
    features, targets = (each - each.sum(axis=0) / max(len(y), 1) for each in (features, targets))
    Z = np.hstack([features, targets])
    weight = min(1.0, rows / (2 * fed.site.count * max(len(y), 1)))
    own = np.append(weight * lapack.pack(Z.T @ Z), max(len(y) - 1, 0) * weight ** np.arange(1, 3))
    release = COVARIANCES.at(features.shape[1], isolable)
    others = await fed.sum(release, own, bound=4 * rows * _CLIP**2) - own
    failure, fit = _test_others(others, features, targets, own_counts[common] if classes else None)

    failing, fits = await fed.sum(COUNTS, [1.0, fit] if failure else [0.0, 0.0], bound=1.0)
    if not failure or (failing > 1.5 and fit < 0.85 * (fits - fit) / (failing - 1)):
        return []
    what = f"class {quote(classes[common[failure.target]])}" if classes else "the label"
    cause = "swapped or coded differently" if failure.opposite else "shuffled, or meant something else"
    text = (
        f"the other sites' model fails on this site's rows, as if its labels in {quote(label.name)} were "
        f"{cause}: the model's prediction of {what} has a correlation with the truth of {failure.here:+.2f} "
        f"here, and of {failure.elsewhere:+.2f} at the other sites"
    )
    return [Suspicion(Kind.LABELS, label.name, text, stops=bool(failure.mirrored and unlike < 0.5))]


async def _features(fed: Federation, schema: Schema, X: Floats, most: int) -> Floats:
    """Standardised features, and their squares if there is room. Too many are projected at random.

    A feature in which only a few rows stand out would single them out, and is left out. So is the square of
    one in which only a few rows have a third value.
    """
    centre = np.concatenate([column.fill for column in schema.columns])
    scale = np.array([column.spread or 0.5 for column in schema.columns])[schema.variables]
    X = np.nan_to_num(np.clip((X - centre) / scale, -_CLIP, _CLIP))
    standing_out, rest = [], X
    for _ in range(2):
        middle = np.maximum(np.count_nonzero(~np.isnan(rest), axis=0) - 1, 0) // 2
        usual = np.sort(rest, axis=0)[middle, np.arange(X.shape[1])] if len(X) else 0.0
        rest = np.where(np.abs(rest - usual) > _NEAR, rest, np.nan)
        standing_out.append(np.count_nonzero(~np.isnan(rest), axis=0))
    varied, curved = (await limits.vote_on_groups(fed, standing_out)).whole
    # A level that is left out would show as the rest of its column's.
    varied &= (np.bincount(schema.variables, ~varied) == 0)[schema.variables]
    X, squares = X[:, varied], X[:, varied & curved] ** 2 / _CLIP
    if X.shape[1] > most:
        directions = np.random.default_rng(0).normal(size=(X.shape[1], most)) / math.sqrt(X.shape[1])
        return np.clip(X @ directions, -_CLIP, _CLIP)
    return np.hstack([X, squares]) if X.shape[1] + squares.shape[1] <= most else X


def _test_others(
    sums: Floats, features: Floats, targets: Floats, class_rows: np.ndarray | None
) -> tuple[Failure | None, float]:
    """The worst failure here of the model that the others' sums give, and its mean R² on their rows.

    `sums` ends with the sums of their rows' weights and of the squared weights.
    """
    (n, d), rows = features.shape, sums[-2] ** 2 / max(sums[-1], 1e-9)
    if n < FEWEST_ROWS or rows < 2 * d + FEWEST_ROWS:
        return None, 0.0
    covariance = symmetric.unpacked(sums[:-2]) / sums[-2]
    weights = symmetric.solve(covariance[:d, :d] + (1e-3 + 0.1 * d / rows) * np.eye(d), covariance[:d, d:])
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
    turned = here[failed] < -np.maximum(0.35 * elsewhere[failed], 3.5 / math.sqrt(n))
    mirrored = turned.sum() >= min(2, len(here))
    return Failure(worst, here[worst], elsewhere[worst], opposite, mirrored), float(explained.mean())
