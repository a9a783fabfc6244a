"""Whether many of a site's rows lie at other sites too, as when two sites send the same export.

Each different key adds +1 or -1 to one of B counters, both by its hash, and the sites sum the counters. The
product of a site's own counters with the others' then estimates the keys that they share, with a variance of
about n·(N - n)/B (Charikar, Chen and Farach-Colton, "Finding frequent items in data streams").

With L other keys to a counter, a known key's presence shows with an AUC of Φ(1/√2L). So single rows get one
counter for every twelve that a site could isolate, which gives 0.58 and finds only large overlaps. Keys that
no single row gives get two counters each: those of eight neighbouring rows, for a copied block, and those
that follow from all of a site's rows, for a copy that was sorted another way.
"""

from __future__ import annotations

import math

import numpy as np

from ppdm_mpi.data.options import ROWS
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import hashing
from ppdm_mpi.numerics.arrays import Ints, Words
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.checks.findings import Kind, Suspicion

SKETCH = Release(
    "row sketch",
    "To find rows that lie at several sites, all sites learned signed counts by hash of the rows, twelve to "
    "a count, of runs of eight rows, and of whole files.",
    optional=True,
)

ROWS_PER_COUNTER = 12
_RUN = 8
_MOST_COUNTERS = 1 << 14
_DEVIATIONS = 6


async def compare_rows(fed: Federation, keys: Words) -> list[Suspicion]:
    """`keys` has a hash of each of this site's rows."""
    different = _distinct(keys)
    in_order = keys if len(different) == len(keys) else keys[np.sort(np.unique(keys, return_index=True)[1])]
    whole = different.sum() + np.arange(len(different) * (len(different) >= _RUN), dtype=np.uint64)
    distinct = [hashing.scrambled(each) for each in (different, _runs(in_order), whole)]
    own_rows = np.array(list(map(len, distinct)))
    rows = await fed.sum_counts(SKETCH, own_rows)
    isolable = np.minimum(await limits.isolable_rows(fed, own_rows, rows), rows)
    sizes = np.minimum(
        [isolable[0] // (ROWS_PER_COUNTER if fed.limited else 1), *2 * isolable[1:]], _MOST_COUNTERS
    )
    own = [counters(hashes, size) for hashes, size in zip(distinct, sizes, strict=True)]
    totals = np.split(await fed.sum_counts(SKETCH, np.concatenate(own)), sizes.cumsum()[:-1])

    # Rows so coarse that they agree within the site agree as often with other sites' rows.
    repeats, share = len(keys) - len(different), 0.0
    for repeated, n, everywhere, mine, total in zip(
        [repeats, 0, repeats], own_rows, rows, own, totals, strict=True
    ):
        if len(mine) < 10 or not n:
            continue
        others = total - mine
        by_chance = 4 * repeated * (everywhere - n) / n
        noise = math.sqrt(float(mine @ mine) * float(others @ others) / len(mine))
        if (shared := int(mine @ others)) > by_chance + max(_DEVIATIONS * noise, n / 10):
            share = max(share, shared / n)
    if not share:
        return []
    text = (
        f"roughly {min(share, 1):.0%} of the rows seem to be repeated at other sites. Copies count as "
        "further evidence, so see that each case lies at one site only"
    )
    return [Suspicion(Kind.SHARED, ROWS, text, stops=share > 0.15)]


def counters(hashes: Words, size: int) -> Ints:
    """The signed counts of the hashes."""
    if not size:
        return np.zeros(0, np.int64)
    signs = np.where(hashes >> np.uint64(63), 1, -1)
    return np.bincount((hashes % np.uint64(size)).astype(np.intp), signs, size).astype(np.int64)


def _distinct(keys: Words) -> Words:
    ordered = np.sort(keys)
    return np.r_[ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]]


def _runs(keys: Words) -> Words:
    """A key for each run of different rows, with the last row followed by the first."""
    if len(keys) < 2 * _RUN:
        return keys[:0]
    sums = hashing.scrambled(np.r_[keys, keys[:_RUN]], 1).cumsum()
    return sums[_RUN:] - sums[:-_RUN]
