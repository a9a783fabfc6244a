"""A private kernel classifier or regressor, from noisy sums alone.

1. Count the classes, and derive every setting from the count.
2. Find each column's scale.
3. Sum each class's rows, Σ e_y zᵀ, and the residuals' products, Σ (z - μ_y)(z - μ_y)ᵀ, both clipped.
4. Site 0 draws synthetic rows from those Gaussians, and builds the features φ from them. That costs nothing.
5. Descend on Σ φ(x)·clip(softmax(Wᵀφ(x)) - e_y)ᵀ, or for regression on Σ φ(x)·clip(wᵀφ(x) - y).
6. Scale a classifier's weights, so that its confidence matches its accuracy.

Nothing is tuned or validated, since each would be another look at the rows.
"""

from __future__ import annotations

import math
from dataclasses import fields, replace

import numpy as np

from ppdm_mpi.data.declared import Declared
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.vocabulary import Vocabulary
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.private.confidence import (
    USUAL_INVERSE_TEMPERATURE,
    confidence_terms,
    inverse_temperature,
)
from ppdm_mpi.methods.private.descent import SOFTMAX, SQUARED, Descent, gradient_terms
from ppdm_mpi.methods.private.features import ClassGaussians, FeatureMap, design_features, squashed
from ppdm_mpi.methods.private.predictor import PrivatePredictor
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import recipe as shares
from ppdm_mpi.privacy import scaling
from ppdm_mpi.privacy.bounded import OuterSum, short_integers, tiles
from ppdm_mpi.privacy.counts import COUNTS, count_classes, rows_in, warn_of_few_rows
from ppdm_mpi.privacy.noise import Noisy, NoisySums
from ppdm_mpi.privacy.recipe import Recipe
from ppdm_mpi.privacy.rows import HEADER, PrivateRows
from ppdm_mpi.privacy.scales import standardised
from ppdm_mpi.study.method import NoisyFit

_GAUSSIANS = "All sites learned noisy class means and one noisy covariance."
MEANS = Release("noisy class means", _GAUSSIANS, sensitivity=1.0)
COVARIANCE = Release("noisy covariance", _GAUSSIANS, sensitivity=1.0)
FEATURES = Release(
    "private features", "Site 0 built the features from those, and sent them to all.", "public", rows="none"
)
_GRADIENT = "All sites learned a noisy gradient at each step of the fit."
SOFTMAX_GRADIENT = Release("noisy gradient", _GRADIENT, sensitivity=SOFTMAX.clip)
SQUARED_GRADIENT = Release("noisy regression gradient", _GRADIENT, sensitivity=SQUARED.clip)
CONFIDENCE = Release(
    "noisy confidence", "All sites learned, with noise, how overconfident the model was.", sensitivity=1.0
)

MAX_WIDTH = 2000
#: Beyond this many encoded columns, the covariance is diagonal: the rest would be mostly noise.
_FULL_COVARIANCE_WIDTH = 128


def releases(numeric: bool) -> tuple[Release, ...]:
    fit = [SQUARED_GRADIENT] if numeric else [SOFTMAX_GRADIENT, CONFIDENCE]
    return HEADER, COUNTS, *scaling.RELEASES, MEANS, COVARIANCE, FEATURES, *fit


def check_width(declared: Declared) -> None:
    width = sum(len(kind.levels) if isinstance(kind, Vocabulary) else 1 for kind in declared.columns.values())
    if width > MAX_WIDTH:
        raise FederationError(
            f"the schema has {width:,} numbers and categories, and --epsilon allows "
            f"{MAX_WIDTH:,}: noise grows with each one. List fewer columns, or merge categories"
        )


async def fit_private(sums: NoisySums, rows: PrivateRows) -> NoisyFit:
    """Train, and spend all that is left of the budget. Every site gets the model."""
    site, schema = sums.fed.site, rows.schema
    site.enter("scaling")
    counts = await count_classes(sums, rows.codes, len(schema.classes) or 1, shares.COUNTS_SHARE)
    recipe = Recipe(rows_in(counts), len(schema.features), len(counts.total), sums.deviation())
    warn_of_few_rows(sums, recipe)
    rows = rows.labelled()
    X, memberships = rows.features(), (rows.codes[:, None] == np.arange(recipe.outputs)).astype(np.float64)
    centre, scale = await _encoding(sums, rows, recipe)
    targets, intercept, unit = memberships, 0.0, 1.0
    if rows.numbers is not None:
        label = rows.numbers[:, None]
        found = await scaling.find_scales(sums, label, [str(schema.label)], rows.bounds[-1:], recipe)
        intercept, unit = found.centre.item(), found.scale.item()
        targets = standardised(label, found.centre, found.scale, 1e6)

    site.enter("drawing the basis")
    Z = squashed(X, centre, scale)
    moments = await _class_moments(sums, Z, memberships, counts, len(schema.columns), recipe.rows)
    features = await _agree_on_features(sums.fed, ClassGaussians(centre, scale, *moments), recipe)

    site.enter("fitting with noise")
    weights = await _fit_weights(sums, features, X, targets, recipe)
    predictor = PrivatePredictor(features, weights * unit, intercept, sums.account)
    class_counts = np.rint(np.maximum(counts.total, 0)).astype(np.int64)
    return NoisyFit(_described(schema, features), predictor, class_counts)


async def _encoding(sums: NoisySums, rows: PrivateRows, recipe: Recipe) -> tuple[Floats, Floats]:
    """Each encoded column's centre and scale. Indicators are centred as if all levels were as common."""
    columns, numeric = rows.schema.columns, rows.numeric
    levels = np.array([len(column.categories.levels) if column.categories else 1 for column in columns])
    # Two levels share one indicator, which is stretched to put them as far apart as any other two.
    centre, scale = 1 / levels, np.where(levels == 2, math.sqrt(0.5), 1.0)
    if numeric:
        names = [columns[j].name for j in numeric]
        found = await scaling.find_scales(sums, rows.cells[:, numeric], names, rows.bounds[numeric], recipe)
        centre[numeric], scale[numeric] = found.centre, found.scale
    widths = [len(column.fill) for column in columns]
    return np.repeat(centre, widths), np.repeat(scale, widths)


async def _class_moments(
    sums: NoisySums, Z: Floats, memberships: Floats, counts: Noisy, columns: int, rows: float
) -> tuple[Floats, Floats, Floats, float]:
    """The classes' sizes and means, their common covariance, and the noise in that."""
    sizes, typical_length = np.maximum(counts.total, counts.deviation), math.sqrt(columns)
    radius = 1.2 * typical_length
    total, noise = await sums.sum(
        MEANS, OuterSum(short_integers(memberships), Z / radius), shares.MEANS_SHARE
    )
    overall, means = radius * total.sum(axis=0) / sizes.sum(), radius * total / sizes[:, None]
    # The noisier a class's mean is, the more it is drawn toward the mean of all.
    means = overall + (means - overall) / (1 + (radius * noise / sizes[:, None] / 0.7) ** 2)

    residuals = (Z - means[memberships.argmax(axis=1)]) / typical_length
    full = Z.shape[1] <= _FULL_COVARIANCE_WIDTH
    clipped = short_integers(residuals)
    terms = OuterSum(clipped, residuals) if full else OuterSum.of_rows(residuals**2 * math.sqrt(columns) / 3)
    total, noise = await sums.sum(COVARIANCE, terms, shares.COVARIANCE_SHARE)
    if full:
        unit = columns / rows
        return sizes, means, unit * (total + total.T) / 2, unit * noise * math.sqrt(Z.shape[1] / 2)
    unit = 3 * math.sqrt(columns) / rows
    return sizes, means, unit * total[0], 2 * unit * noise


async def _agree_on_features(fed: Federation, gaussians: ClassGaussians, recipe: Recipe) -> FeatureMap:
    """Site 0's map. Eigenvectors may differ between hosts, so it is made once, and kept for a resumed run."""
    arrays: dict[str, Floats] = {}
    if fed.site.index == 0:
        saved = fed.checkpoint.load("features")
        arrays = saved or vars(design_features(gaussians, recipe, np.random.default_rng([fed.seed, 7])))
        fed.checkpoint.save("features", arrays)
    return FeatureMap(*[await fed.broadcast(FEATURES, arrays.get(each.name)) for each in fields(FeatureMap)])


async def _fit_weights(
    sums: NoisySums, mapping: FeatureMap, X: Floats, targets: Floats, recipe: Recipe
) -> Floats:
    features = np.empty((len(X), mapping.size), np.int16)
    for tile in tiles(len(X)):
        features[tile] = short_integers(mapping.apply(X[tile]))
    release = SOFTMAX_GRADIENT if recipe.outputs > 1 else SQUARED_GRADIENT
    steps, share = recipe.steps, sums.left - recipe.calibration_share
    descent = Descent(mapping.size, recipe.outputs, steps, recipe.rows / sums.deviation(share))
    for step in range(steps):
        sums.fed.site.progress(step, steps)
        gradient = await sums.sum(release, gradient_terms(features, targets, descent.ahead), share / steps)
        descent.advance(gradient.total / recipe.rows)
    if recipe.outputs == 1:
        return descent.result
    if not recipe.calibration_share:
        return USUAL_INVERSE_TEMPERATURE * descent.result
    measured = await sums.sum(CONFIDENCE, confidence_terms(features, targets, descent.result), sums.left)
    return inverse_temperature(*measured) * descent.result


def _described(schema: Schema, features: FeatureMap) -> Schema:
    """The schema with each column's typical value and spread, by which `predict` marks unfamiliar rows."""
    # A scale leaves out the zeros, which are not to look unfamiliar.
    typical, spreads = features.typical, np.maximum(features.scale, np.abs(features.centre) / 2)
    columns, start = [], 0
    for column in schema.columns:
        fill = tuple(typical[start : start + len(column.fill)].tolist())
        columns.append(
            replace(column, fill=fill, spread=None if column.categories else float(spreads[start]))
        )
        start += len(fill)
    return replace(schema, columns=tuple(columns))
