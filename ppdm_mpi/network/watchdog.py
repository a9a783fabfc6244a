"""Notices that this process has stalled, and ends it.

A process is alive while it uses the processor. So a long factorisation is no stall, but a read that never
returns is one.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

#: Seconds without a sign of life after which a rank counts as stalled, unless the user says otherwise.
TIMEOUT = 300.0
#: The share of one core that counts as a sign of life.
WORKING_SHARE = 0.005

#: Gives the site that this process is running, if it has any, and that site's phase.
Whereabouts = Callable[[], tuple[int | None, str]]


class StallWatchdog:
    """A thread that ends the process once it has done no work for `timeout` seconds."""

    def __init__(self, timeout: float, whereabouts: Whereabouts) -> None:
        self._timeout = timeout
        self._interval = min(1.0, timeout / 8)
        self._whereabouts = whereabouts
        self._processor_seconds = 0.0
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="ppdm watchdog", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._finished.set()
        if self._thread.is_alive():
            self._thread.join()

    def _watch(self) -> None:
        silent = 0.0
        for passed in ticks(self._finished, self._interval):
            silent = 0.0 if self._has_worked(passed) else silent + passed
            if silent > self._timeout:
                end_process(stalled(0, *self._whereabouts(), self._timeout))

    def _has_worked(self, seconds: float) -> bool:
        """Whether the process's other threads have computed in the `seconds` since the last call."""
        before, self._processor_seconds = self._processor_seconds, time.process_time() - time.thread_time()
        return self._processor_seconds - before > WORKING_SHARE * seconds


def ticks(finished: threading.Event, interval: float) -> Iterator[float]:
    """The seconds passed, at intervals until `finished`. Time spent suspended does not count."""
    last = time.monotonic()
    while not finished.wait(interval):
        now = time.monotonic()
        yield min(now - last, 3 * interval)
        last = now


def stalled(rank: int, site: int | None, phase: str, timeout: float) -> str:
    who = f"rank {rank}" if site is None else f"site {site} (rank {rank})"
    return f"{who} has stalled while {phase}: no sign of life for {timeout:g} s"


def end_process(cause: str, abort: Callable[[int], object] = os._exit) -> None:
    """Print the cause and exit at once, whatever the main thread is doing.

    A launcher then ends the other ranks. While MPI runs, pass its own `abort`: srun can leave the others
    running after a plain exit.
    """
    sys.stderr.write(f"Error: {cause}\n")
    sys.stderr.flush()
    # A launcher that is cleaning up may drop output that it has not yet read.
    time.sleep(0.1)
    abort(1)
