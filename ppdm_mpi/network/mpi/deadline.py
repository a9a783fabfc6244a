"""Bounds the waits in which ranks cannot exchange signs of life: before a run, between two, and after."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ppdm_mpi.network.mpi.launchers import launcher
from ppdm_mpi.network.watchdog import end_process, stalled, ticks

#: Seconds that ranks may always take to meet, however short the time-out: a slow start is not a stall.
LEAST_PATIENCE = 10.0
_TICK = 0.25


@contextmanager
def deadline(
    timeout: float, phase: str, sites: int, end: Callable[[str], None] = end_process
) -> Iterator[None]:
    """Call `end` with the cause if the block, which waits for all ranks, outlasts `timeout`."""
    finished = threading.Event()

    def watch() -> None:
        # Higher ranks wait a little longer, so that usually only one prints the error.
        waited = -0.4 * min(launcher().rank, 5)
        for passed in ticks(finished, _TICK):
            waited += passed
            if waited > timeout and (stopped := _stopped_ranks()):
                end(stalled(stopped[0], stopped[0] if stopped[0] < sites else None, phase, timeout))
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
