"""Codes for a missing value that no real value could be mistaken for."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.suspects import FEWEST_ROWS, USUAL_CODES, sample_of
from ppdm_mpi.numerics.arrays import Floats, Ints

#: Surveys also number their non-answers from -1 downwards. A 1 is never a code.
CODES = np.unique(np.r_[USUAL_CODES[USUAL_CODES > 1], -USUAL_CODES, -np.arange(2, 7)])
#: The most codes at one end of a column, as in 97, 98 and 99.
_MOST_CODES = 5


def rounded(values: Floats) -> Floats:
    """A float32 file holds a code such as -999.9 only nearly."""
    return np.clip(values, -1e30, 1e30).round(3)


def may_hold_codes(X: Floats) -> NDArray[np.bool_]:
    """For each column, whether it ends in a code beyond a gap. This quick look spares most the closer one."""
    low, high = (rounded(end.reduce(X, initial=np.nan)) for end in (np.fmin, np.fmax))
    topped = np.flatnonzero(np.isin(high, CODES))
    sample = rounded(sample_of(X)[:, topped])
    least, most = (
        end.reduce(sample, where=~np.isin(sample, CODES), initial=np.nan) for end in (np.fmin, np.fmax)
    )
    found = np.isin(low, CODES) & (low < 0)
    found[topped] |= high[topped] - most > np.where(high[topped] < 10, 0.7, 0.2) * (most - least)
    return found


def sorted_values(column: Floats) -> Floats:
    """A sample of the values that are present, with every code and the extremes of the others."""
    values = sample_of(column)
    if len(values) < len(column):
        coded = np.isin(rounded(column), CODES)
        ends = [end.reduce(column, where=~coded, initial=np.nan) for end in (np.fmin, np.fmax)]
        values = np.r_[values, np.setdiff1d(np.r_[column[coded], ends], values)]
    return np.sort(values[~np.isnan(values)])


def plain_codes(ordered: Floats) -> list[float]:
    """The codes at either end of a sorted column that stand well apart from its other values."""
    marks = rounded(ordered)
    distinct, counts = np.unique(marks, return_counts=True)
    ends = []
    for values in (distinct[distinct < 0], distinct[distinct > 0][::-1]):
        ends.append(values[: np.argmin(np.r_[np.isin(values[:_MOST_CODES], CODES), False])])
    found: list[float] = []
    for end, other_end in (ends, ends[::-1]):
        for size in range(len(end), 0, -1):
            rest = ordered[~np.isin(marks, np.r_[end[:size], other_end[np.abs(other_end) > 9]])]
            if _are_codes(end[:size], counts[np.searchsorted(distinct, end[:size])], rest):
                found += end[:size].tolist()
                break
    return found


def could_be_real(code: float, rest: Floats) -> bool:
    """Whether a column with these other values, sorted, might well reach the code."""
    return len(rest) > 1 and not code < 0 <= rest[0] and _apartness(code, rest) < 0.6


def _are_codes(codes: Floats, counts: Ints, rest: Floats) -> bool:
    """The last of the `codes` is the nearest to the `rest`."""
    nearest, uses = codes[-1], counts.sum()
    if len(rest) < FEWEST_ROWS // 2 or rest[0] == rest[-1]:
        return False
    if -7 < nearest < 0 <= rest[0]:
        if (rest % 1).any():
            return uses > 1 and len(np.unique(rest)) >= FEWEST_ROWS
        # Whole numbers may be a scale around zero, or a tail whose last value is rarer than its neighbour.
        scale = rest[-1] <= max(3, -2 * codes[0]) or (rest[-1] < 7 and rest[0] == 0)
        return not scale and counts[-1] > 1 + 3 * np.count_nonzero(rest == 0)
    if nearest < 0 <= rest[0] and uses > 1:
        return True
    if abs(nearest) < 10:
        return 9 in np.abs(codes) and uses >= max(5, len(rest) / 50) and _apartness(nearest, rest) > 1.2
    if -99 < nearest <= 99 and uses < 3:
        return False  # a real value reaches such a number too easily
    return _apartness(nearest, rest) > (0.7 if uses >= max(5, len(rest) / 50) else 1 if uses > 1 else 2)


def _apartness(code: float, rest: Floats) -> float:
    """The code's distance from the median, over a multiple of the others' that grows with their tail."""
    median = rest[len(rest) // 2]
    distances = np.sort(np.abs(rest - median))
    if not (reach := distances[-1]):
        return np.inf
    usual = max(distances[3 * (len(rest) - 1) // 4], float(not (rest % 1).any()), reach / 14)
    return float(abs(code - median) / reach / max(2, 0.7 * reach / usual))
