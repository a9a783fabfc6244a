"""A few directions for data with more columns than its rows can support landmarks for.

The directions are the differences between the classes' means, or the columns' products with a numeric label.
Tuning chooses among variants. Stress on the columns that differ most suits data in which few columns matter.
The leading principal components beside them suit correlated columns, and boundaries that are not flat.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.tuning.choice import Part
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.gaussians import group_classes
from ppdm_mpi.study.folds import FOLD_COUNTS

MOST_CLASSES = 64
#: Principal components, of which there is at most one for every ROWS_PER_COMPONENT rows.
MOST_COMPONENTS = 32
ROWS_PER_COMPONENT = 16
#: With fewer columns the agreement is quick, and the Laplace model makes the exact check after it.
_SLOW_COLUMNS = 5000

LABEL_PRODUCTS = Release(
    "column products with the label",
    "The data has many columns for its rows, so all sites learned each column's total in each class, or its "
    "total product with the label. Small classes were merged first.",
    rows="min-rows",
)
COVARIANCE_PRODUCTS = Release(
    "covariance products",
    "All sites learned the columns' covariance matrix times a few directions, far fewer than the rows.",
    rows="min-rows",
    detailed=True,
)
WIDE_SITES = Release("wide sites", "All sites learned whether the table is very wide.", rows="none")
ROWS = Release("rows of a wide table", "All sites learned the federation's number of rows.")
RELEASES = (LABEL_PRODUCTS, COVARIANCE_PRODUCTS, WIDE_SITES, ROWS)


class Variant(NamedTuple):
    #: Each column is weighted by its between-class sum of squares to this power.
    stress: int
    components: bool = False


VARIANTS = (Variant(0, components=True), Variant(3), Variant(1), Variant(0))


def is_wide(rows: int, variance: float) -> bool:
    """By the columns' total variance, so that a category counts as two columns however many levels it has."""
    return variance > max(32, rows / 2)


async def directions(fed: Federation, part: Part, variant: Variant) -> Floats:
    """Orthonormal directions (d, few) for rows whose columns have mean 0."""
    rows = part.rows
    if rows.target.numeric:
        labels, sizes = rows.targets(), np.array([part.size])
    else:
        group_of = group_classes(part.counts, max(2 * fed.min_rows, part.size // MOST_CLASSES))
        sizes = np.bincount(group_of, part.counts)
        labels = (group_of[rows.y, None] == np.arange(len(sizes))).astype(np.float64)
    sums = await fed.sum(LABEL_PRODUCTS, rows.X.T @ labels)
    if not rows.target.numeric:
        sums = sums - np.outer(sums.sum(axis=1), sizes / part.size)
    between = np.square(sums) @ (1 / sizes)
    # The classes' centred sums add up to 0, so the last adds no direction.
    found = (sums * (between[:, None] / (between.max() or 1)) ** variant.stress)[:, : max(1, len(sizes) - 1)]
    count = min(MOST_COMPONENTS, part.size // ROWS_PER_COMPONENT, part.isolable.rows // ROWS_PER_COMPONENT)
    if variant.components and count:
        found = np.hstack([found, await _principal_directions(fed, part, count)])
    return fed.site.once(partial(_orthonormal, found))


async def _principal_directions(fed: Federation, part: Part, count: int) -> Floats:
    """Roughly, by two steps of subspace iteration."""
    X, release = part.rows.X, COVARIANCE_PRODUCTS.at(2 * count, part.isolable.rows)
    basis = fed.site.once(lambda: np.random.default_rng([fed.seed, 7]).standard_normal((X.shape[1], count)))
    for _ in range(2):
        basis = fed.site.once(partial(_orthonormal, await fed.sum(release, X.T @ (X @ basis))))
    return basis


def _orthonormal(vectors: Floats) -> Floats:
    """By Cholesky, which leaves no sign for rounding to decide. A dependent vector becomes 0."""
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-100)
    factor = np.linalg.cholesky(vectors.T @ vectors + 1e-9 * np.eye(vectors.shape[1]))
    return np.ascontiguousarray(solve_triangular(factor, vectors.T, lower=True).T)


async def refuse_hopeless_width(fed: Federation, rows: int, columns: int) -> None:
    """Wide data needs folds to choose its columns on. `rows` and `columns` are this site's."""
    if await fed.sum_counts(WIDE_SITES, int(columns > _SLOW_COLUMNS)) < fed.site.count:
        return
    if (total := int(await fed.sum_counts(ROWS, rows))) < FOLD_COUNTS[-1] * fed.min_rows:
        raise FederationError(
            f"{total} rows are too few for so many columns, since they do not fill {FOLD_COUNTS[-1]} folds "
            f"of {fed.min_rows} rows (--min-rows). Drop some columns, or lower --min-rows"
        )
