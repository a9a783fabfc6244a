"""Everything that training does before it trains, going on past each problem so as to list them all."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from ppdm_mpi import __version__
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import FederationError, InputError, site_label
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import SITE_ZERO, Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.maths import fused
from ppdm_mpi.maths.memory import available_bytes, basis_bytes, exact_module_bytes
from ppdm_mpi.network.mpi import world
from ppdm_mpi.network.site import Site
from ppdm_mpi.protocols import agreement
from ppdm_mpi.protocols.agreement import Agreed, Negotiation, no_features
from ppdm_mpi.protocols.checks import suspicions
from ppdm_mpi.protocols.supervised.census import default_basis_size
from ppdm_mpi.protocols.supervised.settings import Settings

_PACKAGES = ("numpy", "scipy", "pyarrow", "mpi4py", "cryptography", "h5py")
#: A rank's need follows from its rows, so only a power of two above it is told, and at least this.
_LEAST_TOLD = 16 << 20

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
    sources: Sources, run: RunOptions | None = None, labelled: bool = True, basis_size: int | None = None
) -> Checked:
    """Check all sites' files and the ranks' software and memory. Every rank must call this."""
    run = run or RunOptions()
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
            elif site.index == 0 or site.separate:
                found.append(error)

        settings = {"labelled": labelled, **agreement.shared_settings(sources.columns)}
        releases = [*agreement.RELEASES, *suspicions.RELEASES, PROBLEMS, RANKS, VERDICT]
        await consent(fed, Plan("check", releases, settings), 0)
        agreed, held[site.index] = await _agree(fed, sources, labelled, report)
        usable = agreed if agreed and agreed.data.schema.columns else None
        doubts: list[str] = []
        if usable:
            await suspicions.vet(fed, usable.data, sources.columns, report, doubts.append)
        found.extend(own)
        suspect[site.index] = [f"{site_label(site.index, site.name)}: {text}" for text in doubts]
        # No site passes this sum before all have entered it, so `held` is then complete.
        faults, doubted = (await fed.sum_counts(PROBLEMS, [len(own), len(doubts)])).tolist()
        mine = None
        if site.index == min(held):
            shape = (agreed.rows, len(agreed.data.schema.features)) if agreed else (0, 0)
            landmarks = basis_size or default_basis_size(Settings(), *shape, site.count)
            mine = _describe_rank(site, described["mpi"], free, list(held.values()), landmarks)
        told = await fed.gather(RANKS, [len(own), mine]) or []
        by_rank = [about for _, about in told if about] or [mine]
        differences = await fed.broadcast(VERDICT, told and _rank_problems(by_rank, site.announce))
        checked.ok = usable is not None and not (faults or differences)
        if site.index == 0 or site.separate:
            found.extend(map(FederationError, differences))
            schema = agreed.data.schema if agreed else None
            checked.findings = Findings(
                site.count,
                described | {"ranks": site.count} if site.separate else described,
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
    fed: Federation, sources: Sources, labelled: bool, report: Callable[[InputError], None]
) -> tuple[Agreed | None, tuple[int, int]]:
    """The agreement, if it is reached, and this site's rows and the bytes that loading them takes."""
    try:
        table = read_site(sources, fed.site, fed.seed)
    except InputError as error:
        table = None
        report(FederationError(str(error)) if sources.simulated else error)
    fed.site.enter("checking the files")
    agreed = await Negotiation(fed, sources.columns, labelled, sources.simulated, report).run(table)
    if agreed and not agreed.data.schema.columns:
        report(no_features(fed))
    if table is None:
        return agreed, (0, 0)
    encoded = agreed.data.X.nbytes if agreed else table.numbers.nbytes
    return agreed, (len(table), encoded + max(encoded, table.numbers.nbytes))


def _describe_rank(
    site: Site, mpi: str | None, free: int, held: list[tuple[int, int]], landmarks: int
) -> dict[str, Any]:
    data = sum(size for _, size in held)
    versions = {"ppdm-mpi": __version__, "Python": platform.python_version(), "MPI": mpi}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        # Sites are dealt to the ranks in turn, so a rank's first site has its number.
        "rank": site.index,
        "node": None if site.separate else platform.node(),
        "versions": versions,
        "kernel": fused.in_use(),
        "free": free,
        "needed": _rounded_up(data + basis_bytes(landmarks)),
        "needed_exact": _rounded_up(data + exact_module_bytes(max(rows for rows, _ in held))),
    }


def _rounded_up(size: int) -> int:
    return 1 << (max(size, _LEAST_TOLD) - 1).bit_length()


def _rank_problems(ranks: list[dict[str, Any]], warn: Callable[[str], None]) -> list[str]:
    """Differences between ranks that stop a job. Lesser ones, and doubts about memory, are warnings."""
    problems = []
    for package in dict.fromkeys(name for about in ranks for name in about["versions"]):
        first = {about["versions"].get(package): about["rank"] for about in reversed(ranks)}
        if len(first) > 1:
            where = ", ".join(
                f"{version or 'none'} on rank {rank}" for version, rank in reversed(first.items())
            )
            text = f"the ranks run different versions of {package}: {where}"
            if package in ("ppdm-mpi", "MPI"):
                problems.append(f"{text}; install the same one everywhere")
            else:
                warn(f"{text}, so results may differ in their last digits")
    needed: Counter[str] = Counter()
    nodes = [(about["node"] or f"the machine of site {about['rank']}", about) for about in ranks]
    for node, about in nodes:
        needed[node] += about["needed"]
    for node, about in dict(nodes).items():
        if needed[node] > about["free"]:
            warn(
                f"training may need up to {needed[node] / 2**30:,.1f} GiB on {node}, which has "
                f"{about['free'] / 2**30:,.1f} GiB free; lower --basis-size, or use more nodes"
            )
    return problems


def _in_order(errors: list[InputError]) -> list[str]:
    return [
        str(error) for error in sorted(errors, key=lambda error: -1 if error.site is None else error.site)
    ]
