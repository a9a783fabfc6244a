"""Joining a file's batches into one table, without holding its numbers twice."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.table import Table, row_tiles
from ppdm_mpi.data.text_cells import TextCells
from ppdm_mpi.numerics.memory import available_bytes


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
    words, spellings = _JoinedText(), _JoinedText()
    lines, notes = [], {}
    origins: list[Any] = []
    batch: Table | None = first
    while batch is not None:
        start, stop = stop, stop + len(batch)
        if stop > len(numbers):
            # Training needs as much again, so refuse once the rows held exceed what is still free.
            check_size(stop, width, first.file)
            numbers.resize((stop, width), refcheck=False)  # in place, by realloc
        for rows in row_tiles(
            len(batch), 2 * width
        ):  # a batch lies column by column, so turn it in the cache
            numbers[start:stop][rows] = batch.numbers[rows]
        words.add(start, batch.words)
        spellings.add(start, batch.spellings)
        if batch.lines is not None:
            lines.append(batch.lines)
        elif batch.origins is not None or origins:  # rows were left out, so the others' places are needed
            earlier = origins or [np.arange(start)]
            origins = [*earlier, batch.take(np.arange(len(batch))).origins]
        notes.update(dict.fromkeys(batch.notes))
        batch = next(stream, None)
    numbers.resize((stop, width), refcheck=False)
    return Table(
        first.header,
        numbers,
        words.columns(stop),
        first.file,
        np.concatenate(lines) if lines else None,
        tuple(notes),
        origins=np.concatenate(origins) if origins else None,
        spellings=spellings.columns(stop),
        narrow=first.narrow,
        decimal=first.decimal,
        delimiter=first.delimiter,
        value_labels=first.value_labels,
    )


class _JoinedText:
    """The text cells of consecutive batches, with one list of levels for each column."""

    def __init__(self) -> None:
        self.levels: dict[int, dict[str, int]] = {}
        self.pieces: dict[int, list[tuple[int, NDArray[np.int32]]]] = {}

    def add(self, start: int, columns: Mapping[int, TextCells]) -> None:
        for j, (codes, levels) in columns.items():
            index = self.levels.setdefault(j, {})
            recode = np.array([*(index.setdefault(level, len(index)) for level in levels), -1], np.int32)
            self.pieces.setdefault(j, []).append((start, recode[codes]))

    def columns(self, rows: int) -> dict[int, TextCells]:
        joined = {j: TextCells(np.full(rows, -1, np.int32), list(index)) for j, index in self.levels.items()}
        for j, pieces in self.pieces.items():
            for start, codes in pieces:
                joined[j].codes[start : start + len(codes)] = codes
        return joined
