"""Which file is which site's, and reading it for training or evaluation."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from ppdm_mpi.data.dealing import deal
from ppdm_mpi.data.filters import filtered
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.agreement.negotiation import agree

MAX_SITES = 100_000

_PATTERN = "{site}"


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


def read_site(sources: Sources, site: Site, seed: int = 0, coded: Sequence[str] = ()) -> Table:
    """The site's table, filtered provisionally. The columns in `coded` keep the spelling of numbers."""
    site.enter("reading the files")
    sources.columns.declared  # noqa: B018 - a bad schema file is reported before a long read
    if sources.simulated:
        key = ("split file", repr(sources), seed, *coded)
        table, parts = site.shared(key, lambda: _split_file(sources, seed, coded))
        for note in _notes(table, sources):
            site.announce(f"{table.file}: {note}")
        return table.take(parts[site.index])
    path = sources.path(site.index)
    # Each rank may see another disk, so the same name is not always the same file.
    first = site.shared(("first of each file", sources.files), lambda: _first_sites(sources))
    if len(sources.files) > 1 and (twin := first[os.path.realpath(path)]) != site.index:
        site.warn(
            f"{path} is also site {twin}'s file; unless they are on different disks, its rows count twice"
        )
    table = read_table(path, sources.columns, coded)
    for note in _notes(table, sources):
        site.warn(f"{path}: {note}")
    return filtered(table, sources.columns, may_be_empty=site.count > 1, provisional=True)


async def load_site(
    fed: Federation, sources: Sources, labelled: bool = True, *, impute: bool = True
) -> SiteData:
    """Read this site's file, and agree with the others on its encoding. See `agree` for the flags."""
    table = read_site(sources, fed.site, fed.seed)
    return await agree(
        fed, table, sources.columns, labelled, impute=impute, one_source=sources.simulated, consume=True
    )


def _notes(table: Table, sources: Sources) -> Sequence[str]:
    """The reader's notes, unless the run is private: they tell of single rows."""
    return () if sources.columns.guess_nothing else table.notes


def _split_file(sources: Sources, seed: int, coded: Sequence[str]) -> tuple[Table, list[Ints]]:
    table = filtered(read_table(sources.path(0), sources.columns, coded), sources.columns, provisional=True)
    return table, deal(table, sources.columns, sources.count, sources.scheme, seed)[0]


def _first_sites(sources: Sources) -> dict[str, int]:
    return {os.path.realpath(file): site for site, file in reversed(list(enumerate(sources.files)))}
