"""What a run under --epsilon would lose of a site's file. That run may not say, so `check` does, locally."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppdm_mpi.data.cells import counted, quote
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.privacy.rows import PrivateRows

#: To lose or misread more than this share of the rows is a problem, and less is a warning.
_TOLERATED = 0.05


def losses(
    table: Table, rows: PrivateRows, whole_table: Table, whole: PrivateRows
) -> Iterator[tuple[InputError, bool]]:
    """Each loss, and whether it is grave. `rows` were read cell by cell, and `whole` as without --epsilon."""
    _, here, there = np.intersect1d(_places(table), _places(whole_table), return_indices=True)

    def loss(text: str, places: Ints) -> tuple[InputError, bool]:
        cause = f"--epsilon {text.replace('ROWS', counted(len(places), 'row'), 1)}"
        return whole_table.error(cause, int(places[0])), len(places) > _TOLERATED * len(whole_table)

    if len(lost := np.setdiff1d(np.arange(len(whole_table)), there[rows.codes[here] >= 0])):
        yield loss(
            "would leave out ROWS. Each must be one line, with a cell for each name in the header and a "
            "label that the schema file allows. Text that is not UTF-8 needs --encoding",
            lost,
        )
    for j, (column, (low, high)) in enumerate(zip(rows.schema.columns, rows.bounds, strict=False)):
        read, meant, name = rows.cells[here, j], whole.cells[there, j], quote(column.name)
        unknown = rows.unfit[here, j]
        differs = ~np.isclose(read, meant, equal_nan=True)
        if differs.any():
            yield loss(f"would misread ROWS of column {name}; give --decimal or --encoding", there[differs])
        elif unknown.any():
            text = f"would take ROWS of column {name} as missing, since they do not fit the schema file"
            yield loss(text, there[unknown])
        elif (outside := (read < low) | (read > high)).any():
            text = f"would clip ROWS of column {name} to its range; check the units and any --missing codes"
            yield loss(text, there[outside])


def _places(table: Table) -> Ints:
    places = table.origins if table.lines is None else table.lines
    return np.arange(len(table)) if places is None else places
