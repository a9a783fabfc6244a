"""Ends a job in which a rank has stalled.

Ranks form a ring, and each sends the next a sign of life from a thread of its own, but only while it is
computing or waiting for messages. So a long factorisation is alive, and a stopped process or a read that
never returns is not.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

from ppdm_mpi.network.link import Link

#: Processor seconds that count as a sign of life.
_WORK = 0.005


class Watchdog:
    """`whereabouts` gives this rank's current site, if it has any, and that site's phase."""

    def __init__(self, link: Link, timeout: float, whereabouts: Callable[[], tuple[int | None, str]]) -> None:
        self._link = link
        self._timeout = timeout
        self._interval = min(1.0, timeout / 8)
        self._whereabouts = whereabouts
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="ppdm watchdog", daemon=True)

    def start(self) -> None:
        if self._link.allows_threads:
            self._thread.start()

    def stop(self) -> None:
        self._finished.set()
        if self._thread.is_alive():
            self._thread.join()

    def _watch(self) -> None:
        link = self._link
        watched = (link.rank - 1) % link.size
        site, phase = watched, "starting"
        silent = idle = worked = polled = 0.0
        last = time.monotonic()
        while not self._finished.wait(self._interval):
            now = time.monotonic()
            # If this process was itself suspended, as when a whole job is, that time does not count.
            passed, last = min(now - last, 3 * self._interval), now
            silent += passed
            idle += passed
            for site, phase, their_idle in link.take_beats():  # noqa: B007 - the newest is kept
                silent, idle = 0.0, min(idle, their_idle)
            # `idle` is the time since any rank was known to be busy. It travels round the ring.
            idle_since = link.idle_since
            idle = min(idle, 0.0 if idle_since is None else now - idle_since)
            work = time.process_time() - time.thread_time()
            if link.polled != polled or work - worked > _WORK:
                polled, worked = link.polled, work
                link.beat([*self._whereabouts(), idle])
            if silent > self._timeout:
                who = f"rank {watched}" if site is None else f"site {site} (rank {watched})"
                self._end(f"{who} has stalled while {phase}: no sign of life for {self._timeout:g} s")
            if idle > self._timeout + self._interval * (link.size + 4):
                self._end(
                    f"every rank has waited for {self._timeout:g} s, this one while "
                    f"{self._whereabouts()[1]}. Were they all given the same command?"
                )

    def _end(self, cause: str) -> None:
        # The main thread may be deep in LAPACK, and the stalled rank will never join an orderly end.
        print(f"Error: {cause}", file=sys.stderr, flush=True)
        time.sleep(0.1)
        self._link.abort(1)
