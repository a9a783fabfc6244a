"""From Arrow's columns to NumPy's, through their buffers. Arrow's own conversions would import pandas."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ppdm_mpi.data.text_cells import Cells, decode

TEXT = pa.dictionary(pa.int32(), pa.string())


def to_vector(array: pa.Array, dtype: type, null: float) -> NDArray[Any]:
    """The values of a float64 or int32 array, with `null` for those that are missing."""
    if array.null_count == len(array):
        return np.full(len(array), null, dtype)
    validity, data = array.buffers()[:2]
    span = slice(array.offset, array.offset + len(array))
    values: NDArray[Any] = np.frombuffer(data, dtype, span.stop)[span]
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[span]
    return np.where(valid, values, dtype(null))


def to_cells(array: pa.Array, decimal: str | None) -> Cells:
    """The numbers and words of a column of type float64 or TEXT."""
    if array.type == pa.float64():
        return Cells(to_vector(array, np.float64, np.nan))
    return decode(to_vector(array.indices, np.int32, -1), array.dictionary.to_pylist(), decimal)
