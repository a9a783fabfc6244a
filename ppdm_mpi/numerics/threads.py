"""How a rank uses its share of the cores.

Small BLAS calls lose time on several threads, and element-wise work gains nothing from them. So BLAS runs on
one thread by default, tiles of rows run side by side on a pool, and only large factorisations get
`blas_threads()`. Tiles are the same, and come back in the same order, on any number of threads.
"""

from __future__ import annotations

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ppdm_mpi.numerics.memory import check_memory, threads_under_ulimits

T = TypeVar("T")

#: A working buffer of OpenBLAS for NumPy, and one for SciPy.
_BLAS_BUFFERS = 72 << 20

_share: int | None = None
_blas: int | None = None


def core_share(ranks: int = 1) -> int:
    """One rank's part of the cores that `ranks` ranks may use, within any quota and OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = max(1, min(cores, _quota()) // ranks)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(share, int(asked)) if asked.isdigit() and int(asked) > 0 else share


def thread_count() -> int:
    """The threads that this process should use."""
    share = _share or core_share()
    return min(share, threads_under_ulimits() or share)


@contextmanager
def use_threads(count: int | None, with_scipy: bool = True) -> Iterator[None]:
    """Set this process's share of the cores for a while. None keeps the present share.

    Work that never calls `scipy.linalg` can save its slow import.
    """
    global _share
    before, _share = _share, count or thread_count()
    try:
        with blas_threads(1, with_scipy):
            yield
    finally:
        _share = before


@contextmanager
def blas_threads(count: int | None = None, with_scipy: bool = True) -> Iterator[None]:
    """Let BLAS and LAPACK use `count` threads, by default the whole share."""
    global _blas
    count = count or thread_count()
    if count == _blas:
        yield
        return
    before, _blas = _blas, count
    try:
        with _controller(with_scipy).limit(limits=count, user_api="blas"):
            yield
    finally:
        _blas = before


def map_tiles(work: Callable[[int, int], T], n: int, tile: int) -> Iterator[T]:
    """Yield work(start, stop) for each tile of range(n), in order, with few results held at a time."""
    threads = thread_count() if n > tile else 1
    bounds = ((start, min(start + tile, n)) for start in range(0, n, tile))
    if threads == 1:
        yield from (work(*pair) for pair in bounds)
        return
    with blas_threads(1), ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[T]] = deque()
        for pair in bounds:
            pending.append(pool.submit(work, *pair))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@functools.cache
def _controller(with_scipy: bool) -> Any:
    import numpy as np
    from threadpoolctl import ThreadpoolController

    if with_scipy:
        import scipy.linalg  # SciPy has a BLAS of its own, which must be loaded to be found
    if threads_under_ulimits():
        # OpenBLAS takes its buffer at its first large call and keeps it. If it cannot, it tries for ever.
        check_memory(_BLAS_BUFFERS, "linear algebra", "Raise the limit")
        square = np.ones((256, 256))
        product = square @ square
        if with_scipy:
            scipy.linalg.blas.dgemm(1.0, square, product)
    return ThreadpoolController()


@functools.cache
def _quota() -> int:
    """The cores that a container's quota pays for."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return 1 << 30
