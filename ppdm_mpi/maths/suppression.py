"""Which figures of a part, a site or a subgroup, may be shown without showing a count under `min_rows`.

Hiding a small cell is not enough, since the other cells, the recalls or the total less the other parts
would give it back. So a part hides its whole confusion matrix, and never alone.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppdm_mpi.maths.arrays import Ints


def has_small_cell(counts: Ints, min_rows: int) -> bool:
    return bool(((counts > 0) & (counts < min_rows)).any())


def with_companions(hidden: Sequence[bool], least: int = 2) -> list[bool]:
    """The hidden parts, and as many of the last other parts as make `least`, if any part is hidden."""
    result = list(hidden)
    for part in reversed(range(len(result))):
        if 0 < sum(result) < least:
            result[part] = True
    return result


def accuracy_gives_small_cell(own: Ints, filled: Ints, min_rows: int) -> bool:
    """Whether a part's numbers of hits and errors fix a small cell of its hidden matrix.

    The sum of the hidden matrices follows from the total, and `filled` counts the hidden parts with rows in
    each cell. A part's hits are spread over the diagonal cells and its errors over the rest. Either spread
    is fixed only if just one of those cells is filled, or if no other hidden part has rows in them.
    """
    diagonal = np.eye(len(own), own.shape[1]) > 0
    return any(
        has_small_cell(own[cells], min_rows)
        and (np.count_nonzero(filled[cells]) == 1 or np.count_nonzero(own[cells]) == filled[cells].sum())
        for cells in (diagonal, ~diagonal)
    )
