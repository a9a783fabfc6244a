"""Per-class Gaussians from masked sums, for the landmarks to be drawn from.

All sites learn each group's mean, and the second and fourth central moments of each feature. A group is a
class, or several if they are small. A feature with only a few values present in some group is withheld in
all groups, and keeps its overall moments.

Products of two features are summed only where they hide single rows:

- there are `min_rows` more rows than features, or the covariance would show their span. Under the limits on
  detail there are five isolable rows for each, or else all groups share their correlations;
- both features vary in at least `min_rows` rows' worth, (Σz²)²/Σz⁴, and under the limits in none or enough
  outside every site. The products with an indicator that is set in one row would be that row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.tuning.choice import Part
from ppdm_mpi.numerics import lapack, symmetric
from ppdm_mpi.numerics.arrays import Floats, Ints, row_chunks
from ppdm_mpi.numerics.gaussians import Gaussians, group_classes
from ppdm_mpi.outcomes.targets import Classes
from ppdm_mpi.privacy import limits
from ppdm_mpi.privacy.limits import count_unusual

#: A class with fewer rows for each feature shares a Gaussian. One of its own would remember its rows' labels,
#: and leave-one-out errors would then be far too low.
ROWS_PER_FEATURE = 6
#: With more products than this in all, every Gaussian is diagonal.
MOST_PRODUCTS = 1 << 23
#: A number stands in for classes by the bands between these standardised values.
BANDS = np.array([-0.97, -0.43, 0.01, 0.44, 0.98])

_MOMENTS = (
    "All sites learned each class's means, variances, fourth moments and counts of values over the "
    "federation. Small classes were merged first."
)
VALUE_COUNTS = Release("values in each class", _MOMENTS)
MEANS = Release("class means", _MOMENTS, rows="min-rows")
VARIANCES = Release("class variances", _MOMENTS, rows="min-rows")
FOURTH_MOMENTS = Release("class fourth moments", _MOMENTS, rows="min-rows")
COVARIANCES = Release(
    "class covariances",
    "All sites learned the covariances of a class that is large enough.",
    rows="min-rows",
    detailed=True,
)
_DRAWN = "Site 0 sent all sites landmarks, which are random draws and no site's rows."
BASIS_SOURCE = Release("basis source", _DRAWN, "public", rows="none")
LANDMARKS = Release("landmarks", _DRAWN, "public", rows="min-rows")
RELEASES = (BASIS_SOURCE, VALUE_COUNTS, MEANS, VARIANCES, FOURTH_MOMENTS, COVARIANCES, LANDMARKS)


async def has_mixture(fed: Federation, mixture: Gaussians | None) -> bool:
    """Whether site 0 was given Gaussians to draw the landmarks from."""
    return bool(await fed.broadcast(BASIS_SOURCE, mixture is not None))


async def class_gaussians(
    fed: Federation, part: Part, rows_per_feature: float = ROWS_PER_FEATURE
) -> Gaussians:
    """The Gaussians of centred rows. Their weights follow the classes' weighted shares."""
    if part.rows.target.numeric:
        part = await _in_bands(fed, part)
    rows, class_counts = part.rows, part.counts
    group_of = group_classes(class_counts, max(fed.min_rows, round(rows_per_feature * rows.X.shape[1])))
    counts = np.bincount(group_of, class_counts)
    d, groups, owner = rows.X.shape[1], range(len(counts)), group_of[rows.y]
    members = [np.flatnonzero(owner == g) for g in groups]

    withheld = np.zeros(d, bool)

    def chunks(g: int, centre: Floats, width: int = 32 * d) -> Iterator[Floats]:
        for part in row_chunks(len(members[g]), width):
            chunk = rows.X.take(members[g][part], axis=0)
            chunk -= centre
            chunk[:, withheld] = 0
            yield chunk

    sums, values = np.zeros((len(counts), d)), np.zeros((len(counts), d), np.int64)
    for g in groups:
        for z in chunks(g, np.zeros(d)):
            sums[g] += np.einsum("ij->j", z)
            # A missing value was filled with the mean, which is now 0.
            values[g] += np.count_nonzero(np.abs(z, out=z) > 1e-6, axis=0)
    values = await fed.sum_counts(VALUE_COUNTS, values)
    withheld |= ((values > 0) & (values < fed.min_rows)).any(axis=0)
    means = await fed.sum(MEANS, sums * ~withheld) / counts[:, None]

    powers = np.zeros((2, len(counts), d))
    for g in groups:
        for z in chunks(g, means[g]):
            powers[:, g] += np.square(z, out=z).sum(axis=0), np.einsum("ij,ij->j", z, z)
    squares = await fed.sum(VARIANCES, powers[0])
    fourths = await fed.sum(FOURTH_MOMENTS, powers[1], bound=2 * squares.max() ** 2 + 1)
    spread_out = (squares > 1e-6) & (squares**2 > (fed.min_rows - 1e-3) * fourths)
    spread_out &= (counts >= d + fed.min_rows)[:, None] & (len(counts) * d * d <= 2 * MOST_PRODUCTS)

    def products(among: Sequence[int], columns: Ints) -> Floats:
        total = np.zeros((len(columns), len(columns)))
        for z in (z for g in among for z in chunks(g, means[g], min(32 * d, 4096))):
            with lapack.threads_for(len(z) * d * d * 16):
                lapack.add_gram(total, z if len(columns) == d else z.take(columns, axis=1))
        return lapack.pack(total)

    # The triangles of all blocks travel in one sum.
    blocks = await _blocks(fed, rows.X, members, counts.astype(np.int64), spread_out)
    triangles = np.concatenate([np.empty(0), *(products(block.groups, block.columns) for block in blocks)])
    if blocks:
        tightest = min(blocks, key=lambda block: block.isolable / len(block.columns))
        release = COVARIANCES.at(len(tightest.columns), tightest.isolable)
        triangles = await fed.sum(release, triangles, bound=2 * squares.sum(axis=0).max())

    def gaussians() -> Gaussians:
        covariances, start = list(squares / counts[:, None] + withheld), 0
        for among, columns, _ in blocks:
            stop = start + len(columns) * (len(columns) + 1) // 2
            summed, start = symmetric.unpacked(triangles[start:stop]), stop
            for g in among:
                scales = np.sqrt(squares[g, columns] / summed.diagonal() / counts[g])
                covariances[g] = np.diag(covariances[g])
                covariances[g][np.ix_(columns, columns)] = summed * np.outer(scales, scales)
        weights = np.bincount(group_of, class_counts * rows.target.weights(np.arange(len(class_counts))))
        return Gaussians(weights.astype(np.float64), means, covariances)

    return fed.site.once(gaussians)


async def _in_bands(fed: Federation, part: Part) -> Part:
    """The rows with the bands of their number as classes; or with one class, if bands would be too small."""
    everyone, bands = np.ones(len(part.rows), bool), BANDS.searchsorted(part.rows.targets()[:, 0])
    rows = replace(part.rows, y=bands, target=Classes(np.ones(len(BANDS) + 1)))
    banded = await Part.of(fed, rows, part.keys, everyone)
    if 2 * banded.size >= part.size:
        return banded
    return replace(part, rows=replace(rows, y=0 * bands, target=Classes(np.ones(1))))


class _Block(NamedTuple):
    """Groups whose products of these columns are summed together, and their isolable rows."""

    groups: Sequence[int]
    columns: Ints
    isolable: int


async def _blocks(
    fed: Federation, X: Floats, members: Sequence[Ints], counts: Ints, spread_out: NDArray[np.bool_]
) -> list[_Block]:
    """A block for each group if all can bear one, and else one for all groups if they can bear that."""
    own = np.array([len(rows) for rows in members])
    isolable = await limits.isolable_rows(fed, np.r_[own, own.sum()], np.r_[counts, counts.sum()])
    allowed = np.vstack([spread_out, spread_out.any(axis=0)])
    if fed.limited and allowed.any():
        columns, fewest = np.arange(X.shape[1]), limits.fewest_rows(fed)
        unusual = [count_unusual(some, columns, fewest)[-1] for some in (*map(X.__getitem__, members), X)]
        allowed &= await limits.none_or_enough(fed, unusual)
    *apart, together = (
        _Block(groups, np.flatnonzero(marks), int(rows))
        for groups, marks, rows in zip(
            [*([g] for g in range(len(own))), range(len(own))], allowed, isolable, strict=True
        )
    )
    for blocks in (apart, [together]):
        blocks = [block for block in blocks if len(block.columns) > 1]
        if all(len(block.columns) <= limits.most_features(block.isolable) for block in blocks):
            return blocks
    return []
