"""`ppdm train`."""

from __future__ import annotations

import time
from typing import Any

import click
from click.core import ParameterSource

from ppdm_mpi import api
from ppdm_mpi.cli.columns import source_options
from ppdm_mpi.cli.inspect import summary
from ppdm_mpi.cli.options import Flag, Sectioned, bundle, flags, json_option, run_options
from ppdm_mpi.cli.output import emit, statement
from ppdm_mpi.privacy.refusals import COMMITTEE, refusal
from ppdm_mpi.study.settings import Settings


@click.command(cls=Sectioned)
@click.option("-o", "--output", metavar="MODEL.h5", help="The model file to write.")
@bundle("settings", Settings, flags(Settings))
@click.option(
    "--basis", cls=Flag, section="Model", metavar="DIR", help="Draw the landmarks from this dictionary."
)
@source_options
@run_options
@json_option
def train(
    sources: Any, settings: Settings, run: Any, output: str | None, basis: str | None, as_json: bool
) -> None:
    """Train one model on all sites' rows.

    FILES is one file for each site, in site order.

    \b
    Example:
      mpiexec -n 3 ppdm train a.csv b.csv c.csv --label outcome -o model.h5
    """
    # A process that is one site of several may leave it to the others to keep the model.
    if output is None and not (run.dry_run or sources.site or run.roster):
        raise click.UsageError("Missing option '-o' / '--output'.")
    context = click.get_current_context()
    asked = context.get_parameter_source("method") is not ParameterSource.DEFAULT and context.params["method"]
    if settings.epsilon and asked == "committee":
        raise refusal("--method committee", COMMITTEE)
    began = time.monotonic()
    model = api.train(sources, output, settings, run, basis)
    if model:
        found = api.summarise(model)
        done = f"Wrote {output}" if output else "Wrote no file, for want of -o,"
        written = f"{done} after {time.monotonic() - began:.1f} s."
        emit(found, "\n\n".join([summary(found), statement(model.disclosure), written]), as_json)
