"""Which site this process is, of how many: from `--site` and `--sites`, or from the roster and its key."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.keys import key_paths
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.sources import Sources, path_for_site
from ppdm_mpi.network.secure.handshake import Identity
from ppdm_mpi.network.secure.roster import Roster
from ppdm_mpi.storage.keys import read_roster, read_secret_key


@dataclass(frozen=True)
class Place:
    count: int
    #: The one site that this process must be. None if the sites are dealt to the ranks in turn.
    site: int | None = None
    #: A digest of the files' names, if all ranks must have been given the same.
    files: str | None = None
    roster: Roster | None = None
    #: This process's site and secret key, if `--key` names one file.
    identity: Identity | None = None

    def names(self, options: RunOptions) -> tuple[str, ...] | None:
        """The sites' names, if they have any."""
        given = None if options.site_names is None else tuple(options.site_names)
        if self.roster and given not in (None, tuple(self.roster.names)):
            raise InputError("the roster names the sites, so leave out --names")
        if given is not None and len(given) != self.count:
            raise InputError(
                f"--names must give one name for each of the {self.count} sites, not {len(given)}"
            )
        return tuple(self.roster.names) if self.roster else given


def find_place(sites: int | Sources, options: RunOptions) -> Place:
    """`sites` is the number of sites, or their files."""
    place = Place(sites) if isinstance(sites, int) else Place(sites.count, sites.site, sites.fingerprint)
    if options.roster is None:
        return place
    roster = read_roster(options.roster)
    key = os.fspath(options.key or "")
    one_key = not (os.path.isdir(key) or "{site}" in key)
    if options.broker is not None and not one_key:
        raise InputError("with --broker, --key is this site's own key file", file=key)
    own_file_only = isinstance(sites, Sources) and len(sites.files) == 1 and sites.sites is None
    if place.count != len(roster) and not (own_file_only and one_key):
        raise InputError(f"the roster has {len(roster)} sites, not {place.count}", file=options.roster)
    if not one_key:
        return replace(place, roster=roster)
    identity = _read_identity(roster, key)
    if place.site not in (None, identity.site):
        raise InputError(
            f"--site is {place.site}, but this is the key of {roster.label(identity.site)}", file=key
        )
    if isinstance(sites, Sources) and options.broker is not None and len(sites.files) > 1:
        raise InputError("with --broker, name only this site's own file")
    if isinstance(sites, Sources) and sites.simulated:
        raise InputError("--sites would split this file; leave it out, since the roster has the sites")
    return Place(len(roster), identity.site, None, roster, identity)


def identity_of(site: int, place: Place, options: RunOptions) -> Identity:
    """A hosted site's identity. `--key` may be a folder of NAME.key files, or a pattern with {site}."""
    roster, given = place.roster, os.fspath(options.key or "")
    assert roster
    if place.identity:
        return place.identity
    path = key_paths(roster.names[site], given)[0] if os.path.isdir(given) else path_for_site(given, site)
    identity = _read_identity(roster, os.fspath(path))
    if identity.site != site:
        raise InputError(f"this is the key of {roster.label(identity.site)}", file=path, site=site)
    return identity


def _read_identity(roster: Roster, path: str) -> Identity:
    key = read_secret_key(path)
    try:
        site = roster.site_of(key)
    except InputError as error:
        raise InputError(error.cause, file=path) from None
    if os.path.isfile(path) and os.stat(path).st_mode & 0o066:
        raise InputError(
            "other users can open this secret key. Close it with `chmod 600`; if any of them may have read "
            "it, make a new key and roster",
            file=path,
        )
    return Identity(roster, site, key)
