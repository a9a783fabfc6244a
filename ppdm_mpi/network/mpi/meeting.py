"""How the ranks meet: once for each run, and once more at the end of a command.

All ranks meet equally often. So a rank that fails outside a run can go straight to its next meeting, and
tell the others there, whether they have come for a run or for the end of the command.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ppdm_mpi.errors import PpdmError, explained
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.mpi import world
from ppdm_mpi.network.mpi.deadline import deadline
from ppdm_mpi.network.mpi.link import Link
from ppdm_mpi.network.mpi.ring import RingWatchdog
from ppdm_mpi.network.mpi.transport import GRACE, MpiTransport
from ppdm_mpi.network.transport import Connection
from ppdm_mpi.network.watchdog import TIMEOUT, Whereabouts, end_process

#: Seconds that a rank which failed before any run waits for the others to start.
_WAIT_AFTER_EARLY_FAILURE = 30.0

#: The time-out and the number of sites of the last run that the launcher's world met for.
_last_run: tuple[float, int] | None = None


def connect(
    comm: Any,
    ledger: Ledger,
    timeout: float,
    sites: int,
    site: int | None,
    whereabouts: Whereabouts,
    warn: Callable[[str], None],
) -> Connection | None:
    """Meet the other ranks of `comm`, by default the launcher's world, for a run. None if there are none.

    A process that must be a certain `site` gets that rank in the transport, whatever its rank in `comm`.
    """
    link = _meet(comm, ledger, timeout, sites, site)
    if link is None:
        return None
    if link.rank == 0 and not link.allows_threads:
        warn("this MPI library allows no threads, so a stalled rank will go unnoticed")
    # A script with its own communicator may want to go on after an error, which an abort would not allow.
    patience = GRACE if comm is None else timeout
    transport = MpiTransport(link, RingWatchdog(link, timeout, sites, whereabouts), patience)
    description = f"{link.size} ranks of {world.vendor()}"
    return Connection(transport, description, link.ranks_on_my_cores, link.traffic)


def end_command(failure: PpdmError | None) -> PpdmError | None:
    """End a command on all ranks, given this one's failure outside its runs. Returns the error to report."""
    if failure is None and _last_run is None:
        return None
    timeout, sites = _last_run or (_WAIT_AFTER_EARLY_FAILURE, 0)
    try:
        link = _meet(None, Ledger(), timeout, sites, failure=failure)
    except Exception as error:
        # The ranks cannot meet, and this one's own error is still the one to report.
        cannot_meet = explained(error, "meeting the other ranks")
        if cannot_meet.prints_here is None and world.started():
            world.abort_at_exit(1)
        failure = failure or cannot_meet
        failure.prints_here = cannot_meet.prints_here
        return failure
    if link is None:
        return failure
    watchdog = RingWatchdog(link, timeout, sites, lambda: (None, "finishing"))
    return MpiTransport(link, watchdog).finish(failure, "outside a run")


def leave(status: int) -> None:
    """At the end of a command: shut MPI down, if it runs, and exit."""
    world.leave(status, *_last_run or (TIMEOUT, 0))


def _meet(
    comm: Any,
    ledger: Ledger,
    timeout: float,
    sites: int,
    site: int | None = None,
    failure: PpdmError | None = None,
) -> Link | None:
    """If the others never come, the process ends with `failure`, or else with the news that they did not."""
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
        return Link(comm, ledger, sites, site)
