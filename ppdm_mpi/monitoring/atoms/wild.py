"""Cells so far out that they would decide an atom, or a column's scale, for every site."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.data.suspects import doubtful_columns, missing_code
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints

MOST_CELLS = 4  # at each end of a column; more can be an atom of their own
FEWEST_VALUES = 10
GAP = 3.0  # between the wild cells and the site's others, in ranges of those others
FLAG = 500.0  # the gap where those others are all one value, in multiples of that value or of 1
# In the federation, a wild cell lies this many deviations out, or holds this share of the variance:
DEVIATIONS, SHARE = 10.0, 0.2


def wild_cells(X: Floats, count: Ints, mean: Floats, std: Floats) -> dict[int, Ints]:
    """For each column of a site's rows that has wild cells, their rows. The moments are the federation's.

    A cell must stand apart at its own site. Unless it is a usual code for a missing value, such as -999, it
    must stand apart in the federation too, since a small site's rare rows may be another's usual regime.
    """
    if not len(X):
        return {}
    limits, found = std * np.minimum(DEVIATIONS, np.sqrt(SHARE * count)), {}
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    suspects = np.flatnonzero((np.fmax(high - mean, mean - low) > limits) & (std > 0)).tolist()
    for j in sorted({*suspects, *doubtful_columns(X)}):
        column = X[:, j]
        ordered, distances = np.sort(column[~np.isnan(column)]), np.abs(column - mean[j])
        if len(ordered) < FEWEST_VALUES:  # the federation alone must tell
            far = (distances > std[j] * np.sqrt(0.9 * count[j])) & (distances > FLAG)
        elif (code := missing_code(ordered)) and _apart(code, *ordered[ordered != code][[0, -1]]):
            far = column == code
        else:
            far = _apart(column, *_sound_range(ordered)) & (distances > limits[j]) & (std[j] > 0)
        if far.any() and count[j] - far.sum() >= 2 * FEWEST_VALUES:
            found[j] = np.flatnonzero(far)
    return found


def _apart(values: Floats | float, low: float, high: float) -> Flags:
    """The rare other values of a flag, or of a valve that is mostly shut, are no errors."""
    margin = GAP * (high - low) if low < high else FLAG * max(abs(low), 1.0)
    return np.logical_or(values < low - margin, values > high + margin)


def _sound_range(ordered: Floats) -> tuple[float, float]:
    """The narrowest range that leaves out only a few values, each beyond a wide gap."""
    most = min(MOST_CELLS, len(ordered) // FEWEST_VALUES)
    for left_out in range(2 * most, 0, -1):
        for below in range(max(left_out - most, 0), min(left_out, most) + 1):
            last = len(ordered) - 1 - (left_out - below)
            low, high = ordered[below], ordered[last]
            gaps = [low - ordered[below - 1]] * (below > 0) + list(ordered[last + 1 : last + 2] - high)
            if min(gaps) > GAP * (high - low):
                return low, high
    return ordered[0], ordered[-1]
