"""The agreed spellings of one column's categories or of the classes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import fold
from ppdm_mpi.data.table import TextCells
from ppdm_mpi.maths.arrays import Ints

#: Codes for a cell that is missing, and for one whose value is not in the vocabulary.
ABSENT, UNKNOWN = -1, -2


@dataclass(frozen=True)
class Vocabulary:
    """Levels in their agreed order, and other spellings that stand for them."""

    levels: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def _exact(self) -> dict[str, int]:
        codes = {level: code for code, level in enumerate(self.levels)}
        return {alias: codes[level] for alias, level in self.aliases.items()} | codes

    @cached_property
    def _folded(self) -> dict[str, int]:
        codes: dict[str, int] = {}
        for word, code in self._exact.items():
            key = fold(word)
            codes[key] = code if codes.get(key, code) == code else UNKNOWN
        return codes

    def code(self, word: str) -> int:
        """The level that `word` spells exactly, or else the only one that it spells in another case."""
        return self._exact[word] if word in self._exact else self._folded.get(fold(word), UNKNOWN)

    def encode(self, column: TextCells) -> Ints:
        """A level's code, ABSENT or UNKNOWN for each row."""
        return np.array([*map(self.code, column.levels), ABSENT], dtype=np.int64)[column.codes]

    def restricted(self, levels: Collection[str]) -> Vocabulary:
        """This vocabulary with only the given levels."""
        aliases = {alias: level for alias, level in self.aliases.items() if level in levels}
        return Vocabulary(tuple(level for level in self.levels if level in levels), aliases)

    def to_json(self) -> dict[str, Any]:
        return {"levels": list(self.levels), "aliases": dict(self.aliases)}

    @classmethod
    def from_json(cls, value: Any) -> Vocabulary:
        """Raises KeyError, TypeError or ValueError for anything that `to_json` cannot have written."""
        levels, aliases = strings(value["levels"]), dict(value["aliases"])
        if not set(aliases.values()) <= set(levels):
            raise ValueError("an alias stands for no level")
        strings(list(aliases))
        return cls(levels, aliases)


def strings(value: Any) -> tuple[str, ...]:
    """A JSON list of distinct strings, checked."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise TypeError("expected a list of names")
    if len(set(value)) != len(value):
        raise ValueError("a name is repeated")
    return tuple(value)
