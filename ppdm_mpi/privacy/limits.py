"""The limits on detail, which keep rows from being worked out of what sites send.

A site can take its own part out of a total. So the rows that count are not those in the total, but those that
a recipient can *isolate*: all of them, less the largest site's.

1. A sum has at most one feature for five isolable rows. The release states both, and the door checks.
2. A module that travels has at most one feature for five of its site's rows.
3. For every site, the rows of a class, level, flag, fold or bin that lie outside it are none, or enough.

The limits lower what the disclosure benchmark can recover. They prove nothing; only --epsilon does. They do
not apply to a single site, which sends nothing, or with --allow-row-sharing: see `Federation.limited`.
"""

from __future__ import annotations

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppdm_mpi.federation.releases import ROWS_PER_FEATURE, UNLIMITED, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints

#: The fewest isolable rows of a group, unless --min-rows asks for more.
FEWEST_ROWS = 5
#: A vote on a number of rows tells it to within a factor of 2^(1/16), which is 4%.
_ROW_STEPS = np.unique(np.floor(2 ** (np.arange(16 * 32) / 16))).astype(np.int64)
#: Most columns show in so many rows that they are varied enough.
_FIRST_ROWS = 256
_BLOCK_VALUES = 1 << 22

_SENTENCE = (
    "To keep to the limits on detail, all sites learned roughly how many rows the largest site has, and "
    "which classes, levels and flags have too few rows to be summed."
)
ISOLABLE_ROWS = Release("isolable rows", _SENTENCE)
SMALL_GROUPS = Release("small groups", _SENTENCE)
RELEASES = (ISOLABLE_ROWS, SMALL_GROUPS)


def fewest_rows(fed: Federation) -> int:
    """The fewest rows of a group that may be summed."""
    return max(fed.min_rows, FEWEST_ROWS if fed.limited else 1)


def fewest_for_figures(fed: Federation) -> int:
    """The fewest rows of a site or a subgroup that has figures of its own."""
    return max(fed.min_rows, 2 * FEWEST_ROWS if fed.limited else 1)


def most_features(isolable: int) -> int:
    return isolable // ROWS_PER_FEATURE


async def isolable_rows(fed: Federation, own: ArrayLike, total: ArrayLike | None = None) -> Ints:
    """For each set of rows, the fewest that any site can isolate, rounded down. All sites get the same.

    `own` counts this site's rows in each set, and `total` the federation's, if they have been summed. A site
    that holds all of a set learns nothing of it, and does not count. Without limits it is `UNLIMITED`.
    """
    own = np.asarray(own, np.int64)
    if not fed.limited:
        return np.full(own.shape, UNLIMITED)
    total = np.asarray(await fed.sum_counts(ISOLABLE_ROWS, own) if total is None else total, np.int64)
    outside = np.where(own < total, total - own, total)
    steps = _ROW_STEPS[total.max(initial=0) >= _ROW_STEPS]
    too_high = await fed.any(ISOLABLE_ROWS, outside[..., None] < steps)
    return np.asarray(np.r_[0, steps][np.count_nonzero(~too_high, axis=-1)])


class Groups(NamedTuple):
    """The outcome of a vote on small groups."""

    #: Whether any rows of the group may be summed. It is the same at all sites.
    kept: NDArray[np.bool_]
    #: Whether all sites' rows of it may. It is the same at all sites.
    whole: NDArray[np.bool_]
    #: Whether this site's may.
    own: NDArray[np.bool_]


async def vote_on_groups(fed: Federation, own_rows: ArrayLike, fewest: int | None = None) -> Groups:
    """Settle which groups have none or `fewest` rows outside every site. `own_rows` counts this site's.

    If one site has enough rows of a group and the others too few together, only that site's are kept.

    No count is shown. A site's vote stops at `fewest`, and is rounded down to whole shares, of which one
    from each other site would just be enough. With more than `fewest` sites a share is a single row, so a
    site then learns how many rows of a small group lie elsewhere, though not where.
    """
    fewest, own_rows = fewest or fewest_rows(fed), np.asarray(own_rows, np.int64)
    enough_here = own_rows >= fewest
    if fed.sites_apart:
        kept, thin = await fed.any(SMALL_GROUPS, [enough_here, (own_rows > 0) & ~enough_here])
        return Groups(kept, kept & ~thin, kept & (enough_here | ~thin))
    share = math.ceil(fewest / max(fed.site.count - 1, 1)) if fed.limited else 1
    votes = np.where(enough_here, fewest, own_rows // share * share)
    total = await fed.sum_counts(SMALL_GROUPS, votes)
    whole = total >= (2 * fewest if fed.limited else fewest)
    kept, doubtful = whole.copy(), ~whole & (total >= fewest)
    if doubtful.any():
        objects, suffices = await fed.any(
            SMALL_GROUPS, [(total - votes < fewest)[doubtful], enough_here[doubtful]]
        )
        whole[doubtful], kept[doubtful] = ~objects, ~objects | suffices
    return Groups(kept, whole, whole | kept & enough_here)


async def none_or_enough(
    fed: Federation, own_rows: ArrayLike, fewest: int | None = None
) -> NDArray[np.bool_]:
    """Whether each group may be summed with all its rows. All sites get the same."""
    own_rows = np.asarray(own_rows)
    if not fed.limited:
        return np.ones(own_rows.shape, bool)
    return ~await fed.any(SMALL_GROUPS, (own_rows > 0) & ~(await vote_on_groups(fed, own_rows, fewest)).own)


def count_unusual(X: Floats, columns: Ints, enough: int) -> Ints:
    """(3, columns): the values that are present, not zero, and not the usual one. Exact below `enough`."""
    counts = _unusual(X[:_FIRST_ROWS, columns])
    doubtful = np.flatnonzero((counts < enough).any(axis=0) & (len(X) > _FIRST_ROWS))
    step = max(1, _BLOCK_VALUES // max(len(X), 1))
    for block in (doubtful[start : start + step] for start in range(0, len(doubtful), step)):
        counts[:, block] = _unusual(X[:, columns[block]])
    return counts


def _unusual(X: Floats) -> Ints:
    present = ~np.isnan(X)
    kinds: list[NDArray[np.bool_]] = [present, present & (X != 0), present & (usual_values(X) != X)]
    return np.array([kind.sum(axis=0) for kind in kinds])


def usual_values(X: Floats) -> Floats:
    """Each column's lower median, which is its commonest value if few others are there."""
    if not len(X):
        return np.zeros(X.shape[1])
    middle = np.maximum(np.count_nonzero(~np.isnan(X), axis=0) - 1, 0) // 2
    return np.sort(X, axis=0)[middle, np.arange(X.shape[1])]


def secret_generator(purpose: str, *rows: NDArray[Any] | None) -> np.random.Generator:
    """Random numbers that only the holder of these arrays can draw, so that runs repeat and resume exactly.

    Each use needs a `purpose` of its own. This is no source for keys, masks or differential privacy.
    """
    digest = hashlib.sha256(purpose.encode())
    for array in rows:
        if array is not None:
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return np.random.default_rng(int.from_bytes(digest.digest(), "little"))
