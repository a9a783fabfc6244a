"""What a caller wants of a reader, beyond the numbers and words of every cell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ppdm_mpi.data.header import Header
from ppdm_mpi.data.matching import find_column, match_names
from ppdm_mpi.data.options import ColumnOptions

#: Chooses, from a file's header, the positions of the columns that are also wanted as typed.
Keep = Callable[[Header], Iterable[int]]


@dataclass(frozen=True)
class Request:
    options: ColumnOptions
    typed: Keep
    #: The columns that a model takes as categories or classes.
    coded: Sequence[str] = ()
    #: The rows come down a pipe, and each is wanted as soon as it has arrived.
    live: bool = False

    def exact(self, header: Header) -> set[int]:
        """The columns whose numbers keep their spelling, however many different ones there are."""
        if self.options.guess_nothing:
            return self.spelled(header)
        found = set(match_names(header.names, self.coded).values()) if header.named else set()
        # Identifiers may have more digits than a float holds.
        group = None if self.options.group is None else find_column(header, self.options.group)
        return found if group is None else found | {header.names.index(group)}

    def spelled(self, header: Header) -> set[int]:
        """The columns that may serve as labels or categories, and so keep their spelling if they have few."""
        options, declared = self.options, self.options.declared
        categories = [name for name, kind in declared.columns.items() if kind not in (None, "number")]
        features = [*options.categorical, *categories, *self.coded]
        named = [*features, *(c for c in (options.label, declared.label, options.group) if c is not None)]
        found = [find_column(header, column) for column in named]
        by_position = not header.named or any(name.isdecimal() for name in self.coded)
        if by_position and (features or None in found):
            return set(range(len(header.names)))  # a name or position means a column of another file
        wanted = {*found, header.names[-1]}
        return {j for j, name in enumerate(header.names) if name in wanted}
