"""Learning the columns' representation from summed histograms. No label takes part.

All sites learn how many rows lie below each of some hundred edges a column. The edges come from the column's
moments and from earlier counts. A cell is cut only if it has rows for at least two parts of `min_rows`, and
every knot has at least `min_rows` rows around it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.quantiles import Histogram
from ppdm_mpi.maths.representation import INDICATOR_STEP, Curve, Representation, plain_curves, robust_curve
from ppdm_mpi.protocols.supervised.census import Census

#: With more columns than this, they are only standardised and softly clipped, and get no ramps.
MOST_COLUMNS = 1024
#: A larger federation counts a sample of about so many rows.
COUNTED_ROWS = 100_000
#: The rounds of refinement. Each narrows a cell some hundred times, so only wild values need more than a few.
FEWEST_ROUNDS, MOST_ROUNDS = 3, 40
#: A ramp's totals are taken fold by fold, so it must have this many times `min_rows` rows on either side.
RAMP_MARGIN = 6

HISTOGRAMS = Release(
    "column histograms",
    "All sites learned a histogram of each column, whose cells were cut only where they held at least twice "
    "--min-rows rows. A cell in a tail may hold a single row.",
)
RELEASES = (HISTOGRAMS,)


@dataclass(frozen=True)
class Columns:
    representation: Representation
    #: For each of its columns, the values between which the additive part may have ramps.
    ramp_knots: Sequence[Floats]


async def learn_columns(fed: Federation, X: Floats, census: Census, order: Ints, sources: Sequence[str]) -> Columns:
    """The representation of the encoded rows X, with its columns in this order.

    `sources` names the file's column behind each feature. A category's features share one indicator of gaps.
    """
    moments = census.moments
    varying = order[moments.std[order] > 0]
    gaps, marked = {}, set()
    for j in order.tolist():
        source, missing = sources[j] if sources else j, census.rows - int(moments.count[j])
        if min(missing, census.rows - missing) >= fed.min_rows and missing and source not in marked:
            gaps[j] = missing / census.rows
            marked.add(source)
    if len(varying) > MOST_COLUMNS:
        curves = plain_curves(moments.mean[varying], moments.std[varying])
        representation = Representation.of(dict(zip(varying.tolist(), curves, strict=True)), gaps)
        return Columns(representation, [np.empty(0)] * representation.width)

    if census.rows > COUNTED_ROWS:
        X = X[np.random.default_rng([fed.seed, 5, fed.site.index]).random(len(X)) < COUNTED_ROWS / census.rows]
    histograms = await _histograms(fed, X, varying, census)
    return fed.site.once(partial(_columns, histograms, gaps, census.rows, fed.min_rows))


async def _histograms(fed: Federation, X: Floats, features: Ints, census: Census) -> dict[int, Histogram]:
    ordered = X.T[features]
    ordered.sort(axis=1)  # which puts the gaps last
    counts = await fed.sum_counts(HISTOGRAMS, (~np.isnan(ordered)).sum(axis=1))
    enough, moments = counts >= max(2 * fed.min_rows, 8), census.moments
    ordered, features, counts = ordered[enough], features[enough], counts[enough]
    histograms = fed.site.once(
        lambda: [
            Histogram.around(moments.mean[j], moments.std[j], census.rows, count, fed.min_rows)
            for j, count in zip(features, counts, strict=True)
        ]
    )
    for finished in range(MOST_ROUNDS if histograms else 0):
        cuts, crowds = fed.site.once(partial(_questions, histograms))
        below = [column.searchsorted(own) for column, own in zip(ordered, cuts, strict=True)]
        varied = any(_varies(ordered[k], low, high) for k, low, high in crowds)
        totals = await fed.sum_counts(HISTOGRAMS, np.concatenate([*below, [varied]]))
        histograms = fed.site.once(partial(_refined, histograms, cuts, totals[:-1]))
        if finished + 1 >= FEWEST_ROUNDS and not totals[-1]:
            break
    return dict(zip(features.tolist(), histograms, strict=True))


def _questions(histograms: list[Histogram]) -> tuple[list[Floats], list[tuple[int, float, float]]]:
    """Each column's new edges; and the column and bounds of each cell that may still hide many values."""
    crowds = [(k, *crowd) for k, each in enumerate(histograms) if (crowd := each.crowded_cell())]
    return [each.cuts() for each in histograms], crowds


def _varies(ordered: Floats, low: float, high: float) -> bool:
    """Whether the middle half of the values in this range are not all the same."""
    first, last = ordered.searchsorted([low, high])
    quarter = (last - first) // 4
    return bool(last > first and ordered[first + quarter] < ordered[last - 1 - quarter])


def _refined(histograms: list[Histogram], cuts: list[Floats], below: Ints) -> list[Histogram]:
    parts = np.split(below, np.cumsum([len(own) for own in cuts])[:-1])
    return [each.refined(own, part) for each, own, part in zip(histograms, cuts, parts, strict=True)]


def _columns(histograms: dict[int, Histogram], gaps: dict[int, float], rows: int, min_rows: int) -> Columns:
    curves: dict[int, Curve] = {}
    ramp_knots, fewest = [], RAMP_MARGIN * min_rows
    for feature, histogram in histograms.items():
        centres, counts = histogram.groups(max(min_rows, 2))
        if len(centres) < 2:
            continue
        curves[feature] = curve = robust_curve(centres, counts)
        inner = replace(histogram, fewest=max(histogram.fewest, fewest)).groups(fewest)[0]
        knots = np.unique(np.r_[centres[0], inner[1:-1], centres[-1]])
        ramp_knots.append(np.interp(knots, *curve) if len(inner) > 1 else np.empty(0))
    ramp_knots = ramp_knots or [np.empty(0)]
    for share in gaps.values():
        common = min(share, 1 - share) * rows >= fewest
        ramp_knots.append(INDICATOR_STEP * (np.array([0, 1]) - share) if common else np.empty(0))
    return Columns(Representation.of(curves, gaps), ramp_knots)
