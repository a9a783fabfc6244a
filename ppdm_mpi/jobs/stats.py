"""Counts, means and deviations of the whole federation's rows, from the sums that the agreement makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.programs.stats import describe
from ppdm_mpi.protocols.agreement import Agreed


@dataclass(frozen=True)
class Stats:
    sites: int
    rows: int
    label: str | None
    classes: dict[str, int]
    #: By feature: `count`, and either `categories` or `mean` and `std`, which are None where withheld.
    columns: dict[str, dict[str, Any]]
    disclosure: list[str]


def stats(sources: Sources, run: RunOptions | None = None, labelled: bool = True) -> Stats | None:
    """The federation's statistics, on the rank that hosts site 0. Other ranks get None."""

    async def program(fed: Federation) -> Agreed | None:
        table = read_site(sources, fed.site, fed.seed)
        agreed = await describe(fed, table, sources.columns, labelled, sources.simulated)
        return agreed if fed.site.index == 0 else None

    outcome = run_sites(sources, program, run)
    if (agreed := outcome.results.get(0)) is None:
        return None
    label = agreed.data.schema.label if labelled else None
    classes = {} if label is None else agreed.counts[label]
    return Stats(sources.count, agreed.rows, label, classes, _columns(agreed), outcome.disclosure)


def _columns(agreed: Agreed) -> dict[str, dict[str, Any]]:
    place = {name: j for j, name in enumerate(agreed.data.schema.sources)}
    columns: dict[str, dict[str, Any]] = {}
    for name, count in agreed.present.items():
        columns[name] = {"count": count}
        if name in agreed.counts:
            columns[name]["categories"] = agreed.counts[name]
        elif name in place:
            j = place[name]
            columns[name] |= {"mean": float(agreed.moments.mean[j]), "std": float(agreed.moments.std[j])}
        else:
            columns[name] |= {"mean": None, "std": None}
    return columns
