"""Refusing a table that is far too wide for its rows, before the slow agreement on its columns."""

from __future__ import annotations

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.study.folds import FOLD_COUNTS

#: With fewer columns the agreement is quick, and the Laplace model makes the exact check after it.
_SLOW_COLUMNS = 5000

WIDE_SITES = Release("wide sites", "All sites learned whether the table is very wide.", rows="none")
ROWS = Release("rows of a wide table", "All sites learned the federation's number of rows.")
RELEASES = (WIDE_SITES, ROWS)


async def refuse_hopeless_width(fed: Federation, rows: int, columns: int) -> None:
    """Wide data needs folds to choose its columns on. `rows` and `columns` are this site's."""
    if await fed.sum_counts(WIDE_SITES, int(columns > _SLOW_COLUMNS)) < fed.site.count:
        return
    if (total := int(await fed.sum_counts(ROWS, rows))) < FOLD_COUNTS[-1] * fed.min_rows:
        raise FederationError(
            f"{total} rows are too few for so many columns, since they do not fill {FOLD_COUNTS[-1]} folds "
            f"of {fed.min_rows} rows (--min-rows). Drop some columns, or lower --min-rows"
        )
