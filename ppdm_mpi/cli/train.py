"""`ppdm train`."""

from __future__ import annotations

import shlex
import time
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import source_options
from ppdm_mpi.cli.inspect import summary
from ppdm_mpi.cli.options import Flag, Sectioned, json_option, run_options
from ppdm_mpi.cli.output import emit, shared
from ppdm_mpi.cli.settings import settings_options
from ppdm_mpi.study.settings import Settings


@click.command(cls=Sectioned)
@click.option("-o", "--output", metavar="MODEL.h5", help="The model file to write.")
@settings_options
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
    began = time.monotonic()
    model = api.train(sources, output, settings, run, basis)
    if not model or (run.quiet and not as_json):
        return
    found, seconds = api.summarise(model), time.monotonic() - began
    if output is None:
        ending = [shared(model.shared, "--json"), f"Wrote no file, for want of -o, after {seconds:.1f} s."]
    else:
        name = shlex.quote(output)
        ending = [
            shared(model.shared, f"ppdm inspect {name}"),
            f"Wrote {output} after {seconds:.1f} s. Next:",
            f"  ppdm report {name} -o report.html",
            f"  ppdm predict {name} NEW.csv -o predictions.csv",
        ]
    emit(found, "\n".join([summary(found), "", *ending]), as_json)
