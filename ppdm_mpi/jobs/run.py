"""Runs one program at every site, in this process or with others, and ends it in all of them together."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from ppdm_mpi.errors import Stopped, explained
from ppdm_mpi.federation.checkpoint_folder import FolderCheckpoint
from ppdm_mpi.federation.consent import NOTHING_TO_SAVE, DryRun
from ppdm_mpi.federation.resuming import agree_on_resume_point
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.statement import statement, summary
from ppdm_mpi.jobs.connecting import SEEN_BY_BROKER, asked_to_stop, connect
from ppdm_mpi.jobs.console import showing_progress, without_repeats
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.places import Place, find_place
from ppdm_mpi.jobs.policies import read_policy, spending_record
from ppdm_mpi.jobs.ranks import compare_ranks
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.scheduler import Scheduler
from ppdm_mpi.network.site import Site
from ppdm_mpi.network.transport import Traffic, Transport
from ppdm_mpi.numerics.threads import core_share, use_threads

T = TypeVar("T")


@dataclass
class RunResult(Generic[T]):
    """What one rank knows after a run."""

    results: dict[int, T]
    seconds: dict[str, float]
    #: What this rank's first site says that the run revealed.
    disclosure: list[str]
    traffic: Traffic = field(default_factory=Traffic)
    #: Whether this rank prints and writes the result: that of site 0 does, and over a broker every one.
    leads: bool = True
    #: The number of sites. With a roster it is not the number of files.
    sites: int = 1
    names: tuple[str, ...] | None = None
    #: The gist of `disclosure`.
    shared: str = ""

    @property
    def result(self) -> T:
        """The result of this rank's first site."""
        return self.results[min(self.results)]


def run_sites(
    sites: int | Sources, program: Callable[[Federation], Awaitable[T]], options: RunOptions | None = None
) -> RunResult[T]:
    """Run `program` at every site. Every rank must call this; if it raises on one, it raises on all.

    `sites` is their number, or their files. A dry run ends by raising `DryRun`.
    """
    options = options or RunOptions()
    place = find_place(sites, options)
    names = place.names(options)
    ledger = Ledger(options.ledger)
    warn = without_repeats(options.on_warning)
    scheduler: Scheduler | None = None
    hosted: list[Federation] = []

    def whereabouts() -> tuple[int | None, str]:
        return scheduler.whereabouts() if scheduler else (None, "starting")

    connection = connect(place, options, ledger, whereabouts)
    transport = connection.transport
    leads = transport.rank == 0 or connection.company.own_users
    scheduler = Scheduler(
        place.count,
        transport,
        ledger,
        on_warning=warn,
        on_send=options.on_send,
        must_stop=lambda: asked_to_stop(options) and all(fed.checkpoint.enabled for fed in hosted),
        company=connection.company._replace(names=names),
    )
    results: dict[int, Any] = {}
    failure = None
    try:
        with ExitStack() as stack:
            threads = options.threads or core_share(connection.ranks_on_my_cores)
            stack.enter_context(use_threads(threads))
            if leads and not options.quiet:
                layout = connection.description and f"{connection.description}, threads each: {threads}"
                stack.enter_context(showing_progress(lambda: scheduler.current, layout))
            results = _run_hosted(scheduler, transport, place, program, options, hosted)
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if transport.size == 1 and not isinstance(error, Exception):
            transport.finish(None, whereabouts()[1])
            ledger.end(1)
            raise
        failure = explained(error, whereabouts()[1])
    failure = transport.finish(failure, whereabouts()[1])
    if failure and names and failure.site is not None and failure.site < len(names):
        failure.site_name = names[failure.site]
    ledger.end(failure.status if failure else 0)
    if failure:
        raise failure
    for result in results.values():
        if isinstance(result, DryRun):
            raise DryRun(result.review, leads)
    seconds = {phase: spent for phase, spent in scheduler.seconds.items() if phase != "starting"}
    log = ledger.entries[min(results, default=0)]
    return RunResult(
        results, seconds, statement(log), connection.traffic, leads, place.count, names, summary(log)
    )


def _run_hosted(
    scheduler: Scheduler,
    transport: Transport,
    place: Place,
    program: Callable[[Federation], Awaitable[T]],
    options: RunOptions,
    hosted: list[Federation],
) -> dict[int, T | DryRun]:
    """Each site's handle is added to `hosted`."""
    count = place.count
    terms = options.terms(count)
    terms.check(count)
    settings = {"sites": count, **asdict(terms)}
    folder = None if options.dry_run else options.checkpoint
    for index in scheduler.sites:
        Guard.run_folders(index, options.ledger, options.checkpoint)
    # A checkpoint is not tied to the roster, so that a run can resume with new keys or another transport.
    study = {"roster": place.roster.fingerprint, "names": place.roster.names} if place.roster else {}
    if options.study:
        study["study"] = options.study
    scheduler.ledger.begin(list(scheduler.sites), count, settings | study)
    alike = {**settings, "dry_run": options.dry_run, "use of a checkpoint": folder is not None}
    for message in compare_ranks(transport, scheduler.ledger, alike, place.files, scheduler.company):
        scheduler.sites[message.to].deliver(message)

    async def at_site(site: Site) -> T | DryRun:
        policy = read_policy(options.policy_file, site.index)
        checkpoint = None if folder is None else FolderCheckpoint(folder, site.index, settings)
        fed = Federation(site, terms, checkpoint, policy, options.dry_run)
        hosted.append(fed)
        if record := spending_record(policy, site.index, options):
            site.ledger.spending_records[site.index] = record
        if options.broker is not None:
            fed.door.record(SEEN_BY_BROKER)
        if checkpoint:
            site.on_enter = checkpoint.note_phase
            await agree_on_resume_point(fed)
        try:
            return await program(fed)
        except DryRun as ended:
            if options.checkpoint is not None and not ended.review.plan.resumable:
                site.announce(NOTHING_TO_SAVE)
            return ended

    try:
        return scheduler.run(at_site)
    except Stopped:
        for fed in hosted:
            fed.checkpoint.flush()
        raise
