"""Which file is which site's, and reading it for training, evaluation or prediction."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.limits import MAX_CLASSES, MAX_MAGNITUDE
from ppdm_mpi.data.matching import find_column, locate, no_such_column, plan_columns
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_batches, read_table
from ppdm_mpi.data.schema import Schema, SiteData, Warn
from ppdm_mpi.data.splitting import partition, stratified_split
from ppdm_mpi.data.table import Header, Table
from ppdm_mpi.data.vocabulary import UNKNOWN
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.network.site import Site
from ppdm_mpi.protocols.agreement import agree
from ppdm_mpi.storage.atomic import PathLike

MAX_SITES = 100_000

_PATTERN = "{site}"
_MOST_WARNINGS = 20


@dataclass(frozen=True)
class Sources:
    """One file a site; or with `sites`, a pattern holding {site}, or one file to split as a simulation."""

    files: Sequence[PathLike]
    sites: int | None = None
    columns: ColumnOptions = field(default_factory=ColumnOptions)
    #: How one file is split.
    scheme: str = "iid"
    #: This process is that one of the `sites`, and names only its own file.
    site: int | None = None
    #: Each rank has made its own copy of the files, under names of its own.
    copied: bool = False

    def __post_init__(self) -> None:
        given = [self.files] if isinstance(self.files, str | os.PathLike) else self.files
        files = tuple(os.fspath(file) for file in given)
        object.__setattr__(self, "files", files)
        if not files:
            raise InputError("give one file for each site")
        if not 1 <= self.count <= MAX_SITES:
            raise InputError(f"the number of sites must be between 1 and {MAX_SITES:,}")
        if self.site is not None and (self.sites is None or len(files) > 1):
            raise InputError("--site I takes that site's own file only, and needs --sites N")
        if self.site is not None and not 0 <= self.site < self.count:
            raise InputError(f"there is no site {self.site}: the sites are numbered 0 to {self.count - 1}")
        if any(_PATTERN in file for file in files) and (len(files) > 1 or self.sites is None):
            raise InputError(f"a pattern with {_PATTERN} must be the only file, and needs --sites N")
        if len(files) > 1 and self.count != len(files):
            raise InputError(f"--sites is {self.sites}, but there are {len(files)} files, one for each site")

    @property
    def count(self) -> int:
        return len(self.files) if self.sites is None else self.sites

    @property
    def simulated(self) -> bool:
        """Whether one file is split in memory."""
        return self.site is None and len(self.files) < self.count and _PATTERN not in str(self.files[0])

    @property
    def fingerprint(self) -> str | None:
        """A digest of what all ranks must have been told alike. None if each names its own file."""
        if self.site is not None or self.copied:
            return None
        return hashlib.sha256(repr((self.files, self.count, self.scheme)).encode()).hexdigest()[:16]

    def path(self, site: int) -> str:
        return path_for_site(str(self.files[site if len(self.files) > 1 else 0]), site)


def path_for_site(name: str, site: int) -> str:
    """The name, with the site's number in place of {site}. The number may have leading zeros."""
    if _PATTERN not in name:
        return name
    spellings = dict.fromkeys(name.replace(_PATTERN, f"{site:0{width}}") for width in range(1, 7))
    found = [path for path in spellings if os.path.exists(path)]
    if len(found) > 1:
        raise InputError(f"the pattern fits both {found[0]} and {found[1]}; remove or rename one")
    return (found or list(spellings))[0]


def read_site(sources: Sources, site: Site, seed: int = 0) -> Table:
    """The site's own table."""
    site.enter("reading the files")
    sources.columns.declared  # noqa: B018 - a bad schema file is reported before a long read
    if sources.simulated:
        table, parts = site.shared(("split file", sources, seed), lambda: _split_file(sources, seed))
        for note in table.notes:
            site.announce(f"{table.file}: {note}")
        return table.take(parts[site.index])
    path = sources.path(site.index)
    # Each rank may see another disk, so the same name is not always the same file.
    first = site.shared(("first of each file", sources), lambda: _first_sites(sources))
    if len(sources.files) > 1 and (twin := first[os.path.realpath(path)]) != site.index:
        site.warn(
            f"{path} is also site {twin}'s file; unless they are on different disks, its rows count twice"
        )
    table = read_table(path, sources.columns)
    for note in table.notes:
        site.warn(f"{path}: {note}")
    return table


async def load_site(
    fed: Federation, sources: Sources, labelled: bool = True, *, impute: bool = True
) -> SiteData:
    """Read this site's file, and agree with the others on its encoding. See `agree` for the flags."""
    table = read_site(sources, fed.site, fed.seed)
    return await agree(
        fed, table, sources.columns, labelled, impute=impute, one_source=sources.simulated, consume=True
    )


def read_labelled(sources: Sources, site: Site, schema: Schema, seed: int = 0) -> SiteData:
    """The site's rows in a model's encoding. A label that the model does not know gets the code -1."""
    table, places = schema.align(read_site(sources, site, seed), site.warn)
    given = sources.columns.label
    name = None if given is None else find_column(table.header, given)
    if given is not None and name is None:
        raise table.error(no_such_column("--label", given, table.header))
    j = places.get(str(schema.label)) if name is None else table.header.names.index(name)
    if j is None:
        raise table.error(f"there is no label column {quote(str(schema.label))}; name the label with --label")
    if j in {places[column.name] for column in schema.columns}:
        raise table.error(f"--label {quote(str(given))} is one of the model's features")
    table = table.labelled(j, site.warn)
    if not len(table):
        raise table.error(f"no row has a value for the label {quote(table.header.names[j])}")
    labels = table.categories(j)
    y = schema.labels.encode(labels)
    if unknown := [word for word in labels.levels if schema.labels.code(word) == UNKNOWN]:
        cause = (
            f"the model does not know the label {listing(unknown)}; its classes are {listing(schema.classes)}"
        )
        # Several labels, none of them known, are another spelling. One may be this site's own class.
        if len(unknown) == len(labels.levels) > (site.count > 1) and not sources.simulated:
            raise table.error(cause, 0)
        site.warn(str(table.error(f"{cause}. Such rows count as errors", int((y < 0).argmax()))))
    return SiteData(
        schema, schema.impute(schema.matrix(table, places, site.warn, consume=True)), np.maximum(y, -1)
    )


def read_encoded(
    path: PathLike, schema: Schema, options: ColumnOptions, *, impute: bool = True, warn: Warn = print_warning
) -> Floats:
    """A whole file's features (n, d) in a model's encoding."""
    return np.concatenate(
        [batch.X for batch in stream_encoded(path, schema, options, impute=impute, warn=warn)]
    )


class Batch(NamedTuple):
    """Consecutive rows of a file: their features (n, d), and the columns that pass through, as typed."""

    X: Floats
    kept: dict[str, list[str]]
    #: The rows as read, whose `error` names a row's line.
    table: Table


def stream_encoded(
    path: PathLike,
    schema: Schema,
    options: ColumnOptions | None = None,
    *,
    keep: Sequence[str] = (),
    keep_unused: bool = False,
    impute: bool = True,
    warn: Warn = print_warning,
) -> Iterator[Batch]:
    """A file's rows in order and in a model's encoding, in bounded memory. The label may be absent.

    The columns in `keep` pass through, and with `keep_unused` every column that is not a feature.
    """
    file = os.fspath(path)
    warned: set[str] = set()

    def warn_once(text: str) -> None:
        if text not in warned and len(warned) < _MOST_WARNINGS:
            warned.add(text)
            warn(f"{file}: {text}")

    def passing(header: Header) -> list[int]:
        places = []
        for column in keep:
            if (name := find_column(header, column)) is None:
                raise InputError(no_such_column("--keep", column, header), file=file)
            places.append(header.names.index(name))
        if keep_unused and not header.sparse:
            features = [column.name for column in schema.columns]
            try:
                found = locate(header, schema.layout, schema.label, features)
            except InputError as error:
                raise InputError(error.cause, file=file) from None
            places += sorted(set(range(len(header.names))) - {found.get(name) for name in features})
        return places

    for table in read_batches(file, options or ColumnOptions(), passing):
        for note in table.notes:
            warn_once(note)
        kept = {table.header.names[j]: table.text(j) for j in passing(table.header)}
        yield Batch(schema.encode(table, warn_once, impute=impute), kept, table)


def deal(
    table: Table,
    options: ColumnOptions,
    sites: int,
    scheme: str,
    seed: int,
    *,
    test_fraction: float = 0.0,
    alpha: float = 0.5,
) -> tuple[list[Ints], Ints]:
    """Each site's rows of one table, and the rows held out for testing."""
    plan = plan_columns({table.header: [0]}, options, options.declared, labelled=True)
    if plan.problems and (plan.features or plan.label is None):  # a lone column can still be split
        raise table.error(plan.problems[0])
    place = {name: j for j, name in enumerate(table.header.names)}
    y = (
        _strata(table, place[str(plan.label)])
        if scheme in ("dirichlet", "clusters") or test_fraction
        else None
    )
    rng = np.random.default_rng(seed)
    train, test = np.arange(len(table)), np.arange(0)
    if test_fraction:
        train, test = stratified_split(np.zeros(len(table)) if y is None else y, test_fraction, rng)
    X = np.empty((len(train), 0))
    if scheme == "clusters":
        unlabelled = (y is None and options.label is None) or not plan.features
        names = [*plan.features, str(plan.label)] if unlabelled else plan.features
        X = table.numbers[np.ix_(train, np.array([place[name] for name in names]))]
        X[~(np.abs(X) <= MAX_MAGNITUDE)] = np.nan
    parts = partition(X, None if y is None else y[train], sites, scheme, rng, alpha=alpha)
    return [train[part] for part in parts], test


def _strata(table: Table, j: int) -> Ints | None:
    """Codes for column j, unless it has too many values to be a label."""
    codes, levels = table.categories(j)
    if len(levels) > min(MAX_CLASSES, max(20, len(table) / 2)):
        return None
    # Codes follow the sorted levels, so that the way a file was saved cannot change its split.
    return np.append(np.argsort(np.argsort(np.array(levels, dtype=object))), -1)[codes]


def _split_file(sources: Sources, seed: int) -> tuple[Table, list[Ints]]:
    table = read_table(sources.path(0), sources.columns)
    return table, deal(table, sources.columns, sources.count, sources.scheme, seed)[0]


def _first_sites(sources: Sources) -> dict[str, int]:
    return {os.path.realpath(file): site for site, file in reversed(list(enumerate(sources.files)))}
