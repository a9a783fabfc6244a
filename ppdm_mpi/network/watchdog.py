"""Ends a job in which a rank has stalled.

Ranks form a ring, and each sends the next a sign of life from a thread of its own, but only while it is
computing or waiting for messages. So a long factorisation is alive, and a stopped process or a read that
never returns is not. A rank that is alone watches itself.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from ppdm_mpi.network import world
from ppdm_mpi.network.deadline import end_process, name_rank, ticks
from ppdm_mpi.network.link import Link

#: The share of one core that counts as a sign of life.
_WORK = 0.005


class Watchdog:
    """`whereabouts` gives this rank's current site, if it has any, and that site's phase."""

    def __init__(
        self, link: Link | None, timeout: float, sites: int, whereabouts: Callable[[], tuple[int | None, str]]
    ) -> None:
        self._timeout = timeout
        self._interval = min(1.0, timeout / 8)
        self._sites = sites
        self._whereabouts = whereabouts
        self._worked = 0.0
        self._finished = threading.Event()
        watch = self._watch_self if link is None else lambda: self._watch_ring(link)
        self._thread = threading.Thread(target=watch, name="ppdm watchdog", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._finished.set()
        if self._thread.is_alive():
            self._thread.join()

    def _watch_self(self) -> None:
        silent = 0.0
        for passed in ticks(self._finished, self._interval):
            silent = 0.0 if self._has_worked(passed) else silent + passed
            if silent > self._timeout:
                end_process(self._stalled(0, *self._whereabouts()))

    def _watch_ring(self, link: Link) -> None:
        watched = (link.rank - 1) % link.size
        site, phase = watched if watched < self._sites else None, "starting"
        silent = idle = 0.0
        told = None
        for passed in ticks(self._finished, self._interval):
            silent += passed
            idle += passed
            for site, phase, their_idle in link.take_beats():  # noqa: B007 - the newest is kept
                silent, idle = 0.0, min(idle, their_idle + passed)
            # `idle` is the time since any rank was known to be busy. It travels round the ring.
            idle_since = link.idle_since
            idle = min(idle, 0.0 if idle_since is None else time.monotonic() - idle_since)
            state = (link.polled, self._whereabouts())
            if self._has_worked(passed) or state != told:
                told = state
                link.beat([*state[1], idle])
            if silent > self._timeout:
                end_process(self._stalled(watched, site, phase), world.abort)
            if idle > self._timeout + self._interval * (link.size + 4):
                end_process(
                    f"every rank has waited for {self._timeout:g} s, rank {link.rank} while "
                    f"{state[1][1]}. Were they all given the same command?",
                    world.abort,
                )

    def _has_worked(self, seconds: float) -> bool:
        """Whether the process's other threads have computed in the `seconds` since the last call."""
        before, self._worked = self._worked, time.process_time() - time.thread_time()
        return self._worked - before > _WORK * seconds

    def _stalled(self, rank: int, site: int | None, phase: str) -> str:
        return f"{name_rank(rank, site)} has stalled while {phase}: no sign of life for {self._timeout:g} s"
