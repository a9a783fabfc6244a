"""Runs one program at every site, under a launcher or in one process, and ends it on all ranks together."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from ppdm_mpi.errors import FederationError, Stopped, explained
from ppdm_mpi.federation.checkpoints import agree_on_resume_point
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import GRAPHS, Terms
from ppdm_mpi.jobs.console import print_warning, showing_progress, without_repeats
from ppdm_mpi.jobs.edges import read_edges
from ppdm_mpi.maths.threads import core_share, use_threads
from ppdm_mpi.network import stop
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.mpi import meeting
from ppdm_mpi.network.scheduler import Scheduler
from ppdm_mpi.network.site import Site
from ppdm_mpi.network.transport import Alone, Connection, Traffic
from ppdm_mpi.network.watchdog import TIMEOUT, StallWatchdog, Whereabouts
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.checkpoints import FolderCheckpoint

T = TypeVar("T")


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
    timeout: float = TIMEOUT
    threads: int | None = None
    quiet: bool = True
    #: An mpi4py communicator. By default, the launcher's world, if a launcher started the process.
    comm: Any = None
    #: Run all sites in this process, even under a launcher.
    alone: bool = False
    on_warning: Callable[[str], None] = print_warning
    on_send: Callable[[Message], None] | None = None

    def terms(self, count: int) -> Terms:
        """The terms for `count` sites. A graph that is not one of the built-in names is a file of edges."""
        graph = self.graph if self.graph is None or self.graph in GRAPHS else read_edges(self.graph, count)
        return Terms(self.privacy, graph, self.seed, self.min_rows, self.step, self.breach)


@dataclass
class Outcome(Generic[T]):
    """What one rank knows after a run."""

    results: dict[int, T]
    seconds: dict[str, float]
    #: What this rank's first site says that the run revealed.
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
    if not 0 < options.timeout < math.inf:
        raise FederationError(
            f"the time-out must be a number of seconds above zero, and is {options.timeout}"
        )
    ledger = Ledger(options.ledger)
    warn = without_repeats(options.on_warning)
    scheduler: Scheduler | None = None

    def whereabouts() -> tuple[int | None, str]:
        return scheduler.whereabouts() if scheduler else (None, "starting")

    connection = _connect(count, options, ledger, whereabouts)
    transport = connection.transport
    scheduler = Scheduler(
        count,
        transport,
        ledger,
        on_warning=warn,
        on_send=options.on_send,
        must_stop=lambda: options.checkpoint is not None and stop.requested(),
    )
    results: dict[int, T] = {}
    failure = None
    try:
        with ExitStack() as stack:
            threads = options.threads or core_share(connection.ranks_on_my_cores)
            stack.enter_context(use_threads(threads))
            if not options.quiet and 0 in scheduler.sites:
                layout = connection.description and f"{connection.description}, threads each: {threads}"
                stack.enter_context(showing_progress(lambda: scheduler.current, layout))
            results = _run_hosted(scheduler, count, program, options)
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if transport.size == 1 and not isinstance(error, Exception):
            transport.finish(None, whereabouts()[1])
            ledger.end(1)
            raise
        failure = explained(error, whereabouts()[1])
    failure = transport.finish(failure, whereabouts()[1])
    ledger.end(failure.status if failure else 0)
    if failure:
        raise failure
    seconds = {phase: spent for phase, spent in scheduler.seconds.items() if phase != "starting"}
    disclosure = ledger.disclosure.get(min(results, default=0), [])
    return Outcome(results, seconds, disclosure, connection.traffic)


def _connect(count: int, options: RunOptions, ledger: Ledger, whereabouts: Whereabouts) -> Connection:
    if options.alone:
        return Connection(Alone())
    ranks = meeting.connect(options.comm, ledger, options.timeout, count, whereabouts, options.on_warning)
    # With no other ranks to free, a stall is no reason to end someone's script or notebook.
    return ranks or Connection(
        Alone(StallWatchdog(options.timeout, whereabouts) if stop.listening() else None)
    )


def _run_hosted(
    scheduler: Scheduler, count: int, program: Callable[[Federation], Awaitable[T]], options: RunOptions
) -> dict[int, T]:
    terms = options.terms(count)
    terms.check(count)
    settings = {"sites": count, **asdict(terms)}
    scheduler.ledger.begin(list(scheduler.sites), count, settings)
    checkpoints = []

    async def at_site(site: Site) -> T:
        if options.checkpoint is None:
            return await program(Federation(site, terms))
        checkpoint = FolderCheckpoint(options.checkpoint, site.index, settings)
        checkpoints.append(checkpoint)
        site.on_enter = checkpoint.note_phase
        fed = Federation(site, terms, checkpoint)
        await agree_on_resume_point(fed)
        return await program(fed)

    try:
        return scheduler.run(at_site)
    except Stopped:
        for checkpoint in checkpoints:
            checkpoint.flush()
        raise
