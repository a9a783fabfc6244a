"""Discrete Gaussian noise from OpenDP's exact sampler, which takes its random bits from OpenSSL.

It has no seed, so nothing that the user sets can make the noise repeat.
"""

from __future__ import annotations

import importlib.util

import numpy as np

from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.numerics.threads import map_tiles

_DRAWS_PER_TASK = 512


def installed() -> bool:
    return importlib.util.find_spec("opendp") is not None


def check_installed() -> None:
    if not installed():
        raise InputError(
            "--epsilon draws its noise with OpenDP, the `privacy` extra: run `pip install opendp`"
        )


def discrete_gaussian(scale: int, size: int) -> Ints:
    """Independent integers x with probability proportional to exp(-x²/2·scale²), on the rank's threads."""
    # `opendp.prelude` would import scikit-learn and more, which takes seconds.
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    add_noise = measurements.make_gaussian(integers, metrics.l2_distance(T="i64"), scale=float(scale))

    def draw(start: int, stop: int) -> Ints:
        return np.array(add_noise([0] * (stop - start)), np.int64)

    return np.concatenate([np.empty(0, np.int64), *map_tiles(draw, size, _DRAWS_PER_TASK)])
