"""A row's follow-up as one number: its time if it ended in the event, and minus that if it was censored."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.numerics.arrays import Flags, Floats


def times(y: Floats) -> Floats:
    return np.abs(y)


def events(y: Floats) -> Flags:
    """A row that was censored at once holds -0.0, so the sign's bit tells."""
    return np.asarray(~np.signbit(y))
