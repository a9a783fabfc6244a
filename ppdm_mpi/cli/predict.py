"""`ppdm predict`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from ppdm_mpi.cli.columns import fixed_by_the_model, reading_options
from ppdm_mpi.cli.options import Sectioned, json_option, model_argument, with_flags
from ppdm_mpi.cli.output import emit
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.report.figures import decision_text


@click.command(cls=Sectioned)
@model_argument
@click.argument("file")
@click.option("-o", "--output", metavar="OUT.csv", help="Write here (default: standard output).")
@click.option("--keep", metavar="COL", multiple=True, help="Copy a column, such as an ID. Repeatable.")
@click.option(
    "--at",
    type=float,
    metavar="TIME",
    multiple=True,
    help="Also predict survival up to this time. Repeatable.",
)
@click.option("--explain", is_flag=True, help="Also give each column's effect on each prediction.")
@with_flags(Decision)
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
    at: Sequence[float],
    explain: bool,
    threshold: float | None,
    positive: str | None,
    columns: Any,
    threads: int | None,
    quiet: bool,
    as_json: bool,
) -> None:
    """Predict the class, the number or the risk of each row of a file.

    A classifier also gives a score and a probability for each class. The column `unfamiliar` is 1
    for a row that lies far outside the training data or has no values. This needs no MPI.
    """
    from ppdm_mpi.jobs.predict import write_predictions

    output = None if output in ("-", "/dev/stdout") else output
    if as_json and output is None:
        raise click.UsageError("--json needs -o, since the predictions would share standard output with it")
    asked = Decision(threshold=threshold, positive=positive)
    tally, decided = write_predictions(
        model, file, output, columns, keep, threads, asked, at=at, explain=explain
    )
    if output is not None and (as_json or not quiet):
        counts = {"unfamiliar": tally.unfamiliar, "unfamiliar_columns": dict(tally.columns.most_common())}
        marked = f", {tally.unfamiliar:,} of them marked as unfamiliar" if tally.unfamiliar else ""
        text = f"Wrote {tally.rows:,} predictions to {output}{marked}. {decision_text(decided)}".rstrip()
        emit({"rows": tally.rows, "output": output, **counts, **decided}, text, as_json)
