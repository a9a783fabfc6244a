"""Everything that training does before it trains, going on past each problem so as to list them all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ppdm_mpi.data.numeric import Warn
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import FederationError, InputError, site_label
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import SITE_ZERO, Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.machines import describe_rank, rank_problems
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.methods.kernel.sizes import default_basis_size
from ppdm_mpi.network.mpi import world
from ppdm_mpi.numerics.memory import available_bytes
from ppdm_mpi.privacy.noise import colluders_for
from ppdm_mpi.privacy.rows import HEADER, check_schema, encode_rows, reading_options, rows_under
from ppdm_mpi.registry import METHODS
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.agreement import negotiation
from ppdm_mpi.study.agreement.near_copies import without_near_copies
from ppdm_mpi.study.agreement.negotiation import Agreed, Negotiation, no_features
from ppdm_mpi.study.checks import suspicions
from ppdm_mpi.study.checks.private_reading import losses
from ppdm_mpi.study.method import NoisyMethod
from ppdm_mpi.study.settings import Settings

Report = Callable[[InputError], None]


_FOUND = (
    "All sites learned the federation's numbers of problems and of warnings about suspect data, and whether "
    "the check passed."
)
PROBLEMS = Release("problems", _FOUND)
VERDICT = Release("verdict", _FOUND, "public")
RANKS = Release(
    "problem counts, versions and memory",
    "Site 0 learned how many problems each site has, and each rank's software versions, free memory, memory "
    "needed and, under MPI, node name. The need is rounded up to a power of two, and so gives a rough size "
    "of large sites.",
    "public",
    SITE_ZERO,
)


@dataclass(frozen=True)
class Findings:
    """What site 0 knows of the whole job. It holds no site's own cells."""

    sites: int
    #: The launcher, the number of ranks and the MPI library.
    environment: dict[str, Any]
    #: For each rank with a site: `rank`, `node`, `versions`, `kernel`, and in bytes `free`, `needed` and
    #: `needed_exact`. Over a broker there is no node, and only site 0 knows of other ranks.
    ranks: list[dict[str, Any]]
    #: The number of problems of each site that has any of its own.
    site_problems: dict[int, int]
    #: None if a problem kept the sites from agreeing.
    rows: int | None
    schema: Schema | None
    classes: dict[str, int]
    #: The warnings about suspect data that all sites together have had.
    suspicions: int = 0
    names: tuple[str, ...] | None = None


@dataclass
class Checked:
    """What one rank knows after a check."""

    ok: bool = True
    #: Those of this rank's own sites, which may quote their cells, and on rank 0 those of the federation.
    problems: list[str] = field(default_factory=list)
    #: Suspect data at this rank's own sites that would not stop training, and which `ok` ignores.
    warnings: list[str] = field(default_factory=list)
    #: On the rank that hosts site 0, and at every site over a broker.
    findings: Findings | None = None
    disclosure: list[str] = field(default_factory=list)


def check(
    sources: Sources,
    run: RunOptions | None = None,
    labelled: bool = True,
    basis_size: int | None = None,
    settings: Settings | None = None,
    output: PathLike | None = None,
) -> Checked:
    """Check all sites' files, for training with `settings`, and the ranks' software and memory.

    Every rank must call this. `output` is where training would write its model; nothing is written.
    """
    run, chosen = run or RunOptions(), settings or Settings(task=sources.columns.task)
    sources = replace(sources, columns=chosen.reading(sources.columns))
    private = chosen.epsilon is not None
    checked = Checked()
    found: list[InputError] = []
    held: dict[int, tuple[int, int]] = {}  # each hosted site's rows and bytes
    # Taken before any file is read, since the need includes the files.
    free = available_bytes()
    described = _environment(run, sources.count)
    suspect: dict[int, list[str]] = {}

    async def program(fed: Federation) -> None:
        site, own = fed.site, []

        def report(error: InputError) -> None:
            if not isinstance(error, FederationError):
                error.site, error.site_name = site.index, site.name
                own.append(error)
            elif site.index == 0 or site.own_users:
                found.append(error)

        alike = {
            "labelled": labelled,
            "epsilon": chosen.epsilon,
            **sources.columns.shared(),
        }
        releases = [HEADER] if private else [*negotiation.RELEASES, *suspicions.RELEASES]
        await consent(fed, Plan("check", [*releases, PROBLEMS, RANKS, VERDICT], alike), 0)
        if output is not None and (site.index == 0 or site.own_users):
            try:
                Guard(sources, run).file(output, "model")
            except InputError as error:
                report(error)
        doubts: list[str] = []
        if private:
            agreed, held[site.index] = None, (0, 0)
            await _check_private(fed, sources, chosen, labelled, report, doubts.append)
        else:
            agreed, held[site.index] = await _agree(fed, sources, chosen, labelled, report)
        usable = private or (agreed is not None and _is_trainable(fed, agreed, chosen, labelled, report))
        if agreed and usable:
            await suspicions.vet(fed, agreed.data, sources.columns, report, doubts.append)
            try:
                chosen.outcome.labelled(agreed.data, sources.columns.positive)
            except InputError as error:
                report(error)
        found.extend(own)
        suspect[site.index] = [f"{site_label(site.index, site.name)}: {text}" for text in doubts]
        # No site passes this sum before all have entered it, so `held` is then complete.
        faults, doubted = (await fed.sum_counts(PROBLEMS, [len(own), len(doubts)])).tolist()
        mine = None
        if site.index == min(held):
            shape = (agreed.rows, len(agreed.data.schema.features)) if agreed else (0, 0)
            landmarks = basis_size or chosen.basis_size or default_basis_size(Settings(), *shape, site.count)
            mine = describe_rank(site, described["mpi"], free, list(held.values()), landmarks)
        told = await fed.gather(RANKS, [len(own), mine]) or []
        by_rank = [about for _, about in told if about] or [mine]
        differences = await fed.broadcast(VERDICT, told and rank_problems(by_rank, site.announce))
        checked.ok = usable and not (faults or differences)
        if site.index == 0 or site.own_users:
            found.extend(map(FederationError, differences))
            schema = agreed.data.schema if agreed else None
            checked.findings = Findings(
                site.count,
                described | {"ranks": site.count} if site.own_users else described,
                by_rank,
                {index: count for index, (count, _) in enumerate(told) if count},
                agreed.rows if agreed else None,
                schema,
                agreed.counts[str(schema.label)] if agreed and schema and schema.classes else {},
                doubted,
                site.names,
            )

    sources.columns.declared  # noqa: B018 - without its schema file, nothing can be checked
    checked.disclosure = run_sites(sources, program, run).disclosure
    checked.problems = _in_order(found)
    checked.warnings = [text for _, texts in sorted(suspect.items()) for text in texts]
    return checked


def _environment(run: RunOptions, sites: int) -> dict[str, Any]:
    if run.broker is not None:
        return {"launcher": "broker", "mpi": None}
    comm = run.comm
    if comm is None and not run.alone:
        comm = world.communicator(run.timeout, sites)
    return world.describe() | {"ranks": 1 if comm is None or run.alone else comm.size}


async def _agree(
    fed: Federation, sources: Sources, settings: Settings, labelled: bool, report: Report
) -> tuple[Agreed | None, tuple[int, int]]:
    """The agreement, if it is reached, and this site's rows and the bytes that loading them takes."""
    try:
        table = read_site(sources, fed.site, fed.seed)
    except InputError as error:
        table = None
        report(FederationError(str(error)) if sources.simulated else error)
    fed.site.enter("checking the files")
    for_kernel = labelled and METHODS[settings.method].follows_smallest_class
    agreed = await Negotiation(fed, sources.columns, labelled, sources.simulated, report, for_kernel).run(
        table
    )
    if table is None:
        return agreed, (0, 0)
    if agreed and labelled:
        agreed = replace(agreed, data=await without_near_copies(fed, agreed.data))
    encoded = agreed.data.X.nbytes if agreed else table.numbers.nbytes
    return agreed, (len(table), encoded + max(encoded, table.numbers.nbytes))


def _is_trainable(
    fed: Federation, agreed: Agreed, settings: Settings, labelled: bool, report: Report
) -> bool:
    schema = agreed.data.schema
    try:
        if not schema.columns:
            raise no_features(fed)
        if labelled and not (schema.numeric or schema.time) and len(schema.classes) < 2:
            raise FederationError("all rows at all sites have one class, and a classifier needs at least two")
        METHODS[settings.method].check(settings, fed.terms.allow_row_sharing, has_basis=False)
        METHODS[settings.method].check_features(len(schema.features))
        settings.of_model.positive_among(schema.classes)
    except InputError as error:
        report(FederationError(error.cause))
        return False
    return True


async def _check_private(
    fed: Federation, sources: Sources, settings: Settings, labelled: bool, report: Report, warn: Warn
) -> None:
    """Refuse what `train --epsilon` would, and tell this site's user what that run would lose in silence."""
    sources = replace(sources, columns=replace(sources.columns, where=()))
    columns = reading_options(sources.columns)
    check_schema(columns, labelled)
    if isinstance(method := METHODS[settings.method], NoisyMethod):
        method.check_schema(settings, columns)
    colluders_for(fed, settings)
    table = read_site(replace(sources, columns=columns), fed.site, fed.seed)
    rows = await encode_rows(fed, table, columns, labelled)
    settings.positive_among(rows.schema.classes)
    if sources.simulated:  # the two readings would be dealt differently, so site 0 judges the whole file
        if fed.site.index:
            return
        table = read_table(sources.path(0), columns)
        rows = rows_under(rows.schema.layout, table, columns, labelled)
    try:
        whole = read_table(sources.path(fed.site.index), sources.columns)
        found = list(losses(table, rows, whole, rows_under(rows.schema.layout, whole, columns, labelled)))
    except InputError as error:
        found = [(error, True)]
    for loss, grave in found:
        if grave:
            report(loss)
        else:
            warn(str(loss))


def _in_order(errors: list[InputError]) -> list[str]:
    return [
        str(error) for error in sorted(errors, key=lambda error: -1 if error.site is None else error.site)
    ]
