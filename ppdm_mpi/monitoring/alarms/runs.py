"""Runs of consecutive rows."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.numerics.arrays import Flags, Floats, Ints


def run_lengths(flags: Flags, before: Ints | int = 0) -> Ints:
    """For each row, how many rows up to and with it are set without a break, along the first axis.

    `before` is the length of the run that the previous batch ended with.
    """
    rows = np.arange(1, len(flags) + 1).reshape(-1, *[1] * (flags.ndim - 1))
    return rows - np.maximum.accumulate(np.where(flags, -np.asarray(before), rows), axis=0)


def longest_run(flags: Flags) -> int:
    """The most rows that are set without a break."""
    return int(np.diff(episodes(flags)).max(initial=0))


def episodes(flags: Flags) -> Ints:
    """(runs, 2): where each run of set rows starts, and the row after its end."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def running_maxima(values: Floats, rows: int) -> Floats:
    """The largest of every so many consecutive values, which gives `rows` - 1 fewer."""
    covered = 1
    while step := min(covered, rows - covered):
        values, covered = np.maximum(values[:-step], values[step:]), covered + step
    return values
