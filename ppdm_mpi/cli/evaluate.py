"""`ppdm evaluate` and `ppdm validate`."""

from __future__ import annotations

from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import source_options
from ppdm_mpi.cli.figures import figures_text
from ppdm_mpi.cli.options import (
    Flag,
    Sectioned,
    json_option,
    model_argument,
    run_options,
    with_flags,
)
from ppdm_mpi.cli.output import emit
from ppdm_mpi.cli.settings import settings_options
from ppdm_mpi.study.evaluation.options import Measuring
from ppdm_mpi.study.settings import Settings
from ppdm_mpi.study.validation.folding import SITES, Folding

results_option = click.option(
    "-o", "--output", metavar="RESULTS.json", help="Also write the figures here, for `ppdm report --results`."
)


@click.command(cls=Sectioned)
@model_argument
@results_option
@with_flags(Measuring)
@with_flags(Settings, "per_site")
@source_options
@run_options
@json_option
def evaluate(model: str, sources: Any, run: Any, per_site: bool, as_json: bool, **asked: Any) -> None:
    """Measure a model on labelled rows.

    FILES is one file for each site. Only counts and sums leave a site.
    """
    if found := api.evaluate(model, sources, run, per_site, **asked):
        emit(found, figures_text(found), as_json)


@click.command(cls=Sectioned)
@results_option
@with_flags(Folding)
@with_flags(Measuring, "by")
@settings_options
@click.option(
    "--basis", cls=Flag, section="Model", metavar="DIR", help="Draw the landmarks from this dictionary."
)
@source_options
@run_options
@json_option
def validate(sources: Any, settings: Settings, run: Any, as_json: bool, **asked: Any) -> None:
    """Cross-validate a way of training.

    Trains as `train` does once without each fold, and measures the predictions for that fold as `evaluate`
    does. Copies of a row share a fold, and so do the rows of a --group.

    \b
    Example:
      mpiexec -n 3 ppdm validate a.csv b.csv c.csv --method linear --folds sites
    """
    if found := api.validate(sources, settings, run, **asked):
        left_out = "Each site" if found["folds"] == SITES else f"Each of {found['folds']} folds"
        title = f"{left_out} was predicted by a model (--method {found['method']}) trained without it."
        emit(found, f"{title}\n\n{figures_text(found)}", as_json)
