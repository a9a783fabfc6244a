"""Learning the columns' representation from summed histograms. No label takes part.

Every knot of a curve has at least `min_rows` rows around it, and none is a row's own value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.representation import (
    INDICATOR_STEP,
    Curve,
    Representation,
    plain_curves,
    robust_curve,
)
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.describing.histogram import Histogram
from ppdm_mpi.study.describing.histograms import HISTOGRAMS, column_histograms

#: With more columns than this, they are only standardised and softly clipped, and get no ramps.
MOST_COLUMNS = 1024
#: A larger federation counts a sample of about so many rows.
COUNTED_ROWS = 100_000
#: A ramp's totals are taken fold by fold, so it must have this many times `min_rows` rows on either side.
RAMP_MARGIN = 6

VARIANCES = Release(
    "curved variances", "All sites learned each column's variance on its curve.", rows="min-rows"
)
RELEASES = (HISTOGRAMS, VARIANCES)


@dataclass(frozen=True)
class Columns:
    representation: Representation
    #: For each of its columns, the values between which the additive part may have ramps.
    ramp_knots: Sequence[Floats]
    #: The curved columns' total variance.
    variance: float


async def learn_columns(
    fed: Federation, X: Floats, census: Census, order: Ints, sources: Sequence[str]
) -> Columns:
    """The representation of the encoded rows X, with its columns in this order.

    `sources` names the file's column behind each feature. A category's features share one indicator of gaps.
    """
    moments = census.moments
    varying = order[moments.std[order] > 0]
    gaps, marked = {}, set()
    gapped = order[moments.count[order] < census.rows]
    own_gaps = [np.count_nonzero(np.isnan(X[:, j])) for j in gapped]
    for j in gapped[await limits.none_or_enough(fed, own_gaps)].tolist():
        source, missing = sources[j] if sources else j, census.rows - int(moments.count[j])
        if min(missing, census.rows - missing) >= fed.min_rows and source not in marked:
            gaps[j] = missing / census.rows
            marked.add(source)
    if len(varying) > MOST_COLUMNS:
        curves = plain_curves(moments.mean[varying], moments.std[varying])
        representation = Representation.of(dict(zip(varying.tolist(), curves, strict=True)), gaps)
        return Columns(representation, [np.empty(0)] * representation.width, len(varying))

    if census.rows > COUNTED_ROWS:
        X = X[
            np.random.default_rng([fed.seed, 5, fed.site.index]).random(len(X)) < COUNTED_ROWS / census.rows
        ]
    histograms = await column_histograms(fed, X, varying, moments, census.rows)
    return fed.site.once(partial(_columns, histograms, gaps, census.rows, fed.min_rows))


def _columns(histograms: dict[int, Histogram], gaps: dict[int, float], rows: int, min_rows: int) -> Columns:
    curves: dict[int, Curve] = {}
    ramp_knots, variance, fewest = [], 0.0, RAMP_MARGIN * min_rows
    for feature, histogram in histograms.items():
        centres, counts = histogram.groups(max(min_rows, 2))
        if len(centres) < 2:
            continue
        curves[feature] = curve = robust_curve(centres, counts)
        variance += np.square(np.interp(centres, *curve)) @ counts / counts.sum()
        inner = replace(histogram, fewest=max(histogram.fewest, fewest)).groups(fewest)[0]
        knots = np.unique(np.r_[centres[0], inner[1:-1], centres[-1]])
        ramp_knots.append(np.interp(knots, *curve) if len(inner) > 1 else np.empty(0))
    ramp_knots = ramp_knots or [np.empty(0)]
    for share in gaps.values():
        common = min(share, 1 - share) * rows >= fewest
        ramp_knots.append(INDICATOR_STEP * (np.array([0, 1]) - share) if common else np.empty(0))
    return Columns(Representation.of(curves, gaps), ramp_knots, round(variance, 6))
