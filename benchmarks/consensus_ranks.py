"""One rank of the `consensus` benchmark: times Allreduce and the masked sum in turn on the same vectors.

Arguments: the repeats, then the lengths. Rank 0 prints the medians of the slowest rank's times as JSON.
"""

from __future__ import annotations

import inspect
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks.harness import VALUES
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import run_sites

WORLD = MPI.COMM_WORLD


async def timed(work: Callable[[], Any]) -> float:
    # Yielding, so that ranks which share a core leave the barrier together.
    barrier = WORLD.Ibarrier()
    while not barrier.Test():
        os.sched_yield()
    began = time.perf_counter()
    result = work()
    if inspect.isawaitable(result):
        await result
    return time.perf_counter() - began


async def compare(fed: Federation, length: int, repeats: int) -> dict[str, float]:
    values = np.random.default_rng(WORLD.rank).uniform(-1, 1, length)
    total = np.empty(length)
    WORLD.Allreduce(values, total)
    np.testing.assert_allclose(await fed.sum(VALUES, values), total, rtol=0, atol=1e-14)
    contenders = {
        "allreduce": lambda: WORLD.Allreduce(values, total),
        "masked": lambda: fed.sum(VALUES, values),
        "masked_with_bound": lambda: fed.sum(VALUES, values, 1.0),
    }
    seconds = np.array([[await timed(work) for work in contenders.values()] for _ in range(repeats)])
    WORLD.Allreduce(MPI.IN_PLACE, seconds, MPI.MAX)
    return dict(zip(contenders, np.median(seconds, axis=0).tolist(), strict=True))


async def program(fed: Federation) -> dict[int, dict[str, float]]:
    repeats, *lengths = map(int, sys.argv[1:])
    return {length: await compare(fed, length, repeats) for length in lengths}


if __name__ == "__main__":
    outcome = run_sites(WORLD.size, program)
    if outcome.leads:
        print(json.dumps(outcome.results[0]))
