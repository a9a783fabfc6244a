"""`ppdm stats`."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import source_options_with_task
from ppdm_mpi.cli.data import no_label_option
from ppdm_mpi.cli.options import Sectioned, bundle, flags, json_option, run_options, with_flags
from ppdm_mpi.cli.output import emit, statement
from ppdm_mpi.cli.private import private_stats_text
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.report import survival
from ppdm_mpi.report.formats import some, table
from ppdm_mpi.report.table_one import table_one
from ppdm_mpi.study.describing.groups import Grouping


@click.command(cls=Sectioned)
@click.option("-o", "--output", metavar="FILE.html|csv", help="Also write the figures as a paper's Table 1.")
@with_flags(Grouping)
@source_options_with_task
@no_label_option
@bundle("guarantee", Guarantee, flags(Guarantee))
@run_options
@json_option
def stats(sources: Any, no_label: bool, guarantee: Guarantee, run: Any, as_json: bool, **asked: Any) -> None:
    """Count, average and tabulate all sites' rows.

    Only totals are learned. A mean of fewer than --min-rows values is withheld, as is a quantile with fewer
    values beyond it, and a rare category counts as the commonest. Quantiles come from summed histograms, and
    are approximate. With --task survival, it also gives Kaplan-Meier curves and the log-rank test.

    \b
    Example:
      mpiexec -n 3 ppdm stats a.csv b.csv c.csv --by treatment -o table-1.html
    """
    found = api.stats(sources, run, not no_label, guarantee, **asked)
    if found is None or (asked["output"] and run.quiet and not as_json):
        return
    values = asdict(found)
    emit(values, private_stats_text(values) if guarantee.epsilon else _text(values), as_json)


def _text(found: Mapping[str, Any]) -> str:
    figures = _groups_text(found) if found["groups"] else _columns_text(found)
    title = f"{some(found['rows'], 'row')} at {some(found['sites'], 'site')}"
    if found["curves"]:
        medians = table(survival.TITLES, survival.survival_rows(found))
        figures += f"\n\n{medians}\n{survival.log_rank_text(found)}".rstrip()
    return "\n\n".join([title, figures, statement(found["disclosure"])])


def _groups_text(found: Mapping[str, Any]) -> str:
    titles, rows, notes = table_one(found)
    lines = [
        [f"{name}: {figure}" if name and figure else name or f"  {figure}", *cells]
        for name, figure, *cells in rows
    ]
    return f"{table(titles[1:], lines)}\n{textwrap.fill(' '.join(notes), 100)}"


def _columns_text(found: Mapping[str, Any]) -> str:
    parts = []
    if found["classes"]:
        parts.append(
            table([str(found["label"]), "rows"], [(c, f"{n:,}") for c, n in found["classes"].items()])
        )
    numeric = [
        [
            name,
            f"{c['count']:,}",
            f"{c['missing']:,}",
            *("withheld" if c[key] is None else f"{c[key]:.10g}" for key in ("mean", "std")),
            *(None if value is None else f"{value:.10g}" for value in c["quantiles"].values()),
        ]
        for name, c in found["columns"].items()
        if "mean" in c
    ]
    if numeric:
        shares = next(c["quantiles"] for c in found["columns"].values() if "mean" in c)
        titles = ["column", "count", "missing", "mean", "std", *(f"{float(share):.0%}" for share in shares)]
        parts.append(table(titles, numeric))
    for name, column in found["columns"].items():
        if "categories" in column:
            rows = [(level, f"{n:,}") for level, n in column["categories"].items()]
            if rare := column["count"] - sum(column["categories"].values()):
                rows.append(("(rare categories)", f"{rare:,}"))
            if column["missing"]:
                rows.append(("(missing)", f"{column['missing']:,}"))
            parts.append(table([name, "rows"], rows))
    return "\n\n".join(parts)
