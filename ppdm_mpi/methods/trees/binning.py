"""Agreeing on the trees' columns.

A number is cut at quantiles of its summed histogram. A category's levels are put in the order of their mean
outcome, so that any number of levels costs one column. All sites learn each level's noisy sum of outcomes.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.trees.coding import Column
from ppdm_mpi.methods.trees.loops import Codes, Terms
from ppdm_mpi.methods.trees.veil import LEVEL_NOISE, UNIT, Veil
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.describing.histogram import Histogram
from ppdm_mpi.study.describing.histograms import HISTOGRAMS, column_histograms
from ppdm_mpi.study.method import Task

MOST_BINS = 200
#: The limits on detail leave small tables with coarse histograms, so a cell may give so many bins.
PARTS = 3
#: A bin has so many rows, and so has a level or a gap that counts as a value of its own.
FEWEST_ROWS = 10
#: A level's mean is drawn towards that of all rows, as if it had so many more.
PRIOR_ROWS = 10
#: A category gets an order for each class, but only for so many of the commonest.
MOST_ORDERS = 8
#: The histograms are of about so many rows at most.
SAMPLE_ROWS = 200_000

LEVEL_SUMS = Release(
    "level sums",
    "All sites learned the rows and the sum of outcomes of each category's levels, with noise unless the "
    "limits on detail were lifted.",
    rows="min-rows",
)
RELEASES = (HISTOGRAMS, LEVEL_SUMS)
_NO_EDGES = np.empty(0)


async def number_columns(task: Task) -> list[Column]:
    """Those of the numbers and of the categories with one indicator, in the order for any file layout."""
    schema, X, _ = task.data
    moments, rows, variables = task.census.moments, task.census.rows, schema.variables
    single = np.bincount(variables)[variables] == 1
    features = task.column_order[single[task.column_order]]
    sample = X[:: -(-rows // SAMPLE_ROWS)]
    histograms = await column_histograms(task.fed, sample, features[moments.std[features] > 0], moments, rows)

    def columns_of(feature: int) -> list[Column]:
        edges, middle = _edges(histograms[feature]) if feature in histograms else (_NO_EDGES, 0)
        has_gaps = min(rows - moments.count[feature], moments.count[feature]) >= FEWEST_ROWS
        # Gaps that are too few to learn from count as the median. Others also get a flag of their own.
        codes = np.r_[1 : len(edges) + 2, 0 if has_gaps else 1 + middle].astype(np.uint8)
        flag = Column(feature, 0, _NO_EDGES, np.array([1, 0], np.uint8))
        return [Column(feature, 0, edges, codes)] * bool(len(edges)) + [flag] * bool(has_gaps)

    return task.fed.site.once(lambda: [column for j in features.tolist() for column in columns_of(j)])


def _finer(histogram: Histogram) -> Histogram:
    """With wide cells cut into equal parts, as if their rows were spread evenly. That takes no sum."""
    edges, below = histogram.edges, histogram.below
    widths, counts = np.diff(edges), np.diff(below)
    # A cell that is narrower than the empty stretches beside it holds one repeated value.
    empty = np.r_[0, widths * (counts == 0), 0]
    wide = np.flatnonzero((counts >= PARTS * FEWEST_ROWS // 2) & (widths > np.maximum(empty[:-2], empty[2:])))
    shares = np.arange(1, PARTS)[:, None] / PARTS
    cuts, under = edges[wide] + shares * widths[wide], below[wide] + shares * counts[wide]
    return histogram.refined(cuts.ravel(), under.ravel().astype(np.int64))


def _edges(histogram: Histogram) -> tuple[Floats, int]:
    """Edges with enough rows between them, each in the middle of its empty stretch; and the median's bin."""
    histogram = _finer(histogram)
    below, rows = histogram.below, int(histogram.below[-1])
    fewest, kept = max(FEWEST_ROWS, -(-rows // MOST_BINS)), [0]
    counts = np.unique(below).tolist()
    for count, following in pairwise(counts[1:]):
        # A rare value beside a common one is worth a bin, however many rows the others have.
        wanted = FEWEST_ROWS if following - count >= 4 * fewest else fewest
        if count - kept[-1] >= wanted and rows - count >= FEWEST_ROWS:
            kept.append(count)
    ranks = np.array(kept[1:], np.int64)
    low, high = (
        histogram.edges[below.searchsorted(ranks)],
        histogram.edges[below.searchsorted(ranks, "right") - 1],
    )
    return low / 2 + high / 2, int(ranks.searchsorted(rows / 2))


async def category_columns(task: Task, veil: Veil, terms: Terms, rows: Flags, fit: int) -> list[Column]:
    """Those of the other categories, from the marked rows' `terms` before the first tree."""
    fed, (schema, X, _), variables = task.fed, task.data, task.data.schema.variables
    widths, firsts = np.bincount(variables), np.unique(variables, return_index=True)[1]
    found = [
        Column(int(firsts[j]), int(widths[j]), _NO_EDGES, np.empty(0, np.uint8))
        for j in dict.fromkeys(variables[task.column_order].tolist())
        if widths[j] > 1
    ]
    if not found:
        return []
    sums = [
        [np.bincount(column.slots(X)[rows], term, column.levels + 1) for term in terms] for column in found
    ]
    cells = np.hstack(sums).astype(np.int64)
    groups = await limits.vote_on_groups(fed, cells[-1] // UNIT, max(FEWEST_ROWS, fed.min_rows))
    totals = (await fed.sum_counts(LEVEL_SUMS, veil.noisy(cells * groups.own, LEVEL_NOISE, fit))).T
    commonest = np.argsort(-task.census.class_counts, kind="stable")[:MOST_ORDERS]
    outputs = commonest if len(schema.classes) > 2 else np.array([0])
    return fed.site.once(partial(_ordered, found, totals * groups.kept[:, None], outputs))


def _ordered(categories: list[Column], totals: Ints, outputs: Ints) -> list[Column]:
    means = totals[:, outputs] / (np.maximum(totals[:, -1:], 0) + PRIOR_ROWS * UNIT)
    parts = np.split(means, np.cumsum([column.levels + 1 for column in categories])[:-1])
    return [
        column._replace(codes=_ranks(order))
        for column, part in zip(categories, parts, strict=True)
        for order in part.T
    ]


def _ranks(means: Floats) -> Codes:
    distinct, ranks = np.unique(means, return_inverse=True)
    return (ranks * min(len(distinct), MOST_BINS) // len(distinct)).astype(np.uint8)
