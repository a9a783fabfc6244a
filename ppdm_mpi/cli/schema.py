"""`ppdm schema`."""

from __future__ import annotations

import click

from ppdm_mpi import api
from ppdm_mpi.cli.columns import column_options
from ppdm_mpi.cli.options import Sectioned, json_option
from ppdm_mpi.cli.output import emit
from ppdm_mpi.data.cells import counted
from ppdm_mpi.data.options import ColumnOptions


@click.command(cls=Sectioned)
@click.argument("file")
@click.option("-o", "--output", metavar="STUDY.json", help="Write here (default: standard output).")
@click.option("--bounds", is_flag=True, help="Give each number the range of its values, rounded outwards.")
@click.option("--no-label", is_flag=True, help="The file has no label, as for a dictionary.")
@column_options
@json_option
def schema(
    file: str, output: str | None, bounds: bool, no_label: bool, columns: ColumnOptions, as_json: bool
) -> None:
    """Draft a schema file from one site's rows.

    It lists the columns, their categories and the classes, for --schema. This runs locally and sends
    nothing, but what it takes from the rows is not private: review the draft before you share it.
    """
    output = None if output in ("-", "/dev/stdout") else output
    contents = api.draft_schema(file, output, columns, labelled=not no_label, bounds=bounds)
    if output is not None:
        text = (
            f"Wrote a draft with {counted(len(contents['columns']), 'column')} to {output}. What it took "
            "from the rows is not private, so review it before you share it."
        )
        emit({"output": output, **contents}, text, as_json)
