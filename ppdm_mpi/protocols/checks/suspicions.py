"""All checks of a site's data, as `check`, `train` and `validate` make them."""

from __future__ import annotations

from ppdm_mpi.data.cells import counted
from ppdm_mpi.data.declared import Declared
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.suspects import row_hashes
from ppdm_mpi.protocols.checks import columns, labels, overlap, own_rows
from ppdm_mpi.protocols.checks.own_rows import Suspicion

RELEASES = (columns.COUNTS, columns.MAGNITUDES, labels.COUNTS, labels.COVARIANCES, overlap.SKETCH)

#: A site hears of at most so many findings of one kind.
MOST_OF_A_KIND = 6


async def suspect_data(fed: Federation, data: SiteData, declared: Declared) -> list[str]:
    """What looks wrong in this site's rows, in which a gap must still be NaN. It may quote their cells.

    Comparisons that a policy withholds are passed over.
    """
    fed.site.enter("checking the data")
    table = own_rows.by_file_column(data.schema, data.X)
    keys = row_hashes(table)
    kinds = [
        list(own_rows.outside_bounds(data.schema, table, declared, data.y)),
        list(own_rows.odd_cells(data.schema, table)),
        list(own_rows.copies(table, keys)),
    ]
    if fed.allows(columns.COUNTS) and fed.allows(columns.MAGNITUDES):
        kinds += await columns.compare_columns(fed, data.schema, table)
    if (
        data.y is not None
        and fed.site.count > 1
        and fed.allows(labels.COUNTS)
        and fed.allows(labels.COVARIANCES)
    ):
        kinds.append(await labels.compare_labels(fed, data))
    if fed.site.count > 1 and fed.allows(overlap.SKETCH):
        kinds.append(await overlap.compare_rows(fed, keys))

    assert data.origin is not None
    found = []
    for kind in kinds:
        found += kind[:MOST_OF_A_KIND]
        if len(kind) > MOST_OF_A_KIND:
            found.append(
                Suspicion(f"the like holds for {counted(len(kind) - MOST_OF_A_KIND, 'more column')}")
            )
    return [str(data.origin.error(text, row)) for text, row in found]


async def warn_of_suspect_data(fed: Federation, data: SiteData, declared: Declared) -> None:
    for text in await suspect_data(fed, data, declared):
        fed.site.warn(text)
