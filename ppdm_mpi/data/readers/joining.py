"""Joining a file's batches into one table, without holding its numbers twice."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.table import Table, TextCells
from ppdm_mpi.maths.memory import available_bytes


def concatenate(batches: Iterable[Table], expected: float = 1) -> Table:
    """One table of a file's batches, of which there is at least one. Holds one batch at a time.

    Room is reserved for `expected` batches like the first. It costs no memory until it is filled.
    """
    stream = iter(batches)
    first = next(stream)
    if first.header.sparse:  # the width is known only after the last batch
        held = [first, *stream]
        names = {name for batch in held for name in batch.header.names}
        stream = (batch.spanning(names) for batch in held)
        first = next(stream)
    width, stop = first.numbers.shape[1], 0
    room = len(first)
    if expected > 1:
        room = min(int(1.05 * expected * room), available_bytes() // (16 * width))
    numbers = np.empty((room, width))
    indices: dict[int, dict[str, int]] = {}
    pieces: dict[int, list[tuple[int, NDArray[np.int32]]]] = {}
    lines, notes = [], {}
    batch: Table | None = first
    while batch is not None:
        start, stop = stop, stop + len(batch)
        if stop > len(numbers):
            # Training needs as much again, so refuse once the rows held exceed what is still free.
            check_size(stop, width, first.file)
            numbers.resize((stop, width), refcheck=False)  # in place, by realloc
        numbers[start:stop] = batch.numbers
        for j, (codes, levels) in batch.words.items():
            index = indices.setdefault(j, {})
            recode = np.array(
                [*(index.setdefault(level, len(index)) for level in levels), -1], dtype=np.int32
            )
            pieces.setdefault(j, []).append((start, recode[codes]))
        if batch.lines is not None:
            lines.append(batch.lines)
        notes.update(dict.fromkeys(batch.notes))
        batch = next(stream, None)
    numbers.resize((stop, width), refcheck=False)
    words = {
        j: TextCells(np.full(len(numbers), -1, dtype=np.int32), list(index)) for j, index in indices.items()
    }
    for j, column in pieces.items():
        for start, codes in column:
            words[j].codes[start : start + len(codes)] = codes
    return Table(
        first.header, numbers, words, first.file, np.concatenate(lines) if lines else None, tuple(notes)
    )
