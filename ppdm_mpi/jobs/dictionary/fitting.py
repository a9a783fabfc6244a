"""From the sites' files to a dictionary folder, and from one site's file to its private file."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from ppdm_mpi.data.filters import filtered
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.dictionary.readings import normal_rows
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.monitoring import stored as storage
from ppdm_mpi.monitoring.fitting import fit, stretches
from ppdm_mpi.monitoring.protocol import DictionarySettings, Profile, join_dictionary, update_profile
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.storage.atomic import PathLike, replacing


@dataclass(frozen=True)
class Fitted:
    """What one rank holds after a fit."""

    stored: StoredDictionary | None  # None on a rank with no site
    profiles: dict[int, Profile]  # of this rank's sites


def fit_dictionary(
    sources: Sources,
    folder: PathLike,
    settings: DictionarySettings | None = None,
    run: RunOptions | None = None,
) -> Fitted:
    """Learn a dictionary, and write the shared file and the private ones. Every rank must call this."""
    settings, guard = settings or DictionarySettings(), Guard(sources, run)

    async def program(fed: Federation) -> tuple[StoredDictionary, Profile]:
        site = fed.site
        private, shared = storage.private_path(folder, site.index), storage.shared_path(folder)
        # A site that names only its own file may have a disk of its own, and so gets the shared file too.
        writes_shared = site.index == 0 or site.own_users or sources.site is not None
        guard.in_folder(private, storage.PRIVATE_KIND)
        if writes_shared:
            guard.in_folder(shared, storage.SHARED_KIND)
        dictionary, schema, times, profile = await fit(
            fed, _own_rows(sources, fed, settings), sources.columns, settings, sources.simulated
        )
        site.enter("writing")
        stored = StoredDictionary(dictionary, schema, times=times, names=site.names or ())
        profile = replace(profile, name=site.name)
        Path(folder).mkdir(parents=True, exist_ok=True)
        storage.write_private(staged.enter_context(replacing(private, True)), stored, site.index, profile)
        if writes_shared:
            storage.write_shared(staged.enter_context(replacing(shared)), stored)
        return stored, profile

    # A run ends on all ranks together, so no earlier file is replaced unless every site has written its own.
    with ExitStack() as staged:
        outcome = run_sites(sources, program, run)
    stored = next((stored for stored, _ in outcome.results.values()), None)
    if stored and (outcome.leads or sources.site is not None):
        stored = replace(stored, seconds=outcome.seconds, disclosure=outcome.disclosure)
        storage.write_shared(storage.shared_path(folder), stored)
    return Fitted(stored, {site: profile for site, (_, profile) in outcome.results.items()})


def _own_rows(sources: Sources, fed: Federation, settings: DictionarySettings) -> Table:
    """A site's table. One file in time order is split into stretches of time, whatever the scheme."""
    if not (settings.ordered and sources.simulated):
        return filtered(read_site(sources, fed.site, fed.seed), sources.columns, fed.site.count > 1)
    table = fed.site.once(lambda: filtered(read_table(sources.path(0), sources.columns), sources.columns))
    for note in table.notes:
        fed.site.announce(f"{table.file}: {note}")
    parts = fed.site.once(lambda: stretches(table, sources.columns, settings, sources.count))
    return table.take(parts[fed.site.index])


def join_site(
    folder: PathLike,
    file: PathLike,
    site: int | str | None = None,
    columns: ColumnOptions | None = None,
    *,
    adapt: bool | None = None,
    compare: bool = True,
    overwrite: bool = False,
    seed: int = 0,
    quiet: bool = True,
) -> Fitted:
    """Fit a site's weights to an existing dictionary, and write its private file. Nothing is sent.

    Without `site`, or with a new name, it takes the first number that the fit and the folder leave free.
    """
    stored = storage.load_dictionary(storage.existing_folder(folder))
    name = site if isinstance(site, str) and not site.isdecimal() else None
    if name is not None and not (0 < len(name) <= 64 and name.isprintable()):
        raise InputError("a site's name has 1 to 64 printable characters")
    site = None if site is None else storage.find_site(folder, site)
    if site is None:
        site = next(i for i in count(stored.dictionary.sites) if not storage.private_path(folder, i).exists())
    path = storage.private_path(folder, site)
    if not overwrite and _has_profile(folder, site):
        raise InputError(
            f"site {site} already has a private file; choose another --site, or use --overwrite", file=path
        )
    Guard(file, columns).in_folder(path, storage.PRIVATE_KIND)

    async def program(fed: Federation) -> Profile:
        fed.site.enter("reading the files")
        X, times = normal_rows(file, stored, columns)
        return join_dictionary(fed, stored.dictionary, X, adapt, compare, times)

    try:
        profile = run_sites(1, program, RunOptions(seed=seed, quiet=quiet, alone=True)).results[0]
    except PpdmError as error:
        error.site = site  # it was site 0 only in its federation of one
        raise
    profile = replace(profile, name=stored.names[site] if site < len(stored.names) else name)
    storage.write_private(path, stored, site, profile)
    return Fitted(stored, {site: profile})


@dataclass(frozen=True)
class Updated:
    profile: Profile
    rows: int  # the new ones
    alarms_before: int  # that those rows raised before the update


def update_site(
    folder: PathLike, file: PathLike, site: int | str, columns: ColumnOptions | None = None, *, seed: int = 0
) -> Updated:
    """Adapt a site's private file to its new normal rows, without the old ones. Nothing is sent."""
    site = storage.site_number(folder, site)
    stored, profile = storage.load_profile(folder, site)
    path = storage.private_path(folder, site)
    Guard(file, columns).in_folder(path, storage.PRIVATE_KIND)
    X, times = normal_rows(file, stored, columns)
    alarms = int(profile.monitor.score(X, times=times).alarm.sum())
    profile = update_profile(stored.dictionary, profile, X, times, seed)
    storage.write_private(path, stored, site, profile)
    return Updated(profile, len(X), alarms)


def _has_profile(folder: PathLike, site: int) -> bool:
    """A file that is damaged, or left from another fit, does not count."""
    with suppress(InputError):
        return bool(storage.load_profile(folder, site))
    return False
