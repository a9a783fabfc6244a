"""`ppdm report`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.alarms import false_alarms_option
from ppdm_mpi.cli.columns import reading_options
from ppdm_mpi.cli.options import json_option
from ppdm_mpi.cli.output import emit


@click.command()
@click.argument("path", metavar="MODEL.h5|DIR|RESULTS.json")
@click.option("-o", "--output", required=True, metavar="OUT.html", help="The page to write.")
@click.option(
    "--results",
    multiple=True,
    metavar="RESULTS.json",
    help="For a model, also show these figures, from `evaluate -o` or `validate -o`. Repeatable.",
)
@click.option(
    "--site",
    "sites",
    multiple=True,
    metavar="NAME|I",
    help="For a dictionary, also show this site's private weights and gain. Repeatable.",
)
@click.option("--all-sites", is_flag=True, help="The same for every site whose private file is in DIR.")
@click.option(
    "--data",
    metavar="FILE",
    help="Show the scores of a site's new rows, or with {site} in FILE, the fleet's.",
)
@false_alarms_option
@reading_options
@click.option("--quiet", is_flag=True, help="Do not say what was written.")
@json_option
def report(
    path: str,
    output: str,
    results: Sequence[str],
    sites: Sequence[str],
    all_sites: bool,
    quiet: bool,
    as_json: bool,
    **scoring: Any,
) -> None:
    """Write an HTML page on a model, its results or a dictionary.

    The page is one file, with no scripts and no outside resources. This needs no MPI.
    """
    if sites and all_sites:
        raise click.UsageError("give --site or --all-sites, not both")
    api.report(path, output, None if all_sites else sites, results, **scoring)
    if as_json or not quiet:
        emit({"output": output}, f"Wrote {output}.", as_json)
