"""Array type names, and cutting rows into chunks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Words = NDArray[np.uint64]
#: Gives a stored array by name, after checking that it is finite and of this shape. None allows any length.
ReadArray = Callable[[str, Sequence[int | None]], NDArray[Any]]

#: Numbers held at a time for a chunk of rows.
_CHUNK_VALUES = 1 << 22


def row_chunks(rows: int, width: int) -> list[slice]:
    """Slices of rows that bound the memory of `width` numbers a row."""
    step = max(64, min(_CHUNK_VALUES // max(width, 1), 1 << 16))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
