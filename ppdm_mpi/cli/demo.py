"""`ppdm demo`."""

from __future__ import annotations

from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import json_option, run_options
from ppdm_mpi.cli.output import emit, percent, shared
from ppdm_mpi.report.formats import table

_NO_PRIVATE_MODEL = "A private model needs masked sums, and the `privacy` extra: run `pip install opendp`."


@click.command()
@click.option("--sites", type=click.IntRange(1, 100), default=10, metavar="N", help="Sites (default 10).")
@click.option("-o", "--output", metavar="MODEL.h5", help="Keep the blend's model file.")
@run_options
@json_option
def demo(sites: int, output: str | None, run: Any, as_json: bool) -> None:
    """Train and test on bundled data.

    The Vehicle silhouettes are split into test rows and uneven sites, which then train several methods.
    """
    found = api.demo(sites, output, run)
    if not found:
        return
    errors, sizes = found["errors"], found["site_rows"]
    rows = {
        "a site alone, on average": sum(errors["alone"]) / sites,
        "the best site alone": min(errors["alone"]),
        "voting, which would share rows": errors["vote"],
        "blend, the default": errors["blend"],
        "committee": errors["committee"],
        "pooled ridge": errors["pooled"],
    }
    if private := found["private"]:
        rows[f"private, ε = {private['epsilon']:g}"] = private["error"]
    parts = [
        f"Vehicle data: {sites} sites of {min(sizes)} to {max(sizes)} rows, {found['test_rows']} to test.",
        table(["method", "test error"], [[name, percent(error)] for name, error in rows.items()]),
        *[_NO_PRIVATE_MODEL] * (not private),
        shared(found["shared"], "--json"),
        "With a file for each site:\n  mpiexec -n 4 ppdm train site-*.csv --label class -o model.h5",
    ]
    emit(found, "\n\n".join(parts), as_json)
