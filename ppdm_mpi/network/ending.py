"""How ranks meet for a run and end it together, so that one message is printed and none is left waiting.

Every rank makes the same number of links: one for each run, and for a command one more at its end. So a
rank that fails outside a run can make its next link at once, and tell the others wherever they make theirs.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from ppdm_mpi.errors import PeerFailed, PpdmError, Stopped, explained
from ppdm_mpi.network import world
from ppdm_mpi.network.deadline import TIMEOUT, deadline, end_process
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.link import Link, Notice
from ppdm_mpi.network.watchdog import Watchdog

#: Seconds that a failed job waits for busy ranks to notice, before it has the launcher end them.
GRACE = 2.0
#: Seconds that a rank which failed before any run waits for the others to start.
_FAILED_START = 30.0

#: The time-out and the number of sites of the last run that the launcher's world met for.
_last_run: tuple[float, int] | None = None


def meet(
    comm: Any, ledger: Ledger, timeout: float, sites: int, failure: PpdmError | None = None
) -> Link | None:
    """A link to the other ranks of `comm`, by default of the launcher's world. None if there are none."""
    global _last_run

    def end(cause: str) -> None:
        end_process(f"{failure or cause}", world.abort)

    phase = "starting" if _last_run is None else "outside a run"
    if comm is None:
        comm = world.communicator(timeout, sites, lambda cause: end_process(f"{failure or cause}"))
        _last_run = comm and (timeout, sites)
    if comm is None or comm.size == 1:
        return None
    with deadline(timeout, phase, sites, end):
        return Link(comm, ledger, hosts_sites=comm.rank < sites)


def end_run(
    link: Link, watchdog: Watchdog, failure: PpdmError | None, phase: str, patience: float = GRACE
) -> PpdmError | None:
    """Wait for the other ranks, and settle which of those that failed speaks: the lowest."""
    mine = failure if failure and not (link.notices and isinstance(failure, (PeerFailed, Stopped))) else None
    if mine:
        link.announce_failure(mine.status, mine.site, phase)
    orderly = link.close(_out_of_patience(link, patience))
    watchdog.stop()
    if orderly:
        link.free()
    if not link.notices:
        return None
    notice = _gravest(link)
    if not orderly:
        world.abort_at_exit(notice.status)
    failure = mine if mine and mine.status == notice.status else notice.as_error()
    failure.prints_here = notice.rank == link.rank
    return failure


def end_command(failure: PpdmError | None) -> PpdmError | None:
    """End a command on all ranks, given what this one met outside its runs. Returns the error to report."""
    if failure is None and _last_run is None:
        return None
    timeout, sites = _last_run or (_FAILED_START, 0)
    try:
        link = meet(None, Ledger(), timeout, sites, failure)
    except Exception as error:
        # The ranks cannot meet, and this one's own error is still the one to report.
        unjoined = explained(error, "meeting the other ranks")
        if unjoined.prints_here is None and world.started():
            world.abort_at_exit(1)
        failure = failure or unjoined
        failure.prints_here = unjoined.prints_here
        return failure
    if link is None:
        return failure
    watchdog = Watchdog(link, timeout, sites, lambda: (None, "finishing"))
    if link.allows_threads:
        watchdog.start()
    return end_run(link, watchdog, failure, "outside a run")


def leave(status: int) -> None:
    """At the end of a command: shut MPI down, if it runs, and exit."""
    world.leave(status, *_last_run or (TIMEOUT, 0))


def _gravest(link: Link) -> Notice:
    return min(link.notices, key=lambda notice: (notice.status == Stopped.status, notice.rank))


def _out_of_patience(link: Link, patience: float) -> Callable[[], bool]:
    noticed: float | None = None

    def give_up() -> bool:
        nonlocal noticed
        # A rank that was asked to stop may need long to reach a point at which it can save.
        if not link.notices or _gravest(link).status == Stopped.status:
            return False
        noticed = noticed or time.monotonic()
        # The rank that speaks gives up first, even if it was the last to fail.
        return time.monotonic() - noticed > patience + (0 if _gravest(link).rank == link.rank else 2 * GRACE)

    return give_up
