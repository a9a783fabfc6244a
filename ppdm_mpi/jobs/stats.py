"""`ppdm stats`: counts, gaps, means, deviations and quantiles of the whole federation's rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ppdm_mpi.data.writing import csv_line
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.outputs import Guard, write_page, writing_text
from ppdm_mpi.jobs.private_stats import PrivateStats, private_stats
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.report.table_one import table_one
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.describing.stats import Description, describe

#: The kind of file for each ending of the output's name.
_KINDS = {".html": "report", ".csv": "stats"}


@dataclass(frozen=True)
class Stats:
    sites: int
    site_names: list[str] | None
    where: list[str]
    rows: int
    label: str | None
    classes: dict[str, int]
    #: By feature: `count`, `missing`, and either `categories` or `mean`, `std` and `quantiles`. What is
    #: withheld is None. With `by`, `std` is the sample deviation. `holds_rare` names the category that rare
    #: ones have joined.
    columns: dict[str, dict[str, Any]]
    exact_quantiles: bool
    disclosure: list[str]
    by: str | None = None
    #: For each value of `by`: its `rows`, `label`, `classes` and `columns`.
    groups: dict[str, dict[str, Any]] | None = None
    #: By column, the levels that make up each category of the groups that has several.
    merged: dict[str, dict[str, list[str]]] | None = None
    #: By column: the standardised difference; and the `test`, its `statistic` and its `p_value`.
    smd: dict[str, float | None] | None = None
    tests: dict[str, dict[str, Any] | None] | None = None
    #: For survival: the column of times, and the label's value for the event.
    time: str | None = None
    event: str | None = None
    #: By group, or as "all": lists of `time`, `survival`, `lower`, `upper`, `at_risk`, `at_risk_is_exact`
    #: and the `events` since the time before; and `all_events` and the `median`, which may be None.
    curves: dict[str, dict[str, Any] | None] | None = None
    #: Its `statistic`, `p_value` and `df`.
    log_rank: dict[str, Any] | None = None


def stats(
    sources: Sources,
    run: RunOptions | None = None,
    labelled: bool = True,
    guarantee: Guarantee | None = None,
    *,
    by: str | None = None,
    output: PathLike | None = None,
) -> Stats | PrivateStats | None:
    """The federation's statistics, on the rank that hosts site 0. Other ranks get None.

    That rank also writes them as a table to `output`, whose name ends in .html or .csv.
    """
    if guarantee and guarantee.epsilon is not None:
        writes_table = output is not None and not (run and run.dry_run)
        if by is not None or writes_table or sources.columns.outcome.timed:
            raise InputError("--by, -o and --task survival do not apply with --epsilon")
        return private_stats(sources, run, labelled, guarantee)
    if output is not None and Path(output).suffix.lower() not in _KINDS:
        raise InputError("the table's name must end in .html or .csv", file=output)
    asked = Description(sources.columns, labelled, by, sources.simulated)

    async def program(fed: Federation) -> dict[str, Any]:
        if output is not None and (fed.site.index == 0 or fed.site.own_users):
            Guard(sources, run).file(output, _KINDS[Path(output).suffix.lower()])
        return await describe(fed, read_site(sources, fed.site, fed.seed, [by] if by else []), asked)

    outcome = run_sites(sources, program, run)
    if not outcome.leads:
        return None
    found = Stats(**outcome.result, disclosure=outcome.disclosure)
    if output is not None:
        write_table(output, asdict(found))
    return found


def write_table(path: PathLike, found: Mapping[str, Any]) -> None:
    if Path(path).suffix.lower() == ".html":
        from ppdm_mpi.report.stats_page import stats_page  # Jinja is slow to import

        return write_page(path, stats_page(found))
    titles, rows, _ = table_one(found)
    name = ""
    with writing_text(path, _KINDS[".csv"]) as file:
        file.write(csv_line(["variable", "figure", *titles[2:]]))
        file.writelines(csv_line([name := row[0] or name, *row[1:]]) for row in rows)
