"""`ppdm export`."""

from __future__ import annotations

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import json_option, model_argument
from ppdm_mpi.cli.output import emit
from ppdm_mpi.data.cells import counted, listing


@click.command()
@model_argument
@click.option("-o", "--output", metavar="MODEL.onnx", required=True, help="Write here.")
@click.option("--quiet", is_flag=True, help="Do not say what was written.")
@json_option
def export(model: str, output: str, quiet: bool, as_json: bool) -> None:
    """Write a model as an ONNX file, which runs without ppdm.

    It has an input of shape [rows, 1] for each column: float64 for a number, and text for a category or an
    ISO 8601 date. Its outputs are `prediction` and, for classes, `probabilities`.
    """
    found = api.export(model, output)
    order = f" Its probabilities are for {listing(found['classes'])}." * bool(found["classes"])
    if as_json or not quiet:
        emit(found, f"Wrote {output}, with {counted(len(found['inputs']), 'input')}.{order}", as_json)
