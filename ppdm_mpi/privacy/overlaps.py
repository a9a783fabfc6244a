"""Whether totals over several sets of rows can be combined so as to isolate a few of those rows.

A row's pattern m marks the sets that hold it. The combination c of the sets' totals gives the row the weight
m·c, and isolates the rows whose weight is not zero. Rows with parallel patterns are isolated together or not
at all, so they form a cell. A combination that touches a large cell is harmless. The search therefore goes on
among those that vanish on all large cells, where more patterns are parallel, until no further cell is large.
Any row that is left then counts as exposed.

A site's own large cells hide its rows from every other site, and mostly that settles it with no vote on a
cell. Otherwise the sites vote on their cells by hash, and all learn the patterns of the large ones.

That search would refuse too much where many rows are needed, as cells are then seldom large. There the sites
count the rows of the plain sums and differences instead.
"""

from __future__ import annotations

import math
from itertools import combinations, product

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.privacy import limits

OVERLAPS = Release(
    "overlaps of the analyses",
    "All sites learned whether any analyses differ by only a few rows, and where needed which "
    "combinations of filters, groups and gaps are common.",
)
RELEASES = (OVERLAPS, *limits.RELEASES)

#: A small cell passes for a large one only if it meets one under each of the hashes.
_HASHES, _BUCKETS = 3, 4096
_MOST_COMBINATIONS = 20_000
_ZERO = 1e-7


async def owners_that_isolate(
    fed: Federation, sets: Flags, owners: Ints, fewest: int, site_by_site: bool = False
) -> list[int]:
    """The owners whose totals together isolate fewer than `fewest` rows outside some site, if any do.

    `sets` (rows, sets) marks this site's rows in each, and `owners` says whose each set is. What one owner's
    sets isolate alone is left to it. With `site_by_site`, each site's own totals are known.
    """
    patterns, rows = _distinct_rows(sets)
    exposing = await _exposing(fed, patterns, rows, fewest, site_by_site)
    for owner in np.unique(owners):
        if not await fed.any(OVERLAPS, exposing.any()):
            return []
        alone = await _exposing(fed, patterns[:, owners == owner], rows, fewest, site_by_site)
        exposing[alone.any(axis=1)] = False
    involved = np.unique(owners[await fed.any(OVERLAPS, exposing.any(axis=0))])
    # One is named if the search has stopped short of the others.
    return list((np.unique(owners) if len(involved) == 1 else involved).tolist())


def signed_combinations(sets: int) -> Ints:
    """(combinations, sets): sums and differences of two sets, and of more while they are not too many."""
    found: list[Ints] = []
    for size in range(2, sets + 1):
        if size > 2 and len(found) + math.comb(sets, size) * 2 ** (size - 1) > _MOST_COMBINATIONS:
            break
        for chosen, signs in product(combinations(range(sets), size), product((1, -1), repeat=size - 1)):
            found.append(np.bincount(chosen, (1, *signs), sets).astype(np.int64))
    return np.reshape(found, (-1, sets))


async def isolating(fed: Federation, sets: Flags, weights: Ints, needed: int) -> Flags:
    """Which combinations `weights` (combinations, sets) isolate some rows, and fewer than `needed`.

    One does not count if its rows include a whole set, whose own total rests on no more of them.
    """
    patterns, rows = _distinct_rows(sets)
    touched = np.abs(weights @ patterns.T) > _ZERO
    thin = ~await limits.none_or_enough(fed, touched @ rows, needed)
    if thin.any():
        held, *beyond = await fed.any(OVERLAPS, np.vstack([rows, ~touched[thin]]) @ patterns > 0)
        thin[thin] = ~(held & ~np.array(beyond)).any(axis=1)
    return thin


async def _exposing(fed: Federation, patterns: Floats, rows: Ints, fewest: int, site_by_site: bool) -> Flags:
    """(patterns, sets): for each of this site's patterns that is exposed, the sets that expose it."""
    free = np.eye(patterns.shape[1])
    while True:
        exposing = np.abs(_beside_own_cells(patterns @ free, rows, fewest)) > _ZERO
        if site_by_site or not await fed.any(OVERLAPS, exposing.any()):
            return np.asarray(exposing)
        fewer = free @ await _beside_common_cells(fed, patterns @ free, rows, fewest)
        if round(fewer.trace()) == round(free.trace()):
            return np.asarray(exposing)
        free = fewer


def _distinct_rows(sets: Flags) -> tuple[Floats, Ints]:
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    _, first, rows = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True
    )
    return sets[first].astype(np.float64), rows


def _beside_own_cells(patterns: Floats, rows: Ints, fewest: int) -> Floats:
    """The patterns, projected on the combinations that vanish on this site's own large cells."""
    while True:
        directions, counts = _directions(patterns, rows)
        cells = np.unique(_keys(directions)[:2].round(7), axis=1, return_inverse=True)[1].reshape(-1)
        large = directions[np.bincount(cells, counts)[cells] >= fewest]
        if not len(large):
            return patterns
        patterns = patterns @ _vanishing_on(large.T @ large)


async def _beside_common_cells(fed: Federation, patterns: Floats, rows: Ints, fewest: int) -> Floats:
    """The projection on the combinations that vanish on the cells with enough rows outside every site."""
    patterns, rows = _directions(patterns, rows)
    buckets = (_keys(patterns) * _BUCKETS**2).astype(np.int64) % _BUCKETS
    votes = await limits.vote_on_groups(fed, [np.bincount(each, rows, _BUCKETS) for each in buckets], fewest)
    common = np.take_along_axis(votes.whole, buckets, axis=1).all(axis=0)
    large = patterns[common][np.unique(buckets[:, common], axis=1, return_index=True)[1]]
    return _vanishing_on(await fed.sum(OVERLAPS, large.T @ large, _BUCKETS))


def _directions(patterns: Floats, rows: Ints) -> tuple[Floats, Ints]:
    """The patterns that are not zero, at length 1, and their rows."""
    lengths = np.linalg.norm(patterns, axis=1)
    left = lengths > _ZERO
    return patterns[left] / lengths[left, None], rows[left]


def _keys(directions: Floats) -> Floats:
    """(hashes, patterns): numbers that are equal for parallel patterns, and almost never for others."""
    return np.abs(np.random.default_rng(0).normal(size=(_HASHES, directions.shape[1])) @ directions.T)


def _vanishing_on(gram: Floats) -> Floats:
    values, vectors = np.linalg.eigh(gram)
    basis = vectors[:, values < _ZERO]
    return np.asarray(basis @ basis.T)
