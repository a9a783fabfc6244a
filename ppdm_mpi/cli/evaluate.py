"""`ppdm evaluate`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import source_options
from ppdm_mpi.cli.options import Sectioned, json_option, model_argument, run_options, with_flags
from ppdm_mpi.cli.output import emit, percent, statement, table
from ppdm_mpi.protocols.supervised.settings import Settings

#: Larger matrices are left to --json.
MOST_SHOWN = 30


@click.command(cls=Sectioned)
@model_argument
@with_flags(Settings, "per_site")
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
