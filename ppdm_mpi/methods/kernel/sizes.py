"""How many landmarks a kernel model gets."""

from __future__ import annotations

import math

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import memory
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.selection import most_features
from ppdm_mpi.study.settings import Settings

#: Default basis sizes. Only a committee may have more landmarks than half the rows.
MOST_LANDMARKS = {"gaussian": 2000, "laplace": 1400}
FEWEST_LANDMARKS = 256


def default_basis_size(settings: Settings, rows: int, features: int, sites: int) -> int:
    """Half the rows, within limits. Each site holds size² numbers, so many sites get a smaller basis."""
    most = min(MOST_LANDMARKS[settings.family], max(FEWEST_LANDMARKS, math.isqrt((1 << 26) // sites)))
    if settings.method == "pooled":
        return min(most, max(rows // 2, 1))
    # With fewer landmarks than features, a Gaussian module sees only some of their directions.
    return min(most, max(rows // 2, FEWEST_LANDMARKS, 2 * features * (settings.family == "gaussian")))


def basis_size(fed: Federation, settings: Settings, census: Census) -> int:
    """The number of landmarks wanted, which the limits on detail may lower. Exact modules have none."""
    if settings.exact:
        return 0
    site = fed.site
    M = settings.basis_size or default_basis_size(settings, census.rows, census.varying, site.count)
    most = most_features(census.isolable.for_kernel(census.varying)) - (settings.family == "laplace")
    if settings.basis_size and most < M:
        site.announce(
            f"--basis-size is lowered from {M:,} to {most:,}, since totals over more landmarks could give "
            "rows away. --allow-row-sharing lifts this limit"
        )
    M = min(M, most)
    # The sites of a rank train modules one after another, but they all take part in a pooled sum at once.
    needed = memory.basis_bytes(M) + 12 * M * M * (site.hosted - 1) * (settings.method == "pooled")
    needed += 5 * 8 * M * census.varying * (settings.family == "gaussian")
    memory.check_memory(needed, f"a basis of {M:,} landmarks", "Lower --basis-size")
    return M


def size_for_part(settings: Settings, size: int, rows: int, all_rows: int) -> int:
    """The landmarks of a fit on only some rows. Pooled ridge keeps them to the same share of the rows."""
    if settings.method != "pooled" or size <= rows // 2:
        return size
    return max(1, rows // 2, int(size * rows // all_rows))
