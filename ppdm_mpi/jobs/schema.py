"""`ppdm schema`: a draft of a schema file from one file. Nothing is sent anywhere."""

from __future__ import annotations

from typing import Any

from ppdm_mpi.data.drafting import NOT_PRIVATE, as_json, draft
from ppdm_mpi.data.filters import filtered
from ppdm_mpi.data.numeric import Warn
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.jobs.outputs import Guard, writing_text
from ppdm_mpi.storage.atomic import PathLike


def draft_schema(
    file: PathLike,
    output: PathLike | None = None,
    columns: ColumnOptions | None = None,
    *,
    labelled: bool = True,
    bounds: bool = False,
    warn: Warn = print_warning,
) -> dict[str, Any]:
    """Write the draft to `output` or standard output, and return it. With `bounds`, numbers get ranges."""
    columns = columns or ColumnOptions()
    if output is not None:
        Guard(file, columns).file(output, "schema")
    table = filtered(read_table(file, columns), columns)
    for note in table.notes:
        warn(f"{table.file}: {note}")
    contents = draft(table, columns, labelled, bounds, warn)
    with writing_text(output, "schema") as stream:
        stream.write(as_json(contents))
    warn(NOT_PRIVATE[0].lower() + NOT_PRIVATE[1:-1])
    return contents
