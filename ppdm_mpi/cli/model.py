"""The commands that use a model file: `predict`, `evaluate` and `inspect`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import fixed_by_the_model, reading_options, source_options
from ppdm_mpi.cli.options import json_option, run_options
from ppdm_mpi.cli.output import emit, percent, statement, table

#: Larger matrices are left to --json.
MOST_SHOWN = 30

model_argument = click.argument("model", metavar="MODEL.h5")
per_site_option = click.option(
    "--per-site/--no-per-site",
    default=True,
    help="Whether site 0 learns each site's accuracy (default: yes).",
)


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


@click.command()
@model_argument
@per_site_option
@source_options
@run_options
@json_option
def evaluate(model: str, sources: Any, run: Any, per_site: bool, as_json: bool) -> None:
    """Measure a model on labelled rows.

    FILES is one file for each site. Only counts leave a site.
    """
    found = api.evaluate(model, sources, run, per_site)
    if found:
        parts = [_measures(found), _classes(found), _modules(found)]
        if found["sites"] > 1:
            parts.append(statement(found["disclosure"]))
        emit(found, "\n\n".join(part for part in parts if part), as_json)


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


def _measures(found: Mapping[str, Any]) -> str:
    sites = found.get("per_site", []) if found["sites"] > 1 else []
    rates = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced",
        "vote_accuracy": "voting",
        "alone_accuracy": "alone",
    }
    shown = [key for key in rates if any(key in part for part in (found, *sites))]
    rows = [
        [
            part.get("site", "all"),
            part.get("rows"),
            _area(part.get("auc")),
            *(percent(part.get(key)) for key in shown),
        ]
        for part in (*sites, found)
    ]
    return table(["site", "rows", "AUC", *(rates[key] for key in shown)], rows)


def _classes(found: Mapping[str, Any]) -> str:
    wide = len(found["classes"]) > MOST_SHOWN
    rows = [
        [name, percent(found["recall"][name]), _area(found["class_auc"][name]), *([] if wide else counts)]
        for name, counts in zip(found["classes"], found["confusion"], strict=True)
    ]
    text = table(
        ["true class", "recall", "AUC", *(f"as {name}" for name in found["classes"] if not wide)], rows
    )
    if unknown := found["unknown_labels"]:
        text += f"\n{unknown:,} rows have a label that the model does not know, and count as errors."
    return text


def _modules(found: Mapping[str, Any]) -> str:
    if "module_accuracy" not in found:
        return ""
    rows = [[site, percent(accuracy)] for site, accuracy in enumerate(found["module_accuracy"])]
    return "Each site's module alone, on all these rows\n" + table(["module", "accuracy"], rows)


def _area(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"
