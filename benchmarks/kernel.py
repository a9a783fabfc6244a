"""The fused kernel on one core: against its NumPy twin, and as a share of the core's peak."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ppdm_mpi.methods.kernel.networks import fused
from ppdm_mpi.methods.kernel.networks.tiles import Tiles
from ppdm_mpi.numerics.threads import use_threads

ROWS, CENTRES, FEATURES, OUTPUTS = 1024, 2048, 16, 4
#: The multiplications and additions in an exponential: the range's reduction, the series and the power of 2.
EXPONENTIAL = {"float32": 5 + 2 * 6 + 1, "float64": 5 + 2 * 12 + 1}


def run(quick: bool = False) -> dict[str, Any]:
    """The peak is a large float32 product's in BLAS, timed in turn with the kernel, and half that in float64.

    BLAS's own float64 product can fall so far short of the core's peak that the kernel beats it.
    """
    rng, result = np.random.default_rng(0), {}
    for dtype, family in product(EXPONENTIAL, ("gaussian", "laplace")):
        X, Z = (_points(rng, count).astype(dtype) for count in (ROWS, CENTRES))
        weights, square = rng.normal(size=(CENTRES, OUTPUTS)), np.ones((2048, 2048), np.float32)
        twins = {"NumPy": Tiles(Z, family == "laplace")}
        twins |= {name: fused.FusedTiles(Z, family == "laplace", name) for name in fused.INSTRUCTION_SETS}
        works = {name: partial(twin.times, X, weights) for name, twin in twins.items()}
        seconds = _quickest({**works, "peak": partial(np.matmul, square, square)}, 2 if quick else 8)
        peak = 2 * len(square) ** 3 / seconds.pop("peak") * square.itemsize / X.itemsize
        operations = ROWS * CENTRES * (2 * FEATURES + 1 + EXPONENTIAL[dtype] + 2 * OUTPUTS)
        result[f"{family}, {dtype}"] = {"peak_gflops": peak / 1e9} | {
            name: {"nanoseconds": 1e9 * spent / (ROWS * CENTRES), "share_of_peak": operations / spent / peak}
            for name, spent in seconds.items()
        }
    return result


def _points(rng: np.random.Generator, count: int) -> Any:
    X = rng.normal(size=(count, FEATURES)) / 3
    return np.c_[X, -0.5 * np.square(X).sum(axis=1)]


def _quickest(works: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each one's least processor seconds."""
    seconds = dict.fromkeys(works, np.inf)
    with use_threads(1):
        for _, (name, work) in product(range(rounds), works.items()):
            began = time.thread_time()
            work()
            seconds[name] = min(seconds[name], time.thread_time() - began)
    return seconds
