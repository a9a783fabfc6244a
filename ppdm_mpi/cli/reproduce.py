"""`ppdm reproduce`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import json_option, run_options, with_flags
from ppdm_mpi.cli.output import emit
from ppdm_mpi.data.paper_tables import TABLES
from ppdm_mpi.report.formats import table
from ppdm_mpi.study.settings import Settings


@click.command()
@click.option("--data", metavar="DIR", help="A folder with diabetes.csv, which is not bundled.")
@click.option(
    "--dataset",
    "datasets",
    type=click.Choice(list(TABLES), case_sensitive=False),
    multiple=True,
    help="Only this table. Repeatable.",
)
@click.option(
    "--repeats", type=click.IntRange(1, 1000), default=10, metavar="R", help="Random splits (default 10)."
)
@click.option(
    "--modules", type=click.Choice(["exact", "basis"]), default="exact", help="Default: the paper's, exact."
)
@click.option("--combiners", is_flag=True, help="Also compare the other combiners, and bagging.")
@with_flags(Settings, "scaling", "divisor")
@run_options
@json_option
def reproduce(
    data: str | None, datasets: Sequence[str], repeats: int, run: Any, as_json: bool, **design: Any
) -> None:
    """Repeat the committee paper's experiments.

    Prints mean test errors in per cent with their standard errors, beside the paper's. Under a launcher the
    repeats are dealt to the ranks.
    """
    found = api.reproduce(datasets, data, repeats, api.Experiment(**design), run)
    if found:
        parts = [f"Test error in per cent: mean ± standard error over {repeats} random splits"]
        for name, mean in found["means"].items():
            rows = [*(row for row in found["results"] if row["dataset"] == name), mean]
            header = ["modules", *mean["standard_error"], *(f"paper {method}" for method in mean["paper"])]
            parts.append(f"{name.capitalize()}\n{table(header, map(_cells, rows))}")
        emit(found, "\n\n".join(parts), as_json)


def _cells(row: Mapping[str, Any]) -> list[Any]:
    ours = [f"{row[m]:.1f}" + ("" if e is None else f" ± {e:.1f}") for m, e in row["standard_error"].items()]
    return [row.get("modules", "mean"), *ours, *(f"{error:.1f}" for error in row["paper"].values())]
