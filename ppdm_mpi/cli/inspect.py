"""`ppdm inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import json_option, model_argument
from ppdm_mpi.cli.output import emit, percent, statement
from ppdm_mpi.cli.summary import summary
from ppdm_mpi.registry import OUTCOMES
from ppdm_mpi.report.formats import table

#: Larger matrices are left to --json.
MOST_SHOWN = 30


@click.command()
@model_argument
@click.option("--quiet", is_flag=True, expose_value=False, hidden=True)
@json_option
def inspect(model: str, as_json: bool) -> None:
    """Show a model's settings, important variables, S and G."""
    found = api.inspect(model)
    parts = [summary(found), f"Features: {', '.join(found['features'])}"]
    if found["warnings"]:
        parts.append(
            "\n".join(["Warnings about the training data:", *(f"  - {w}" for w in found["warnings"])])
        )
    if found["classes"]:
        parts.append(table(["class", "rows"], found["classes"].items()))
    if found["importance"]:
        shares = [(name, percent(share)) for name, share in found["importance"].items()]
        parts.append(table(["variable", "importance"], shares[:MOST_SHOWN]))
    rate = OUTCOMES[found["task"]].rate
    if found["S"]:
        title = f"S: the {rate} of each site's module (rows) on each site's training rows (columns)"
        parts.append(_matrix(title, range(found["sites"]), found["S"], "{:.2f}"))
    if found["G"] and found["combiner"] != "stacking":
        title = "G: each module's weight" + " for each class" * bool(found["classes"])
        parts.append(_matrix(title, found["classes"] or ["weight"], found["G"], "{:.3g}"))
    if found["site_accuracy"]:
        rates = [[i, *map(percent, site.values())] for i, site in enumerate(found["site_accuracy"])]
        title = f"Validation {rate}"
        parts.append(f"{title}\n" + table(["site", "alone", "together"], rates))
    emit(found, "\n\n".join([*parts, statement(found["disclosure"])]), as_json)


def _matrix(title: str, columns: Any, rows: Sequence[Sequence[float]], form: str) -> str:
    if len(columns) > MOST_SHOWN:
        return f"{title}: {len(rows):,} × {len(columns):,}; see --json, or ppdm report"
    cells = [[index, *map(form.format, row)] for index, row in enumerate(rows)]
    return f"{title}\n{table(['module', *map(str, columns)], cells)}"
