"""From the sites' files to a dictionary folder, and from a newcomer's file to its private file."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from ppdm_mpi.data.cells import is_number, listing
from ppdm_mpi.data.matching import find_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.screening import counts_rows
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import FederationError, InputError, PpdmError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.dictionary.scoring import supported_batches
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.mixture import FAMILIES
from ppdm_mpi.protocols.agreement import agree
from ppdm_mpi.protocols.dictionary import (
    DictionarySettings,
    Profile,
    first_unsupported,
    join_dictionary,
    learn_dictionary,
)
from ppdm_mpi.protocols.dictionary.markers import site_markers
from ppdm_mpi.storage import dictionary as storage
from ppdm_mpi.storage.atomic import PathLike, check_writable, replacing
from ppdm_mpi.storage.dictionary import StoredDictionary
from ppdm_mpi.storage.hdf5 import stored_kind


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
    settings = settings or DictionarySettings()

    async def program(fed: Federation) -> tuple[StoredDictionary, Profile]:
        site = fed.site
        private, shared = storage.private_path(folder, site.index), storage.shared_path(folder)
        for path in (private, shared) if site.index == 0 else (private,):
            check_folder_for(path)
            if path.exists() and stored_kind(path) not in (storage.SHARED_KIND, storage.PRIVATE_KIND):
                raise InputError("ppdm did not write this file, and will not replace it", file=path)
        site.enter("reading the files")
        table = read_site(sources, site, fed.seed)
        schema, X = await agree_on_features(fed, table, sources.columns, settings.family, sources.simulated)
        del table
        dictionary, profile = await learn_dictionary(
            fed, X, settings, schema.features, storage.variables(schema)
        )
        site.enter("writing")
        stored = StoredDictionary(dictionary, schema)
        Path(folder).mkdir(parents=True, exist_ok=True)
        storage.write_private(staged.enter_context(replacing(private, True)), stored, site.index, profile)
        if site.index == 0:
            storage.write_shared(staged.enter_context(replacing(shared)), stored)
        return stored, profile

    # A run ends on all ranks together, so no earlier file is replaced unless every site has written its own.
    with ExitStack() as staged:
        outcome = run_sites(sources.count, program, run)
    stored = next((stored for stored, _ in outcome.results.values()), None)
    if stored and outcome.leads:
        stored = replace(stored, seconds=outcome.seconds, disclosure=outcome.disclosure)
        storage.write_shared(storage.shared_path(folder), stored)
    return Fitted(stored, {site: profile for site, (_, profile) in outcome.results.items()})


def join_site(
    folder: PathLike,
    file: PathLike,
    site: int | None = None,
    columns: ColumnOptions | None = None,
    *,
    adapt: bool = False,
    compare: bool = True,
    overwrite: bool = False,
    seed: int = 0,
    quiet: bool = True,
) -> Fitted:
    """Fit a site's weights to an existing dictionary, and write its private file. Nothing is sent.

    Without `site`, it takes the first number that neither the fit nor the folder has used.
    """
    stored = storage.load_dictionary(storage.existing_folder(folder))
    if site is None:
        site = next(i for i in count(stored.dictionary.sites) if not storage.private_path(folder, i).exists())
    path = storage.private_path(folder, site)
    if not overwrite and _has_profile(folder, site):
        raise InputError(
            f"site {site} already has a private file; choose another --site, or use --overwrite", file=path
        )
    check_writable(path)

    async def program(fed: Federation) -> Profile:
        fed.site.enter("reading the files")
        X = np.concatenate([batch.X for batch in supported_batches(file, stored, columns)])
        if np.isnan(X).all():
            raise InputError("there are no values to fit weights to", file=file)
        return join_dictionary(fed, stored.dictionary, X, adapt, compare)

    try:
        profile = run_sites(1, program, RunOptions(seed=seed, quiet=quiet, alone=True)).results[0]
    except PpdmError as error:
        error.site = site  # it was site 0 only in its federation of one
        raise
    storage.write_private(path, stored, site, profile)
    return Fitted(stored, {site: profile})


def _has_profile(folder: PathLike, site: int) -> bool:
    """A file that is damaged, or left from another fit, does not count."""
    with suppress(InputError):
        return bool(storage.load_profile(folder, site))
    return False


def check_folder_for(path: Path) -> None:
    """Refuse a file that could not be written once its folders are made."""
    first = path
    while not os.path.lexists(first.parent):
        first = first.parent
    if not first.parent.is_dir():
        raise InputError(
            "cannot write here: a dictionary needs a folder, and this is none", file=first.parent
        )
    try:
        check_writable(first)
    except InputError:
        if first == path or not first.is_dir():
            raise
        check_folder_for(path)  # another rank has made the folder meanwhile


async def agree_on_features(
    fed: Federation, table: Table, given: ColumnOptions, family: str, one_source: bool
) -> tuple[Schema, Floats]:
    """This site's rows in the agreed encoding, with NaN for gaps."""
    options = given
    if family == "categorical":
        # Site 0's choice is the one that counts.
        names = enumerate(table.header.names)
        codes = [name for j, name in names if _holds_codes(table, j)]
        options = replace(options, categorical=(*options.categorical, *codes))
    fed.site.enter("agreeing on columns")
    schema, X, _ = await agree(fed, table, options, labelled=False, impute=False, one_source=one_source)
    schema, X = await _without_site_names(fed, schema, X, given)
    if problem := first_unsupported(FAMILIES[family], X, schema.features):
        raise table.error(problem[1], problem[0])
    return schema, X


def _holds_codes(table: Table, j: int) -> bool:
    """Whether column j holds whole numbers, and is no row number."""
    column = table.numbers[:, j]
    return j not in table.words and not (np.floor(column) < column).any() and not counts_rows(table, j)


async def _without_site_names(
    fed: Federation, schema: Schema, X: Floats, options: ColumnOptions
) -> tuple[Schema, Floats]:
    """Set aside text that only names the site, unless the user asked for it. Warn of numbers that do."""
    variable, means = storage.variables(schema), np.concatenate([column.fill for column in schema.columns])
    marks = np.bincount(variable, ~await site_markers(fed, X, means)) == 0
    asked = {find_column(schema.layout, name) for name in (*options.categorical, *options.declared.columns)}
    aside: list[str] = []
    used: list[str] = []
    for column in (schema.columns[j] for j in np.flatnonzero(marks)):
        text = column.categories is not None and not all(map(is_number, column.categories.levels))
        (aside if text and column.name not in asked else used).append(column.name)
    if used:
        fed.site.announce(
            f"constant at each site but not between them: {listing(used)}. The shared atoms will give away "
            "each site's weights to whoever knows its value; use --drop to prevent that"
        )
    if not aside:
        return schema, X
    kept = np.array([column.name not in aside for column in schema.columns])
    if not kept.any():
        raise FederationError(f"no feature is left: {listing(aside)} only tells the sites apart")
    fed.site.announce(f"set aside as naming the site: {listing(aside)}")
    columns = tuple(column for column in schema.columns if column.name not in aside)
    return replace(schema, columns=columns), X.compress(kept[variable], axis=1)
