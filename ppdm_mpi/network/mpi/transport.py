"""The transport between MPI ranks. It ends a run on all of them, so that exactly one prints the error."""

from __future__ import annotations

import time
from collections.abc import Callable

from ppdm_mpi.errors import PeerFailed, PpdmError, Stopped
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.mpi import world
from ppdm_mpi.network.mpi.link import Link, Notice
from ppdm_mpi.network.mpi.ring import RingWatchdog

#: Seconds that a failed job waits for busy ranks to notice, before it has the launcher end them.
GRACE = 2.0


class MpiTransport:
    """A link under watch. After a failure it waits `patience` seconds for busy ranks, then aborts the job."""

    def __init__(self, link: Link, watchdog: RingWatchdog, patience: float = GRACE) -> None:
        self.rank = link.rank
        self.size = link.size
        self._link = link
        self._watchdog = watchdog
        self._patience = patience
        if link.allows_threads:
            watchdog.start()

    def send(self, rank: int, message: Message) -> None:
        self._link.send(rank, message)

    def receive(self, wait: bool) -> list[Message]:
        return self._link.receive(wait)

    def finish(self, failure: PpdmError | None, phase: str) -> PpdmError | None:
        link = self._link
        # An error that only passes on another rank's notice is not announced again.
        own = None if link.notices and isinstance(failure, (PeerFailed, Stopped)) else failure
        if own:
            link.announce_failure(own.status, own.site, phase)
        orderly = link.close(self._out_of_patience())
        self._watchdog.stop()
        if orderly:
            link.free()
        if not link.notices:
            return None
        notice = self._leading_notice()
        if not orderly:
            world.abort_at_exit(notice.status)
        failure = own if own and own.status == notice.status else notice.as_error()
        failure.prints_here = notice.rank == self.rank
        return failure

    def _leading_notice(self) -> Notice:
        """The notice whose rank prints: a failure before a request to stop, and then the lowest rank."""
        return min(self._link.notices, key=lambda notice: (notice.status == Stopped.status, notice.rank))

    def _out_of_patience(self) -> Callable[[], bool]:
        """A function that says when to stop waiting for the other ranks."""
        noticed: float | None = None

        def give_up() -> bool:
            nonlocal noticed
            # A rank that was asked to stop may need long to reach a point at which it can save.
            if not self._link.notices or self._leading_notice().status == Stopped.status:
                return False
            noticed = noticed or time.monotonic()
            # The rank that prints gives up first, so that no other's abort cuts its message off.
            delay = 0 if self._leading_notice().rank == self.rank else 2 * GRACE
            return time.monotonic() - noticed > self._patience + delay

        return give_up
