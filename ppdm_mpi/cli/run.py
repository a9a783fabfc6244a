"""`ppdm run`."""

from __future__ import annotations

from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import source_options
from ppdm_mpi.cli.options import Sectioned, json_option, run_options
from ppdm_mpi.cli.output import emit, shared


@click.command(cls=Sectioned)
@click.argument("study_file", metavar="STUDY.toml")
@click.option("-o", "--output", metavar="DIR", help="The folder for the results and the report.")
@source_options
@run_options
@json_option
def run(study_file: str, sources: Any, run: Any, output: str | None, as_json: bool) -> None:
    """Do a whole study in one sitting, and write its report.

    The sites meet and consent once. The same command goes on where it stopped. A key of the study file is a
    flag of its analysis's command, which is stats, train or validate, and one at the top applies to all.

    \b
    Example of STUDY.toml:
      title = "Heart disease in adults"
      label = "disease"
      where = "age >= 18"
      [[analysis]]
      command = "stats"
      by = "sex"
      [[analysis]]
      command = "train"
      method = "linear"
    """
    found = api.run_study(study_file, sources, output, run)
    if found and (as_json or not run.quiet):
        lines = [
            f"  {', '.join(files)}" + " (from an earlier sitting)" * (name in found["resumed"])
            for name, files in found["files"].items()
        ]
        ending = shared(found["shared"], "at the end of the report.")
        emit(found, "\n".join([f"Wrote {found['report']}, from:", *lines, ending]), as_json)
