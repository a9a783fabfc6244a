"""Runs one program at every site, under a launcher or in one process, and ends it on all ranks together."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from ppdm_mpi.errors import PeerFailed, PpdmError, Stopped, explained
from ppdm_mpi.jobs.console import print_warning, showing_progress, without_repeats
from ppdm_mpi.jobs.edges import read_edges
from ppdm_mpi.maths.threads import core_share, use_threads
from ppdm_mpi.network import stop, world
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.link import Link, Notice, Traffic
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.scheduler import Scheduler
from ppdm_mpi.network.site import Site
from ppdm_mpi.network.watchdog import Watchdog
from ppdm_mpi.protocols.checkpoints import report_positions
from ppdm_mpi.protocols.federation import Federation, Policy
from ppdm_mpi.protocols.policy import GRAPHS
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.checkpoints import FolderCheckpoint

T = TypeVar("T")

#: Seconds that a failed job waits for busy ranks to notice, before it has the launcher end them.
GRACE = 2.0


@dataclass(frozen=True)
class RunOptions:
    """How a job runs, whatever it computes."""

    seed: int = 0
    graph: str | None = None
    privacy: str = "masks"
    min_rows: int = 5
    step: str = "chebyshev"
    breach: float = 1e-6
    ledger: PathLike | None = None
    checkpoint: PathLike | None = None
    timeout: float = 300.0
    threads: int | None = None
    quiet: bool = True
    #: An mpi4py communicator. By default, the launcher's world, if a launcher started the process.
    comm: Any = None
    #: Run all sites in this process, even under a launcher.
    alone: bool = False
    on_warning: Callable[[str], None] = print_warning
    on_send: Callable[[Message], None] | None = None

    def policy(self, count: int) -> Policy:
        """The policy for `count` sites. A graph that is not one of the built-in names is a file of edges."""
        graph = self.graph if self.graph is None or self.graph in GRAPHS else read_edges(self.graph, count)
        return Policy(self.privacy, graph, self.seed, self.min_rows, self.step, self.breach)


@dataclass
class Outcome(Generic[T]):
    """What one rank knows after a run."""

    results: dict[int, T]
    seconds: dict[str, float]
    disclosure: list[str]
    traffic: Traffic = field(default_factory=Traffic)

    @property
    def leads(self) -> bool:
        """Whether this rank hosts site 0, and so prints the results."""
        return 0 in self.results


def run_sites(
    count: int, program: Callable[[Federation], Awaitable[T]], options: RunOptions | None = None
) -> Outcome[T]:
    """Run `program` at `count` sites. Every rank must call this; if it raises on one, it raises on all."""
    options = options or RunOptions()
    comm = None if options.alone else world.communicator() if options.comm is None else options.comm
    ledger = Ledger(options.ledger)
    link = Link(comm, ledger) if comm is not None and comm.size > 1 else None
    scheduler = Scheduler(
        count,
        link,
        ledger,
        on_warning=without_repeats(options.on_warning),
        on_send=options.on_send,
        must_stop=lambda: options.checkpoint is not None and stop.requested(),
    )
    threads = core_share(link.ranks_on_my_cores(busy=bool(scheduler.sites)) if link else 1)
    watchdog = Watchdog(link, options.timeout, scheduler.whereabouts) if link else None
    results: dict[int, T] = {}
    failure = None
    try:
        with ExitStack() as stack:
            if watchdog:
                watchdog.start()
            stack.enter_context(use_threads(options.threads or threads))
            if not options.quiet and 0 in scheduler.sites:
                stack.enter_context(showing_progress(lambda: scheduler.current))
            results = _run_hosted(scheduler, count, program, options)
    except (Exception, KeyboardInterrupt) as error:
        failure = explained(error, scheduler.whereabouts()[1])
    if link:
        # A caller's own script may want to go on after the error, which an abort would not allow.
        patience = GRACE if options.comm is None else options.timeout
        failure = _end_together(link, watchdog, failure, scheduler.whereabouts()[1], patience)
    ledger.end(failure.status if failure else 0)
    if failure:
        raise failure
    seconds = {phase: spent for phase, spent in scheduler.seconds.items() if phase != "starting"}
    return Outcome(results, seconds, ledger.disclosure.get(0, []), link.traffic if link else Traffic())


def fail_together(error: PpdmError) -> PpdmError:
    """End all ranks over an error that this one met before its run began. Returns the error to report."""
    try:
        comm = world.communicator()
    except PpdmError as unjoined:
        return unjoined
    if comm is None:
        return error
    link = Link(comm, Ledger())
    link.ranks_on_my_cores(busy=False)  # a collective that the other ranks' `run_sites` is about to make
    return _end_together(link, None, error, "starting", GRACE) or error


def _run_hosted(
    scheduler: Scheduler, count: int, program: Callable[[Federation], Awaitable[T]], options: RunOptions
) -> dict[int, T]:
    policy = options.policy(count)
    policy.check(count)
    settings = {"sites": count, **asdict(policy)}
    scheduler.ledger.begin(list(scheduler.sites), count, settings)
    checkpoints = []

    async def at_site(site: Site) -> T:
        if options.checkpoint is None:
            return await program(Federation(site, policy))
        checkpoint = FolderCheckpoint(options.checkpoint, site.index, settings)
        checkpoints.append(checkpoint)
        site.on_enter = checkpoint.note_phase
        fed = Federation(site, policy, checkpoint)
        await report_positions(fed)
        return await program(fed)

    try:
        return scheduler.run(at_site)
    except Stopped:
        for checkpoint in checkpoints:
            checkpoint.flush()
        raise


def _end_together(
    link: Link, watchdog: Watchdog | None, failure: PpdmError | None, phase: str, patience: float
) -> PpdmError | None:
    """Wait for the other ranks, and settle which of those that failed speaks: the lowest."""
    mine = failure if failure and not (link.notices and isinstance(failure, (PeerFailed, Stopped))) else None
    if mine:
        link.announce_failure(mine.status, mine.site, phase)
    noticed: float | None = None

    def gravest() -> Notice:
        return min(link.notices, key=lambda notice: (notice.status == Stopped.status, notice.rank))

    def give_up() -> bool:
        nonlocal noticed
        # A rank that was asked to stop may need long to reach a point at which it can save.
        if not link.notices or gravest().status == Stopped.status:
            return False
        noticed = noticed or time.monotonic()
        return time.monotonic() - noticed > patience + (0 if gravest().rank == link.rank else GRACE)

    orderly = link.close(give_up)
    if watchdog:
        watchdog.stop()
    if orderly:
        link.free()
    if not link.notices:
        return None
    notice = gravest()
    if not orderly:
        world.abort_at_exit(notice.status)
    failure = mine if mine and mine.status == notice.status else notice.as_error()
    failure.speaks = notice.rank == link.rank
    return failure
