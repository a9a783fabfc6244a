"""Sharing out a whole number of places in proportion to weights."""

import numpy as np

from ppdm_mpi.numerics.arrays import Floats, Ints


def in_turn(weights: Floats, count: int, most: Ints | None = None) -> Ints:
    """Deal `count` places by the highest-averages rule, with at `most` so many for each claimant."""
    held = np.arange(count if most is None else most.max(initial=0))[:, None]
    claims = (held + 0.5) / np.maximum(weights / weights.sum(), 1e-12)
    if most is not None:
        claims[held >= most] = np.inf
    return np.argsort(claims.round(6), axis=None, kind="stable")[:count] % len(weights)
