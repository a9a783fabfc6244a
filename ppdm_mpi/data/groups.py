"""Rows that belong together, such as one patient's."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import counted, quote
from ppdm_mpi.data.codes import value_key
from ppdm_mpi.data.table import Table

Hashes = NDArray[np.uint64]


def group_hashes(table: Table, j: int, warn: Callable[[str], None]) -> Hashes:
    """A 64-bit hash (n,) of each row's cell in column j, the same at every site and in every format.

    Spellings such as 007 and 7, or p-1 and P1, get one hash: joining two groups by mistake is harmless, and
    parting one flatters the model. A row without a group is hashed by its values, so only its copies join it.
    """
    codes, levels = table.categories(j)
    hashes = np.array([*(_hash(value_key(level)) for level in levels), 0], dtype=np.uint64)[codes]
    lone = np.flatnonzero(codes < 0)
    if len(lone) == len(table) > 0:
        raise table.error(f"--group: column {quote(table.header.names[j])} is empty")
    if len(lone):
        cause = f"column {quote(table.header.names[j])} is empty in {counted(len(lone), 'row')}"
        warn(str(table.error(f"{cause}; each counts as a group of its own", int(lone[0]))))
        hashes[lone] = [_hash(_contents(table, row)) for row in lone.tolist()]
    return hashes


def _contents(table: Table, row: int) -> str:
    """A row's values, whatever the order of its columns."""
    words = sorted(levels[codes[row]] for codes, levels in table.words.values() if codes[row] >= 0)
    return repr([np.sort(table.numbers[row]).tolist(), words])


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little")
