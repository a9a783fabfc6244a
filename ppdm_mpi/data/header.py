"""What a file says about its columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ppdm_mpi.data.cells import clean
from ppdm_mpi.data.limits import MAX_NAME_LENGTH
from ppdm_mpi.errors import InputError

#: The name of the label in formats that keep it apart from the features.
TARGET = "label"

_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)*|rownames|row\.names|__index_level_\d+__")
#: Stands before the number that tells a repeated name apart. No cleaned name holds two spaces in a row.
_REPEAT = "  #"


def name_in_file(name: str) -> str:
    """A column's name without the number that a repeated one gets."""
    return name.partition(_REPEAT)[0]


class Header(NamedTuple):
    names: tuple[str, ...]
    #: False where the file has no names, and `names` are positions.
    named: bool = True
    #: The last column is the label, by the file's format.
    has_target: bool = False
    #: Columns are numbered, and one that the file never mentions is zero.
    sparse: bool = False

    @classmethod
    def of(cls, names: Iterable[object], file: str | None = None, line: int | None = None) -> Header:
        """A header of cleaned, distinct names. A column with no name gets the one that pandas gives it."""
        seen: Counter[str] = Counter()
        distinct = []
        for j, given in enumerate(names):
            name = clean(str(given)) or f"Unnamed: {j}"
            if len(name) > MAX_NAME_LENGTH:
                cause = f"a column name is longer than the limit of {MAX_NAME_LENGTH:,} characters"
                raise InputError(cause, file=file, line=line)
            seen[name] += 1
            distinct.append(name if seen[name] == 1 else f"{name}{_REPEAT}{seen[name]}")
        return cls(tuple(distinct))

    @classmethod
    def numbered(cls, width: int) -> Header:
        return cls(tuple(map(str, range(width))), named=False)

    @property
    def content(self) -> list[str]:
        """The names, without those of R's row names and pandas' index."""
        return [name for name in self.names if not _ROW_NAMES.fullmatch(name)]

    @property
    def namesakes(self) -> dict[str, list[str]]:
        """For each name that the file gives more than once, the columns that have it."""
        groups: dict[str, list[str]] = {}
        for name in self.names:
            if _REPEAT in name:
                groups.setdefault(name_in_file(name), [name_in_file(name)]).append(name)
        return groups

    def with_target(self, name: str) -> Header:
        """This header with a label as its last column, under a name that no other has."""
        while name in self.names:
            name += "'"
        return self._replace(names=(*self.names, name), has_target=True)

    def spanning(self, names: Iterable[str]) -> Header:
        """This sparse header, with the numbered columns among `names` too."""
        indices = {int(name) for name in (*self.names, *names) if name.isascii() and name.isdigit()}
        return self._replace(names=(*map(str, sorted(indices)), TARGET))
