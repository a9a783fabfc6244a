"""Counts, means, deviations and quantiles with noise.

Numbers are first scaled, as for training, and then clipped to a window around their centre. The window is as
wide as the noise allows, and within the schema's bounds. Zeros are counted apart, so they may lie outside it.
With u = (x - centre) / half the window, one sum of (zero, other, u, u²) gives the moments, and one
histogram for each column its quantiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.column import Column
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import scaling
from ppdm_mpi.privacy.bounded import Histograms, OuterSum
from ppdm_mpi.privacy.counts import COUNTS, count_classes, rows_in, warn_of_few_rows
from ppdm_mpi.privacy.noise import NoisySums
from ppdm_mpi.privacy.recipe import Recipe
from ppdm_mpi.privacy.rows import HEADER, PrivateRows

CATEGORIES = Release("noisy categories", "All sites learned a noisy count of each category.", sensitivity=1.0)
MOMENTS = Release(
    "noisy statistics", "All sites learned each column's noisy count, mean and deviation.", sensitivity=1.5
)
QUANTILES = Release("noisy quantiles", "All sites learned a noisy histogram of each column.", sensitivity=1.0)
RELEASES = (HEADER, COUNTS, *scaling.RELEASES, CATEGORIES, MOMENTS, QUANTILES)

#: The quantiles that are reported.
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_COUNTS_SHARE = 0.15
#: A histogram's inner edges, in scales from the centre. They are closest where most values lie.
_EDGES = 2 * np.arctanh(np.linspace(-1, 1, 25)[1:-1])


class PrivateStatistics(NamedTuple):
    rows: int
    label: str | None
    classes: dict[str, int]
    #: The standard deviation of the noise in a class's count.
    count_noise: float
    columns: dict[str, dict[str, Any]]


async def private_statistics(sums: NoisySums, rows: PrivateRows) -> PrivateStatistics:
    schema = rows.schema
    counts = await count_classes(sums, rows.codes, len(schema.classes) or 1, _COUNTS_SHARE)
    recipe = Recipe(rows_in(counts), len(schema.columns), 1, sums.deviation())
    warn_of_few_rows(sums, recipe)
    rows = rows.labelled()
    names = [schema.columns[j].name for j in rows.numeric]
    X, bounds = rows.cells[:, rows.numeric], rows.bounds[rows.numeric]
    if rows.numbers is not None:
        names.append(str(schema.label))
        X, bounds = np.column_stack([X, rows.numbers]), np.vstack([bounds, rows.bounds[-1]])

    found: dict[str, dict[str, Any]] = {}
    if coded := [j for j, column in enumerate(schema.columns) if column.categories]:
        share = sums.left * len(coded) / (len(coded) + 3 * len(names))
        found |= await _categories(sums, rows.cells[:, coded], [schema.columns[j] for j in coded], share)
    if names:
        found |= await _numbers(sums, X, names, bounds, recipe)
    total = _whole(counts.total.sum())
    columns = {name: found[name] for name in dict.fromkeys([*schema.sources, *names])}
    for figures in columns.values():
        figures["count"] = min(figures["count"], total)
        figures["missing"] = total - figures["count"]
    classes = dict(zip(schema.classes, map(_whole, counts.total), strict=False))
    label = schema.label if classes or rows.numbers is not None else None
    return PrivateStatistics(total, label, classes, counts.deviation, columns)


async def _categories(
    sums: NoisySums, cells: Floats, columns: Sequence[Column], share: float
) -> dict[str, dict[str, Any]]:
    levels = [column.categories.levels for column in columns if column.categories]
    terms = Histograms(np.nan_to_num(cells, nan=-1).astype(np.int64), tuple(map(len, levels)))
    total, noise = await sums.sum(CATEGORIES, terms, share)
    unit = math.sqrt(len(columns))
    return {
        column.name: {
            "count": _whole(counts.sum()),
            "categories": dict(zip(own, map(_whole, counts), strict=True)),
            "noise": noise * unit,
        }
        for column, own, counts in zip(
            columns, levels, np.split(total * unit, np.cumsum(terms.sizes)[:-1]), strict=True
        )
    }


async def _numbers(
    sums: NoisySums, X: Floats, names: Sequence[str], bounds: Floats, recipe: Recipe
) -> dict[str, dict[str, Any]]:
    X = np.clip(X, *bounds.T)
    centre, scale, _ = await scaling.find_scales(sums, X, names, bounds, recipe)
    centre, unit, share = np.clip(centre, *bounds.T), math.sqrt(len(names)), 2 / 3 * sums.left
    # At this many scales, the noise in a variance is about a tenth of it.
    reach = np.clip(math.sqrt(recipe.rows / (15 * unit * sums.deviation(share))), 3, 100)
    low, high = np.clip([centre - reach * scale, centre + reach * scale], *bounds.T)
    half = np.maximum(np.maximum(high - centre, centre - low), 1e-100)

    zero, other = X == 0, (X != 0) & ~np.isnan(X)
    u = np.where(other, (np.clip(X, low, high) - centre) / half, 0)
    terms = OuterSum.of_rows(np.hstack([zero, other / 2, u, u * u]) / unit)
    total, noise = await sums.sum(MOMENTS, terms, share)
    zeros, halves, u_sums, u_squares = total.reshape(4, -1) * unit
    noise *= unit
    # A few zeros far from the other values would swamp the deviation, so noise must not pass for them.
    zeros = np.where(zeros > 3 * noise, zeros, 0)
    others = np.maximum(2 * halves, 1)
    weight, shift = others / (zeros + others), u_sums / others
    mean = np.clip(centre + half * shift, low, high)
    variance = half**2 * np.clip(u_squares / others - shift**2, 0, 1)
    std = np.sqrt(weight * variance + weight * (1 - weight) * mean**2)

    # The mean takes noise from the sum of u, from the count of zeros, and from that of the other values.
    errors = (
        noise * np.hypot(half, mean * np.hypot(weight * (zeros > 0), 2 * (1 - weight))) / (zeros + others)
    )

    edges = np.column_stack([low, np.clip(centre + np.outer(_EDGES, scale), low, high).T, high])
    bins = np.column_stack([np.searchsorted(own[1:-1], x) for own, x in zip(edges, X.T, strict=True)])
    terms_by_bin = Histograms(np.where(other, bins, -1), (len(_EDGES) + 1,) * len(names))
    heights = (await sums.sum(QUANTILES, terms_by_bin, sums.left)).total.reshape(len(names), -1)
    return {
        name: {
            "count": _whole(zeros[j] + others[j]),
            "mean": float(weight[j] * mean[j]),
            "std": float(std[j]),
            "quantiles": _quantiles(edges[j], heights[j], 1 - weight[j]),
            "clipped_to": [float(low[j]), float(high[j])],
            "noise": float(errors[j]),
            "count_noise": noise * math.hypot(2, zeros[j] > 0),
        }
        for j, name in enumerate(names)
    }


def _quantiles(edges: Floats, heights: Floats, zeros: float) -> dict[str, float]:
    """From a noisy histogram of the values other than zero, and the zeros' share of all values."""
    below = np.concatenate([[0], heights.cumsum()])
    # Noise can make the running count fall. The mean of its two monotone envelopes does not.
    below = (np.maximum.accumulate(below) + np.minimum.accumulate(below[::-1])[::-1]) / 2
    below = (below - below[0]) / max(below[-1] - below[0], 1e-9) * (1 - zeros)
    negative = np.interp(0, edges, below)
    levels = np.array(LEVELS)
    values = np.interp(np.where(levels > negative, levels - zeros, levels), below, edges)
    values[(negative < levels) & (levels <= negative + zeros)] = 0
    return {f"{level:g}": float(value) for level, value in zip(LEVELS, values, strict=True)}


def _whole(count: float) -> int:
    return max(0, round(count))
