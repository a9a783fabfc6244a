"""Runs one program at every site, under a launcher or in one process, and ends it on all ranks together."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from ppdm_mpi.errors import Stopped, explained
from ppdm_mpi.federation.consent import DryRun
from ppdm_mpi.federation.resuming import agree_on_resume_point
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.statement import statement
from ppdm_mpi.jobs.console import showing_progress, without_repeats
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.policies import read_policy
from ppdm_mpi.jobs.ranks import compare_ranks
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.maths.threads import core_share, use_threads
from ppdm_mpi.network import stop
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.mpi import meeting
from ppdm_mpi.network.scheduler import Scheduler
from ppdm_mpi.network.site import Site
from ppdm_mpi.network.transport import Alone, Connection, Traffic, Transport
from ppdm_mpi.network.watchdog import StallWatchdog, Whereabouts
from ppdm_mpi.storage.checkpoints import FolderCheckpoint

T = TypeVar("T")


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
    sites: int | Sources, program: Callable[[Federation], Awaitable[T]], options: RunOptions | None = None
) -> Outcome[T]:
    """Run `program` at every site. Every rank must call this; if it raises on one, it raises on all.

    `sites` is their number, or their files. A dry run ends by raising `DryRun`.
    """
    options = options or RunOptions()
    count, sources = (sites.count, sites) if isinstance(sites, Sources) else (sites, None)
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
    results: dict[int, Any] = {}
    failure = None
    try:
        with ExitStack() as stack:
            threads = options.threads or core_share(connection.ranks_on_my_cores)
            stack.enter_context(use_threads(threads))
            if not options.quiet and 0 in scheduler.sites:
                layout = connection.description and f"{connection.description}, threads each: {threads}"
                stack.enter_context(showing_progress(lambda: scheduler.current, layout))
            results = _run_hosted(scheduler, transport, count, sources, program, options)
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
    for result in results.values():
        if isinstance(result, DryRun):
            raise DryRun(result.review, leads=0 in results)
    seconds = {phase: spent for phase, spent in scheduler.seconds.items() if phase != "starting"}
    disclosure = statement(ledger.entries[min(results, default=0)])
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
    scheduler: Scheduler,
    transport: Transport,
    count: int,
    sources: Sources | None,
    program: Callable[[Federation], Awaitable[T]],
    options: RunOptions,
) -> dict[int, T | DryRun]:
    terms = options.terms(count)
    terms.check(count)
    settings = {"sites": count, **asdict(terms)}
    scheduler.ledger.begin(list(scheduler.sites), count, settings)
    folder = None if options.dry_run else options.checkpoint
    alike = {**settings, "dry_run": options.dry_run, "use of a checkpoint": folder is not None}
    for message in compare_ranks(transport, scheduler.ledger, alike, sources):
        scheduler.sites[message.to].deliver(message)
    checkpoints = []

    async def at_site(site: Site) -> T | DryRun:
        policy = read_policy(options.policy_file, site.index)
        checkpoint = None if folder is None else FolderCheckpoint(folder, site.index, settings)
        fed = Federation(site, terms, checkpoint, policy, options.dry_run)
        if checkpoint:
            checkpoints.append(checkpoint)
            site.on_enter = checkpoint.note_phase
            await agree_on_resume_point(fed)
        try:
            return await program(fed)
        except DryRun as ended:
            return ended

    try:
        return scheduler.run(at_site)
    except Stopped:
        for checkpoint in checkpoints:
            checkpoint.flush()
        raise
