"""`ppdm inspect`, and the summary that ends `ppdm train`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import json_option, model_argument
from ppdm_mpi.cli.output import emit, percent, statement, table

#: Larger matrices are left to --json.
MOST_SHOWN = 30


@click.command()
@model_argument
@click.option("--quiet", is_flag=True, expose_value=False, hidden=True)
@json_option
def inspect(model: str, as_json: bool) -> None:
    """Show a model's settings, S and G."""
    found = api.inspect(model)
    parts = [summary(found), f"Features: {', '.join(found['features'])}"]
    parts.append(table(["class", "rows"], found["classes"].items()))
    if found["S"]:
        title = "S: the hit rate of each site's module (rows) on each site's training rows (columns)"
        parts.append(_matrix(title, range(found["sites"]), found["S"], "{:.2f}"))
    if found["G"] and found["combiner"] != "stacking":
        parts.append(
            _matrix("G: each module's weight for each class", found["classes"], found["G"], "{:.3g}")
        )
    if found["site_accuracy"]:
        rates = [[i, *map(percent, site.values())] for i, site in enumerate(found["site_accuracy"])]
        parts.append("Validation accuracy\n" + table(["site", "alone", "together"], rates))
    emit(found, "\n\n".join([*parts, statement(found["disclosure"])]), as_json)


def summary(found: Mapping[str, Any]) -> str:
    """A few lines on a model, from `api.summarise`."""
    pooled, sites = found["method"] == "pooled", found["sites"]
    kind = "Pooled ridge" if pooled else f"Committee ({found['combiner']}) of {found['modules']} modules"
    chosen = [f"sigma {found['sigma']:.4g}", f"ridge {found['ridge']:.3g}"]
    chosen += [f"meta ridge {found['meta_ridge']:.3g}"] if found["meta_ridge"] else []
    chosen += [f"{found['basis_size']:,} landmarks"] if found["basis_size"] else []
    chosen += [f"{found['scaling']} scaling"] + ["balanced classes"] * bool(found["class_weight"])
    voting = "" if pooled else f", majority voting {percent(found['vote_error'])}"
    lines = [
        f"{kind}: {sites:,} site{'s' * (sites > 1)}, {found['rows']:,} rows, "
        f"{len(found['features']):,} features, {len(found['classes'])} classes",
        f"Settings: {', '.join(chosen)}",
        f"Validation error: {found['method']} {percent(found['validation_error'])}{voting} "
        f"(leave-one-out on {found['validation']['rows']:,} training rows)",
    ]
    if found["holds_rows"]:
        lines.append("The model file holds training rows. Guard it as you guard the data.")
    elif found["holds_modules"]:
        lines.append("The model file holds each site's module, which may betray a small site's rows.")
    return "\n".join(lines)


def _matrix(title: str, columns: Any, rows: Sequence[Sequence[float]], form: str) -> str:
    if len(columns) > MOST_SHOWN:
        return f"{title}: {len(rows):,} × {len(columns):,}; see --json, or ppdm report"
    cells = [[index, *map(form.format, row)] for index, row in enumerate(rows)]
    return f"{title}\n{table(['module', *map(str, columns)], cells)}"
