"""Checks on an output path, made before the work that fills it."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ppdm_mpi.errors import InputError
from ppdm_mpi.storage.atomic import PathLike, check_writable


def check_output(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuse a path that cannot be written, or that is one of the inputs."""
    if os.path.exists(path):
        for source in inputs:
            if source is not None and os.path.exists(source) and os.path.samefile(source, path):
                raise InputError(
                    "this is also an input, and would be overwritten; name another with -o", file=path
                )
    check_writable(path)
