"""All checks of a site's data, as `check`, `train` and `validate` make them.

Data that is ambiguous, and would give a wrong result, stops the run at its own site. The other sites are then
waiting for that site's part of the next sum, so all end together. What may be a true difference between the
sites is a warning, of which the model keeps only the kind and the column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ppdm_mpi.data.cells import counted, listing, quote
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.options import ROWS, ColumnOptions
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.data.suspects import row_hashes, sample_of
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Words
from ppdm_mpi.numerics.hashing import scrambled
from ppdm_mpi.study.checks import coding, columns, labels, overlap, own_rows
from ppdm_mpi.study.checks.findings import Kind, Suspicion

KEPT = Release("kinds of warning", "All sites learned which kinds of warning any site had for each column.")
_COLUMNS, _LABELS = (columns.COUNTS, columns.MAGNITUDES, coding.MARKS), (labels.COUNTS, labels.COVARIANCES)
RELEASES = (*_COLUMNS, *_LABELS, overlap.SKETCH, KEPT)

#: A site hears of at most so many findings of one kind.
MOST_OF_A_KIND = 6


def _raise(error: InputError) -> None:
    raise error


async def vet(
    fed: Federation,
    data: SiteData,
    options: ColumnOptions,
    stop: Callable[[InputError], None] = _raise,
    warn: Callable[[str], None] | None = None,
) -> tuple[str, ...]:
    """Check this site's rows, in which a gap must still be NaN. Returns all warnings that the model keeps.

    Comparisons that a policy withholds are passed over. If `stop` returns, the checks go on.
    """
    fed.site.enter("checking the data")
    described, table = list(data.schema.columns), own_rows.by_file_column(data)
    parts, keys = [(described, table)], row_hashes(table)
    if data.y is not None:
        y = data.y.astype(np.float64)[:, None]
        label = Column(str(data.schema.label), (0.0,), None if data.schema.numeric else data.schema.labels)
        described, keys = [*described, label], keys + scrambled(row_hashes(y))
        parts.append(([label], y))
    if data.times is not None:
        keys = keys + scrambled(row_hashes(data.times[:, None]), 1)
    sample = np.hstack([sample_of(values) for _, values in parts])

    found = [*own_rows.ties(data), *(() if data.y is None else own_rows.telling_gaps(described, sample))]
    for of_part, values in parts if len(table) else ():
        found += own_rows.outside_bounds(of_part, values, options.declared)
        found += own_rows.odd_cells(of_part, values)
    found += own_rows.copies(table, keys) if data.groups is None else ()
    _tell(found, data, stop, warn or fed.site.warn)
    if data.schema.numeric:
        moments = await column_moments(fed, y)
        described[-1] = replace(label, fill=(moments.mean[0],), spread=moments.std[0])
    compared = await _against_others(fed, data, described, sample, keys)
    _tell(compared, data, stop, warn or fed.site.warn)

    names = [*data.schema.layout.names, ROWS]
    places = {name: at for at, name in enumerate(names)}
    marks = np.zeros((len(Kind), len(names)), bool)
    for each in (*found, *compared):
        marks[list(Kind).index(each.kind), places[each.column]] = True
    kept = [
        kind.value.format(listing(names[at] for at in np.flatnonzero(marked)))
        for kind, marked in zip(Kind, await fed.any(KEPT, marks), strict=True)
        if marked.any()
    ]
    return (*data.schema.warnings, *kept)


async def _against_others(
    fed: Federation, data: SiteData, described: Sequence[Column], table: Floats, keys: Words
) -> list[Suspicion]:
    """`table` is a sample of the rows, with a column for each that is `described`."""
    found: list[Suspicion] = []
    unlike = np.zeros(len(described))
    if all(map(fed.allows, _COLUMNS)):
        found, unlike = await columns.compare_columns(fed, described, table)
        found += await coding.compare_codings(fed, described, table, unlike)
    if fed.site.count > 1 and data.y is not None and all(map(fed.allows, _LABELS)):
        found += await labels.compare_labels(fed, data, described[-1], unlike[-1])
    if fed.site.count > 1 and fed.allows(overlap.SKETCH):
        found += await overlap.compare_rows(fed, keys)
    return found


def _tell(
    found: Sequence[Suspicion],
    data: SiteData,
    stop: Callable[[InputError], None],
    warn: Callable[[str], None],
) -> None:
    assert data.origin is not None
    stops = []
    for kind in Kind:
        of_kind = [each for each in found if each.kind == kind and each.column not in data.accepted]
        of_kind.sort(key=lambda each: not each.stops)
        for each in of_kind[:MOST_OF_A_KIND]:
            # Without a label this is a dictionary's data, whose fit has its own way with odd rows.
            if each.stops and data.y is not None:
                text = f"{each.text}. If the data is right as it stands, use --accept {quote(each.column)}"
                stops.append(data.origin.error(text, each.row))
            else:
                warn(str(data.origin.error(each.text, each.row)))
        if (more := len(of_kind) - MOST_OF_A_KIND) > 0:
            warn(str(data.origin.error(f"the like holds for {counted(more, 'more column')}")))
    for error in stops:
        stop(error)
