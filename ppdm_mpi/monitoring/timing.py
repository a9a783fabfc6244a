"""The times of a site's rows, for commands and estimators alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.schema import Schema, Warn
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.time_order import mostly_rises, oldest_first
from ppdm_mpi.data.times import TIME_NAME, with_other_half
from ppdm_mpi.monitoring.watching import column_places
from ppdm_mpi.numerics.arrays import Floats, Ints


class Series(NamedTuple):
    """Consecutive rows."""

    X: Floats
    times: Floats | None = None
    spelled: list[str] | None = None  # the times, as typed
    #: Where each row stood in its input, if they have been sorted.
    origins: Ints | None = None

    def take(self, rows: Ints) -> Series:
        times = None if self.times is None else self.times[rows]
        spelled = None if self.spelled is None else [self.spelled[row] for row in rows.tolist()]
        return Series(self.X[rows], times, spelled)

    def sorted(self) -> Series:
        """Oldest first."""
        order = None if self.times is None else oldest_first(self.times)
        return self if order is None else self.take(order)._replace(origins=order)

    def alike(self, values: Floats) -> Floats:
        """Values of the input's rows, in the order of these."""
        return values if self.origins is None else values[self.origins]


def time_places(table: Table, schema: Schema, names: Sequence[str], warn: Warn) -> list[int]:
    """Where the table has the dictionary's columns of times."""
    places = column_places(table, schema) if names else {}
    found = [places[name] for name in names if name in places]
    if names and not found:
        warn(f"there is no time column {listing(names)}, so gaps between the rows go unnoticed")
    return with_other_half(table, found, {places.get(column.name, -1) for column in schema.columns})


def check_times(table: Table, j: int, times: Floats) -> None:
    """Refuse a column that is empty, or that holds numbers which nothing shows to be times."""
    name = table.header.names[j]
    if np.isnan(times).all():
        raise table.error(f"the time column {quote(name)} is empty")
    plain = j not in table.words and not TIME_NAME.fullmatch(name) and np.nanmedian(times) < 1e8
    if plain and not (mostly_rises(times) or mostly_rises(-times)):
        raise table.error(
            f"the time column {quote(name)} holds numbers that go up and down; name another, or sort the "
            "rows by time"
        )
