"""Opening a path that may be a model file or a dictionary."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ppdm_mpi.errors import InputError
from ppdm_mpi.monitoring import stored as storage
from ppdm_mpi.monitoring.protocol import Profile
from ppdm_mpi.monitoring.stored import StoredDictionary
from ppdm_mpi.storage.atomic import PathLike


def is_dictionary(path: PathLike) -> bool:
    """Whether the path is a folder, or the shared file in one."""
    return os.path.isdir(path) or Path(path) == storage.shared_path(Path(path).parent)


def folder_of(path: PathLike) -> Path:
    return Path(path) if os.path.isdir(path) else Path(path).parent


def read_dictionary(
    path: PathLike, sites: Sequence[int | str] | None, warn: Callable[[str], None]
) -> tuple[StoredDictionary, dict[int, Profile]]:
    """The shared part, and the private parts of `sites`. None means all whose files this user may read."""
    folder = folder_of(path)
    shared = storage.load_dictionary(folder) if storage.shared_path(folder).exists() else None
    profiles = {}
    given = sorted({storage.site_number(folder, site) for site in sites or ()})
    for site in storage.readable_sites(folder) if sites is None else given:
        try:
            stored, profile = storage.load_profile(folder, site)
            # A site with a disk of its own has only its private file, which repeats the shared part.
            shared = shared or stored
            if stored.fingerprint != shared.fingerprint:
                cause = "this file and the folder's other private files come from different fits"
                raise InputError(cause, file=storage.private_path(folder, site))
            profiles[site] = profile
        except InputError as error:
            if sites is not None:
                raise
            warn(f"site {site} is left out: {error}")
    return shared or storage.load_dictionary(folder), profiles
