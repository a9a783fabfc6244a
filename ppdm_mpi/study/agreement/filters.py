"""Before anything is summed: does `--where` mean the same at all sites, and does it leave any rows?

A site without the word that a filter names may have no such rows, or may spell the word in another way. It
spells alike if it has some value in common with a site that holds the word. Values are compared by hash.
"""

from __future__ import annotations

import zlib

import numpy as np

from ppdm_mpi.data.cells import is_number, listing, quote
from ppdm_mpi.data.codes import spelling, value_key
from ppdm_mpi.data.filters import leaves_nothing
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.privacy import limits

FILTERS = Release(
    "reach of the filters",
    "With --where, all sites learned whether it leaves any rows, whether any site holds the words that it "
    "names, and by hash the common values of their columns.",
)

_BUCKETS = 4096


async def check_filters(fed: Federation, table: Table, options: ColumnOptions) -> None:
    """`table` is what the filters left of this site's."""
    if not options.where:
        return
    named = {
        (each.column, value)
        for each in options.conditions
        for value in each.values
        if each.test in ("in", "not in") and not is_number(value_key(spelling(value)))
    }
    for column, value in sorted(named):
        await _check_spelling(fed, table, column, value, column in map(str, options.accept))
    if not await fed.any(FILTERS, len(table) > 0):
        raise FederationError(f"{leaves_nothing(options)} at any site")
    if fed.limited and not (await limits.vote_on_groups(fed, [len(table)])).kept[0]:
        raise FederationError(
            f"--where leaves fewer than {limits.fewest_rows(fed)} rows, too few to be summed"
        )
    if not len(table):
        fed.site.warn(f"{leaves_nothing(options)} here")


async def _check_spelling(fed: Federation, table: Table, column: str, value: str, accepted: bool) -> None:
    held = (table.before_filter or {}).get(column)
    if not await fed.any(FILTERS, held is not None) or accepted:
        return  # the schema file lists the spellings, or the user vouches for them
    counts, marks = held or {}, np.zeros(_BUCKETS + 1, bool)
    buckets = {key: zlib.crc32(key.encode(errors="replace")) % _BUCKETS for key in counts}
    common = [key for key, rows in counts.items() if rows >= limits.fewest_rows(fed)]
    if holds := (wanted := value_key(spelling(value))) in counts:
        marks[[-1, *map(buckets.__getitem__, common)]] = True
    beside = await fed.any(FILTERS, marks)
    if not beside[-1]:
        raise FederationError(
            f"--where: no site has {quote(value)} in column {quote(column)}. Correct it, or use --accept "
            f"{quote(column)}"
        )
    # A column with one value here may just name the site.
    telling = len(counts) > 1 or any(is_number(key) or key == wanted[:1] for key in counts)
    if telling and not holds and not beside[list(buckets.values())].any():
        raise table.error(
            f"--where: column {quote(column)} holds {listing(counts)}, and nothing in common with the sites "
            f"that have {quote(value)}. Map the spellings in a --schema file, or use --accept "
            f"{quote(column)} if the values do differ"
        )
