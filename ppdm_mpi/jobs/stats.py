"""`ppdm stats`: counts, gaps, means, deviations and quantiles of the whole federation's rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.private_stats import PrivateStats, private_stats
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.study.describing.stats import describe


@dataclass(frozen=True)
class Stats:
    sites: int
    rows: int
    label: str | None
    classes: dict[str, int]
    #: By feature: `count`, `missing`, and either `categories` or `mean`, `std` and `quantiles`. What is
    #: withheld is None.
    columns: dict[str, dict[str, Any]]
    disclosure: list[str]


def stats(
    sources: Sources, run: RunOptions | None = None, labelled: bool = True, guarantee: Guarantee | None = None
) -> Stats | PrivateStats | None:
    """The federation's statistics, on the rank that hosts site 0. Other ranks get None."""
    if guarantee and guarantee.epsilon is not None:
        return private_stats(sources, run, labelled, guarantee)

    async def program(fed: Federation) -> dict[str, Any]:
        table = read_site(sources, fed.site, fed.seed)
        return await describe(fed, table, sources.columns, labelled, sources.simulated)

    outcome = run_sites(sources, program, run)
    return Stats(outcome.sites, **outcome.result, disclosure=outcome.disclosure) if outcome.leads else None
