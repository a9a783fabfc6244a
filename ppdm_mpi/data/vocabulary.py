"""The agreed spellings of one column's categories or of the classes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppdm_mpi.data.codes import code_key, padding, value_key
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.numerics.arrays import Ints

#: Codes for a cell that is missing, and for one whose value is not in the vocabulary.
ABSENT, UNKNOWN = -1, -2


@dataclass(frozen=True)
class Vocabulary:
    """Levels in their agreed order, and other spellings that stand for them."""

    levels: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    #: The column holds codes in which every digit counts, so that 250.10 is not taken for 250.1.
    strict: bool = False

    def __contains__(self, word: object) -> bool:
        """Whether exactly this spelling is a level or an alias."""
        return word in self._exact

    @cached_property
    def _exact(self) -> dict[str, int]:
        codes = {level: code for code, level in enumerate(self.levels)}
        return {alias: codes[level] for alias, level in self.aliases.items()} | codes

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for word in self._exact:
            groups.setdefault(self._key(word), []).append(word)
        return groups

    def _key(self, word: str) -> str:
        return code_key(word) if self.strict else value_key(word)

    def code(self, word: str) -> int:
        """The level that `word` spells exactly, or else the only one that it spells in another way."""
        if word in self._exact:
            return self._exact[word]
        alike = self._by_key.get(self._key(word), ())
        if len({padding(other) for other in (word, *alike)} - {None}) > 1:
            return UNKNOWN  # a spreadsheet may turn 0042 into 42, but never into 042
        codes = {self._exact[other] for other in alike}
        return codes.pop() if len(codes) == 1 else UNKNOWN

    def encode(self, column: TextCells) -> Ints:
        """A level's code, ABSENT or UNKNOWN for each row."""
        return np.array([*map(self.code, column.levels), ABSENT], dtype=np.int64)[column.codes]

    def restricted(self, levels: Collection[str]) -> Vocabulary:
        """This vocabulary with only the given levels."""
        aliases = {alias: level for alias, level in self.aliases.items() if level in levels}
        return Vocabulary(tuple(level for level in self.levels if level in levels), aliases, self.strict)

    def also(self, spellings: Mapping[str, str] | None) -> Vocabulary:
        """This vocabulary with further spellings, each given with one that it knows."""
        more = {new: self.levels[at] for new, old in (spellings or {}).items() if (at := self.code(old)) >= 0}
        return Vocabulary(self.levels, more | dict(self.aliases), self.strict)

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"levels": list(self.levels), "aliases": dict(self.aliases)}
        return stored | {"strict": True} if self.strict else stored

    @classmethod
    def from_json(cls, value: Any) -> Vocabulary:
        """Raises KeyError, TypeError or ValueError for anything that `to_json` cannot have written."""
        levels, aliases = strings(value["levels"]), dict(value["aliases"])
        if not set(aliases.values()) <= set(levels):
            raise ValueError("an alias stands for no level")
        strings(list(aliases))
        return cls(levels, aliases, bool(value.get("strict")))


def strings(value: Any) -> tuple[str, ...]:
    """A JSON list of distinct strings, checked."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise TypeError("expected a list of names")
    if len(set(value)) != len(value):
        raise ValueError("a name is repeated")
    return tuple(value)
