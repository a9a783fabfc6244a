"""Ends a job in which a rank has stalled, or in which all ranks wait for each other.

Ranks form a ring. Each sends the next a heartbeat from a thread of its own, but only while it is computing or
waiting for messages. So a stopped process, which could not report its own stall, is named by its neighbour.
"""

from __future__ import annotations

import time

from ppdm_mpi.network.mpi import world
from ppdm_mpi.network.mpi.link import Link
from ppdm_mpi.network.watchdog import StallWatchdog, Whereabouts, end_process, stalled, ticks


class RingWatchdog(StallWatchdog):
    """Watches the previous rank of the ring. `sites` is the number of sites in the run."""

    def __init__(self, link: Link, timeout: float, sites: int, whereabouts: Whereabouts) -> None:
        super().__init__(timeout, whereabouts)
        self._link = link
        self._sites = sites

    def _watch(self) -> None:
        link = self._link
        watched = (link.rank - 1) % link.size
        site, phase = watched if watched < self._sites else None, "starting"
        # `silent` is the time since the watched rank's last heartbeat. `all_idle` is the time since any rank
        # was known to be busy: each heartbeat carries it one step round the ring.
        silent = all_idle = 0.0
        last_state = None
        for passed in ticks(self._finished, self._interval):
            silent += passed
            all_idle += passed
            for site, phase, their_idle in link.take_heartbeats():  # noqa: B007 - the newest is kept
                silent, all_idle = 0.0, min(all_idle, their_idle + passed)
            idle_since = link.idle_since
            all_idle = min(all_idle, 0.0 if idle_since is None else time.monotonic() - idle_since)
            own_site, own_phase = self._whereabouts()
            state = (link.last_poll, own_site, own_phase)
            if self._has_worked(passed) or state != last_state:
                last_state = state
                link.send_heartbeat([own_site, own_phase, all_idle])
            if silent > self._timeout:
                end_process(stalled(watched, site, phase, self._timeout), world.abort)
            if all_idle > self._timeout + self._interval * (link.size + 4):
                end_process(
                    f"every rank has waited for {self._timeout:g} s, rank {link.rank} while "
                    f"{own_phase}. Were they all given the same command?",
                    world.abort,
                )
