"""`ppdm predict`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import fixed_by_the_model, reading_options
from ppdm_mpi.cli.options import json_option, model_argument
from ppdm_mpi.cli.output import emit


@click.command()
@model_argument
@click.argument("file")
@click.option("-o", "--output", metavar="OUT.csv", help="Write here (default: standard output).")
@click.option("--keep", metavar="COL", multiple=True, help="Copy a column, such as an ID. Repeatable.")
@reading_options
@fixed_by_the_model
@click.option("--threads", type=click.IntRange(1), metavar="N", help="Threads (default: all cores).")
@click.option("--quiet", is_flag=True, help="Do not say what was written.")
@json_option
def predict(
    model: str,
    file: str,
    output: str | None,
    keep: Sequence[str],
    columns: Any,
    threads: int | None,
    quiet: bool,
    as_json: bool,
) -> None:
    """Classify the rows of a file.

    Each row gets a prediction, and a score and a probability for each class. This needs no MPI.
    """
    output = None if output in ("-", "/dev/stdout") else output
    if as_json and output is None:
        raise click.UsageError("--json needs -o, since the predictions would share standard output with it")
    rows = api.predict(model, file, output, columns, keep, threads)
    if output is not None and (as_json or not quiet):
        emit({"rows": rows, "output": output}, f"Wrote {rows:,} predictions to {output}.", as_json)
