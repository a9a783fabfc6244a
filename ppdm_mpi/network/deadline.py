"""Bounds the waits in which ranks cannot exchange signs of life: before a run, between two, and after."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ppdm_mpi.network.launchers import launcher

#: Seconds without a sign of life after which a rank counts as stalled, unless the user says otherwise.
TIMEOUT = 300.0
#: Seconds that ranks may always take to meet, however short the time-out: a slow start is not a stall.
LEAST_PATIENCE = 10.0
_TICK = 0.25


def ticks(finished: threading.Event, interval: float) -> Iterator[float]:
    """The seconds passed, at intervals until `finished`. Time spent suspended does not count."""
    last = time.monotonic()
    while not finished.wait(interval):
        now = time.monotonic()
        yield min(now - last, 3 * interval)
        last = now


def name_rank(rank: int, site: int | None) -> str:
    return f"rank {rank}" if site is None else f"site {site} (rank {rank})"


def end_process(cause: str, abort: Callable[[int], object] = os._exit) -> None:
    """Exit at once, whatever the main thread is doing. The launcher then ends the other ranks.

    While MPI runs, `abort` should be its own: srun can leave the others running after a mere exit.
    """
    sys.stderr.write(f"Error: {cause}\n")
    sys.stderr.flush()
    # A launcher that is cleaning up may drop output that it has not yet read.
    time.sleep(0.1)
    abort(1)


@contextmanager
def deadline(
    timeout: float, phase: str, sites: int, end: Callable[[str], None] = end_process
) -> Iterator[None]:
    """Call `end` with the cause if the block, which waits for all ranks, outlasts `timeout`."""
    finished = threading.Event()

    def watch() -> None:
        # Low ranks go first, so that usually only one speaks.
        waited = -0.4 * min(launcher().rank, 5)
        for passed in ticks(finished, _TICK):
            waited += passed
            if waited > timeout and (stopped := _stopped_ranks()):
                who = name_rank(stopped[0], stopped[0] if stopped[0] < sites else None)
                end(f"{who} has stalled while {phase}: no sign of life for {timeout:g} s")
            elif waited > (patience := max(timeout, LEAST_PATIENCE)):
                end(
                    f"a rank has stalled or exited while {phase}: rank {launcher().rank} has waited "
                    f"{patience:g} s for it. If it is merely slow, raise --timeout"
                )

    thread = threading.Thread(target=watch, name="ppdm deadline", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _stopped_ranks() -> list[int]:
    """The ranks that this node's launcher started and that Linux shows as stopped."""
    ranks = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent = stat.read_bytes().rpartition(b")")[2].split()[:2]
            if int(parent) == os.getppid() and state in b"Tt":
                settings = os.fsdecode(stat.with_name("environ").read_bytes()).split("\0")
                sibling = launcher(dict(setting.partition("=")[::2] for setting in settings))
                ranks += [sibling.rank] if sibling.name else []
    return sorted(ranks)
