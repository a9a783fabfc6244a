"""`ppdm keygen` and `ppdm roster`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.network.secure.roster import Member, Roster, SiteKey
from ppdm_mpi.storage import keys as storage
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.ownership import written_kind


def key_paths(name: str, folder: PathLike) -> tuple[Path, Path]:
    """Where a site's secret key and its public key are kept."""
    return Path(folder, f"{name}.key"), Path(folder, f"{name}.pub")


def make_key(name: str, folder: PathLike = ".") -> Member:
    """Write a new site's NAME.key, which only its owner can read, and NAME.pub. No key is ever replaced."""
    key = SiteKey.generate(name)
    secret, public = key_paths(name, folder)
    for path, kind in ((secret, storage.SECRET_KIND), (public, storage.PUBLIC_KIND)):
        if os.path.lexists(path):
            raise InputError("this file exists, and a roster may depend on it; move it first", file=path)
        Guard().in_folder(path, kind)
    Path(folder).mkdir(parents=True, exist_ok=True)
    storage.write_secret_key(secret, key)
    storage.write_public_key(public, key.member)
    return key.member


def make_roster(
    public_keys: Sequence[PathLike], output: PathLike, study: str = "", overwrite: bool = False
) -> Roster:
    """Write the roster of these sites, in this order. The same keys and `study` give the same roster."""
    Guard(list(public_keys)).file(output, storage.ROSTER_KIND)
    roster = Roster(tuple(map(storage.read_public_key, public_keys)), study)
    if not overwrite and written_kind(output) and storage.read_roster(output) != roster:
        cause = "this is another roster, on which a study may depend; name another file, or add --overwrite"
        raise InputError(cause, file=output)
    storage.write_roster(output, roster)
    return roster
