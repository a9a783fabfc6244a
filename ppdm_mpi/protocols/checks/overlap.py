"""Whether many of a site's rows lie at other sites too, as when two sites send the same export.

Each different row adds +1 or -1 to one of B counters, both by its hash, and the sites sum the counters. The
product of a site's own counters with the others' then estimates the rows that they share, with a variance of
about n·(N - n)/B (Charikar, Chen and Farach-Colton, "Finding frequent items in data streams"). There are at
least two rows to a counter, so the totals give only a weak hint of whether a given row took part.
"""

from __future__ import annotations

import math

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths import hashing
from ppdm_mpi.maths.arrays import Words
from ppdm_mpi.protocols.checks.own_rows import Suspicion

SKETCH = Release(
    "row sketch",
    "To find rows that lie at several sites, all sites learned signed counts of the rows by hash, which hint "
    "at whether a given row took part.",
    optional=True,
)

_MOST_COUNTERS = 1 << 14
_DEVIATIONS = 4.5


async def compare_rows(fed: Federation, keys: Words) -> list[Suspicion]:
    """`keys` has a hash of each of this site's rows."""
    ordered = np.sort(keys)
    hashes = hashing.scrambled(ordered[np.append(True, ordered[1:] != ordered[:-1])])
    n, rows = len(hashes), int(await fed.sum_counts(SKETCH, len(hashes)))
    counters = min(rows // 2, _MOST_COUNTERS)
    if counters < 4 * fed.min_rows:
        return []
    signs = np.where(hashes >> np.uint64(63), 1, -1)
    own = np.bincount((hashes % np.uint64(counters)).astype(np.intp), signs, counters).astype(np.int64)
    others = await fed.sum_counts(SKETCH, own) - own
    shared = int(own @ others)
    # Rows so coarse that they agree within the site agree as often with other sites' rows.
    by_chance = 4 * (len(keys) - n) * (rows - n) / n
    noise = math.sqrt(n * float(others @ others) / counters)
    if shared <= by_chance + max(_DEVIATIONS * noise, n / 10):
        return []
    return [
        Suspicion(
            f"roughly {min(shared / n, 1):.0%} of the rows seem to be repeated at other sites. Copies count "
            "as further evidence, so see that each case lies at one site only"
        )
    ]
