"""`ppdm stats --epsilon`: the federation's statistics with noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.privacy.opening import open_with_noise
from ppdm_mpi.privacy.rows import reading_options
from ppdm_mpi.privacy.statistics import RELEASES, PrivateStatistics, private_statistics


@dataclass(frozen=True)
class PrivateStats:
    """The keys of `stats`, and the guarantee. Each `noise` is the standard deviation of the noise."""

    sites: int
    rows: int
    label: str | None
    classes: dict[str, int]
    #: In a class's count.
    noise: float
    #: By column: `count` and `missing`; then `categories` with the `noise` in each count, or `mean` with its
    #: `noise`, `count_noise`, `std`, `quantiles`, and the limits that non-zero values were `clipped_to`.
    columns: dict[str, dict[str, Any]]
    epsilon: float | None
    delta: float | None
    disclosure: list[str]


def private_stats(
    sources: Sources, run: RunOptions | None, labelled: bool, guarantee: Guarantee
) -> PrivateStats | None:
    sources = replace(sources, columns=reading_options(sources.columns))

    async def program(fed: Federation) -> PrivateStatistics:
        table = read_site(sources, fed.site, fed.seed)
        sums, rows = await open_with_noise(
            fed, "stats", RELEASES, table, sources.columns, guarantee, labelled
        )
        fed.site.enter("summing with noise")
        return await private_statistics(sums, rows)

    outcome = run_sites(sources, program, run)
    if not outcome.leads:
        return None
    epsilon, delta = guarantee.epsilon, guarantee.delta
    return PrivateStats(outcome.sites, *outcome.result, epsilon, delta, outcome.disclosure)
