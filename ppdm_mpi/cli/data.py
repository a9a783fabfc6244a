"""`ppdm split` and `ppdm check`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import SCHEME, column_options, source_options
from ppdm_mpi.cli.options import Numeric, Sectioned, json_option, run_options
from ppdm_mpi.cli.output import emit, printable, statement
from ppdm_mpi.cli.settings import settings_options
from ppdm_mpi.errors import site_label
from ppdm_mpi.options import Number
from ppdm_mpi.study.settings import Settings

if TYPE_CHECKING:
    from ppdm_mpi.data.options import ColumnOptions
    from ppdm_mpi.jobs.check import Checked, Findings
    from ppdm_mpi.jobs.run import RunOptions
    from ppdm_mpi.jobs.sources import Sources

_MOST_SHOWN = 12

no_label_option = click.option(
    "--no-label", is_flag=True, help="Read the files as `dictionary fit` does, which needs no label."
)


@click.command()
@click.argument("file")
@click.option("--sites", type=click.IntRange(1), required=True, metavar="N", help="The number of sites.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write to.")
@click.option("--scheme", type=SCHEME, default="iid", help="How rows are dealt (default: iid).")
@click.option(
    "--test-fraction", type=float, default=0.0, metavar="F", help="Hold out this share as test.csv."
)
@click.option(
    "--alpha",
    type=Numeric(Number()),
    default=0.5,
    help="For dirichlet: smaller is more skewed (default 0.5).",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed (default 0).")
@click.option("--quiet", is_flag=True, help="Print nothing but warnings.")
@column_options
@json_option
def split(
    file: str, sites: int, output: str, columns: ColumnOptions, quiet: bool, as_json: bool, **settings: Any
) -> None:
    """Deal one file's rows to several sites.

    Writes DIR/site-000.csv and so on. The schemes are iid (equal sizes), paper (uneven sizes), dirichlet
    (skewed labels) and clusters (one k-means cluster each).
    """
    files = api.split(file, sites, output, columns=columns, **settings)
    paths, sizes = list(files), list(files.values())
    dealt, test = sizes[:sites], sum(sizes[sites:])
    text = f"Dealt {sum(dealt):,} rows to {_count(sites, 'site')}, {min(dealt):,} to {max(dealt):,} each: "
    text += paths[0]
    text += f" to {paths[sites - 1]}" * (sites > 1) + f"\nHeld out {test:,} rows: {paths[-1]}" * (test > 0)
    if as_json or not quiet:
        emit({"sites": sites, "rows": sum(dealt), "test_rows": test, "files": files}, text, as_json)


@click.command(cls=Sectioned)
@source_options
@no_label_option
@settings_options
@click.option("-o", "--output", hidden=True)
@run_options
@json_option
def check(
    sources: Sources, no_label: bool, settings: Settings, output: str | None, run: RunOptions, as_json: bool
) -> int:
    """Find every problem with the files and the ranks, without training.

    It takes the flags of train, and gives exit status 2 if the data would stop that run. With --epsilon, it
    also finds what that run would leave out or misread in silence. Each rank prints its own sites' findings,
    since they may quote cells.
    """
    checked = api.check(sources, run, not no_label, settings=settings, output=output)
    # One write, so that the ranks' lines do not run into each other.
    lines = [
        *(f"Problem: {text}" for text in checked.problems),
        *(f"Warning: {text}" for text in checked.warnings),
    ]
    click.echo("".join(f"{printable(line)}\n" for line in lines), err=True, nl=False)
    if found := checked.findings:
        emit(_check_json(checked, found), _check_text(checked, found), as_json)
    return 0 if checked.ok else 2


def _check_json(checked: Checked, found: Findings) -> dict[str, Any]:
    schema = found.schema
    return {
        "ok": checked.ok,
        "sites": found.sites,
        "rows": found.rows,
        "label": schema and schema.label,
        "classes": found.classes,
        "columns": schema
        and {c.name: c.categories.levels if c.categories else "number" for c in schema.columns},
        "features": schema and len(schema.columns),
        "encoded_features": schema and len(schema.features),
        "problems": checked.problems,
        "warnings": checked.warnings,
        "suspicions": found.suspicions,
        "site_names": found.names,
        "site_problems": found.site_problems,
        **found.environment,
        "by_rank": found.ranks,
        "disclosure": checked.disclosure,
    }


def _check_text(checked: Checked, found: Findings) -> str:
    about = found.environment
    placement = f"{_count(found.sites, 'site')} on {_count(about['ranks'], 'rank')}"
    facts = {
        "Launcher": f"{about['launcher'] or 'none'}; {placement}",
        "MPI": about["mpi"] or "none installed; all sites can still run in one process",
        "Versions": _versions(found.ranks),
        "Kernel": "; ".join(dict.fromkeys(about["kernel"] for about in found.ranks)),
        "Memory": _memory(found.ranks),
    }
    if about["launcher"] == "broker":
        facts["Launcher"] = f"none; {_count(found.sites, 'site')} on a broker"
        del facts["MPI"]
    if schema := found.schema:
        facts["Rows"] = f"{found.rows:,}"
        if found.classes:
            facts["Label"] = f"{schema.label}: " + _few([f"{c} ({n:,})" for c, n in found.classes.items()])
        names = [
            c.name + (f" ({len(c.categories.levels)} categories)" if c.categories else "")
            for c in schema.columns
        ]
        facts["Features"] = f"{len(names):,}, encoded as {len(schema.features):,}: {_few(names)}"
    lines = "\n".join(f"{title:<10}{text}" for title, text in facts.items())
    verdict = "No problems found." if checked.ok else "Problems found; see standard error."
    if checked.ok and found.suspicions:
        verdict = (
            f"Training can run, but some data is suspect: {_count(found.suspicions, 'warning')}. Each site's "
            "rank has printed its own on standard error."
        )
    if found.site_problems:
        labels = {
            site: site_label(site, found.names[site] if found.names else None) for site in found.site_problems
        }
        counts = _few([f"{labels[site]} has {count}" for site, count in found.site_problems.items()])
        verdict = f"Problems found: {counts}. Each site's rank has printed them on standard error."
    return "\n\n".join([lines, statement(checked.disclosure), verdict])


def _versions(ranks: list[dict[str, Any]]) -> str:
    versions = ranks[0]["versions"]
    text = ", ".join(
        f"{name} {versions[name]}" for name in ("ppdm-mpi", "Python", "numpy") if name in versions
    )
    if len(ranks) == 1:
        return text
    same = all(about["versions"] == versions for about in ranks)
    return text + ("; the same on all ranks" if same else " on rank 0; other ranks differ")


def _memory(ranks: list[dict[str, Any]]) -> str:
    needed, exact = (max(about[key] for about in ranks) / 2**20 for key in ("needed", "needed_exact"))
    free = min(about["free"] for about in ranks) / 2**20
    return (
        f"arrays of up to {needed:,.0f} MiB a rank, or {exact:,.0f} MiB with --modules exact; "
        f"{free:,.0f} MiB is free"
    )


def _few(items: list[str]) -> str:
    more = len(items) - _MOST_SHOWN
    return ", ".join(items[:_MOST_SHOWN]) + f" and {more:,} more" * (more > 0)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
