"""Ways to deal one table's rows to several sites, for simulations and experiments."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats, Ints

SCHEMES = ("paper", "iid", "dirichlet", "clusters")

#: Rows that the uneven schemes give every site first, where there are enough to go round.
SMALLEST_SITE = 5


def partition(
    X: Floats,
    y: NDArray[Any] | None,
    sites: int,
    scheme: str,
    rng: np.random.Generator,
    *,
    alpha: float = 0.5,
) -> list[Ints]:
    """Deal the rows of X (n, d) to `sites` sites. Returns one ascending index array a site, none empty.

    paper      uneven sizes and no stratification, as in the committee paper's experiment
    iid        equal sizes, at random
    dirichlet  each class of y (n,) is shared out in Dirichlet(alpha) proportions; small alpha, strong skew
    clusters   k-means on standardised features, one cluster a site; NaN counts as the column's mean
    """
    n = len(X)
    if scheme not in SCHEMES:
        raise InputError(f"unknown scheme {scheme!r}; choose one of {', '.join(SCHEMES)}")
    if not 1 <= sites <= n:
        raise InputError(f"{n} rows cannot be split over {sites} sites; lower --sites")
    if scheme == "paper":
        owner = rng.permutation(np.repeat(np.arange(sites), _uneven_sizes(n, sites, rng)))
    elif scheme == "iid":
        owner = rng.permutation(np.arange(n) % sites)
    elif scheme == "dirichlet":
        if y is None:
            raise InputError("the dirichlet scheme skews labels, so it needs a label; name one with --label")
        owner = _top_up(_skewed_owners(y, sites, alpha, rng), sites, min(SMALLEST_SITE, n // sites), rng)
    else:
        owner = _top_up(_clusters(X, sites, rng), sites, 1, rng)
    order = np.argsort(owner, kind="stable")
    return np.split(order, np.cumsum(np.bincount(owner, minlength=sites))[:-1])


def stratified_split(y: NDArray[Any], test_fraction: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Ascending (train, test) indices, with each class of y (n,) in proportion to within a row.

    Every class keeps at least one training row.
    """
    _check_fraction(test_fraction)
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    quotas = np.minimum(_apportion(round(test_fraction * len(y)), counts), counts - 1)
    order = rng.permutation(len(y))
    order = order[np.argsort(codes[order], kind="stable")]
    rank_in_class = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    is_test = rank_in_class < np.repeat(quotas, counts)
    return np.sort(order[~is_test]), np.sort(order[is_test])


def grouped_split(
    y: NDArray[Any], sizes: Ints, test_fraction: float, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Like `stratified_split`, for groups with classes y (g,) and `sizes` rows. The fraction is of rows."""
    _check_fraction(test_fraction)
    is_test = np.zeros(len(y), dtype=bool)
    owed = 0.0  # what earlier classes fell short by, since groups are whole
    for label in np.unique(y):
        groups = rng.permutation(np.flatnonzero(y == label))
        owed += test_fraction * sizes[groups].sum()
        chosen = groups[:-1][(sizes[groups].cumsum() - sizes[groups] / 2 <= owed)[:-1]]
        is_test[chosen] = True
        owed -= sizes[chosen].sum()
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _check_fraction(test_fraction: float) -> None:
    if not 0 <= test_fraction < 1:
        raise InputError(f"the test fraction must be at least 0 and below 1, not {test_fraction}")


def _apportion(total: int, weights: NDArray[Any]) -> Ints:
    """Whole shares of `total` in proportion to `weights`, by largest remainder."""
    if not weights.any():
        weights = np.ones(len(weights))
    exact = total * weights / weights.sum()
    shares = np.floor(exact).astype(np.int64)
    shares[np.argsort(shares - exact, kind="stable")[: total - shares.sum()]] += 1
    return shares


def _uneven_sizes(n: int, sites: int, rng: np.random.Generator) -> Ints:
    """A quarter of the sites draw a size from 5-300, a quarter from 5-100 and the rest from 5-30.

    The paper scales the draws to n "in favour of the smaller ones". Here each site gets five rows, and the
    rest go in proportion to what it drew above five.
    """
    quarter = max(1, round(sites / 4))
    largest = np.full(sites, 30)
    largest[: 2 * quarter] = 100
    largest[:quarter] = 300
    drawn = rng.integers(SMALLEST_SITE, largest, endpoint=True)
    floor = min(SMALLEST_SITE, n // sites)
    return floor + _apportion(n - floor * sites, drawn - SMALLEST_SITE)


def _skewed_owners(y: NDArray[Any], sites: int, alpha: float, rng: np.random.Generator) -> Ints:
    if not 0 < alpha < np.inf:
        raise InputError(f"alpha must be a positive number, not {alpha}")
    owner = np.empty(len(y), dtype=np.int64)
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        shares = _apportion(len(rows), rng.dirichlet(np.full(sites, alpha)))
        owner[rows] = np.repeat(np.arange(sites), shares)
    return owner


def _clusters(X: Floats, sites: int, rng: np.random.Generator) -> Ints:
    import warnings

    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    present = ~np.isnan(X)
    count = np.maximum(present.sum(axis=0), 1)
    Z = np.where(present, X - np.nansum(X, axis=0) / count, 0.0)
    std = np.sqrt(np.einsum("nd,nd->d", Z, Z) / count)
    Z /= np.where(std > 0, std, 1.0)
    # Every rank repeats this split and must get the same one, but threads change the order of the sums.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # duplicate rows; _top_up fills empty clusters
        means = KMeans(sites, n_init=1, random_state=int(rng.integers(2**31)), copy_x=False)
        return means.fit_predict(Z).astype(np.int64)


def _top_up(owner: Ints, sites: int, floor: int, rng: np.random.Generator) -> Ints:
    """Move random rows from the largest sites until every site has `floor` of them."""
    sizes = np.bincount(owner, minlength=sites)
    for site in np.flatnonzero(sizes < floor):
        while sizes[site] < floor:
            donor = int(sizes.argmax())
            moved = min(floor - sizes[site], sizes[donor] - floor)
            owner[rng.choice(np.flatnonzero(owner == donor), moved, replace=False)] = site
            sizes[donor] -= moved
            sizes[site] += moved
    return owner
