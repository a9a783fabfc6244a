"""The guard that every output, folder, ledger and checkpoint passes before any data is read.

An output replaces only a file of its own kind that ppdm wrote, or an empty one.
"""

from __future__ import annotations

import dataclasses
import errno
import glob
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.federation.checkpoint_folder import checkpoint_folder, foreign_files
from ppdm_mpi.network.ledger import ledger_path
from ppdm_mpi.storage.atomic import PathLike, check_writable, replacing
from ppdm_mpi.storage.ownership import mark_text, written_kind

_NOT_OURS = (
    "ppdm cannot tell that it wrote this file, and will not change it; move it, or name another folder"
)
_UNKNOWN_OUTPUT = (
    "this may be a site's data or someone's work, and would be overwritten. ppdm replaces only its own "
    "unedited output; name another file, or remove this one"
)


class Guard:
    """Checks the places that one job will write to, against what it reads and against each other.

    `reads` are paths, None, lists of paths, and the job's `Sources`, `ColumnOptions` and `RunOptions`, whose
    files all count as inputs. Call it on the rank that will write, since ranks may see different disks.
    """

    def __init__(self, *reads: Any) -> None:
        self._inputs: set[tuple[int, int]] = set()
        self._outputs: set[str] = set()
        #: The paths that the ledger and the checkpoint may write to.
        self._reserved: list[re.Pattern[str]] = []
        self._add(reads)

    def file(self, path: PathLike, kind: str) -> None:
        """An output that the user named. `kind` is its mark, such as "model"."""
        self.claim(path)
        check_writable(path)
        if not os.path.exists(path) or not os.path.getsize(path):
            return
        found = written_kind(path)
        if found in (None, "table"):
            # `-o site-*.csv`, with the output's name forgotten, makes the first site's data the output.
            raise InputError(_UNKNOWN_OUTPUT, file=path)
        if found != kind:
            raise InputError(
                f"this is a ppdm {found} file, and would be overwritten; name another", file=path
            )

    def table(self, path: PathLike | None, kind: str) -> None:
        """A CSV output that `writing_text` will mark as `kind`, or standard output for None."""
        if path is not None:
            self.file(path, kind)
        elif _stream_identity(sys.stdout) in self._inputs:
            raise InputError("standard output is also an input; send it to another file")

    def in_folder(self, path: PathLike, kind: str) -> None:
        """A file whose name ppdm chose, in a folder that the user named and that may not exist yet."""
        self.claim(path)
        _check_folders(Path(path))
        if os.path.isfile(path) and os.path.getsize(path) and written_kind(path) != kind:
            raise InputError(_NOT_OURS, file=path)

    def empty_folder(self, folder: PathLike) -> None:
        """A folder that the job fills as it pleases."""
        if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
            raise InputError("this needs a new or empty folder", file=folder)
        _check_folders(Path(folder, "file"))

    @staticmethod
    def run_folders(site: int, ledger: PathLike | None, checkpoint: PathLike | None) -> None:
        """The files that a site keeps in the ledger's and the checkpoint's folders."""
        foreign = [] if checkpoint is None else foreign_files(checkpoint_folder(checkpoint, site))
        if ledger is not None:
            path = ledger_path(ledger, site)
            if path.exists() and not path.is_file():
                raise InputError("cannot write the ledger: it is not a plain file", file=path, site=site)
            if path.exists() and path.stat().st_size and written_kind(path) != "ledger":
                foreign.append(path)
        if foreign:
            raise InputError(_NOT_OURS, file=foreign[0], site=site)

    def claim(self, path: PathLike) -> None:
        """An output that the job knows to be its own."""
        if _identity(path) in self._inputs:
            raise InputError(
                "this is also an input. A job never overwrites its own input; name another output", file=path
            )
        real = os.path.realpath(path)
        if real in self._outputs or any(pattern.fullmatch(real) for pattern in self._reserved):
            raise InputError("another output, the ledger or the checkpoint goes here too", file=path)
        self._outputs.add(real)

    def _add(self, given: Any) -> None:
        if isinstance(given, str | os.PathLike):
            found = [_stream_identity(sys.stdin)] if given == "-" else map(_identity, _matching(given))
            self._inputs.update(filter(None, found))
        elif dataclasses.is_dataclass(given):
            self._add_options(given)
        elif isinstance(given, list | tuple | Iterator):
            for each in given:
                self._add(each)

    def _add_options(self, options: Any) -> None:
        # Every field is looked at, so that a new option that names a file is protected without more ado.
        fields = {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}
        if ledger := fields.pop("ledger", None):
            self._reserve(ledger, r"site-\d+\.jsonl")
        if checkpoint := fields.pop("checkpoint", None):
            self._reserve(checkpoint, r"site-\d+(/(identity\.h5|position\.json|.+-\d{6}\.h5))?")
        self._add(list(fields.values()))

    def _reserve(self, folder: PathLike, names: str) -> None:
        self._reserved.append(re.compile(f"{re.escape(os.path.realpath(folder))}(/{names})?"))


@contextmanager
def writing_text(output: PathLike | None, kind: str) -> Iterator[TextIO]:
    """A stream to a file that appears only if the block succeeds, or standard output for None."""
    if output is None:
        try:
            yield sys.stdout
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EBADF):
                raise
            raise PpdmError(f"cannot write to standard output: {error.strerror}") from error
        return
    with replacing(output) as temporary:
        with open(temporary, "w", encoding="utf-8", newline="") as stream:
            yield stream
        mark_text(temporary, output, kind)


def write_page(path: PathLike, page: str, private: bool = False) -> None:
    with replacing(path, private) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _matching(path: PathLike) -> list[str]:
    """The files of all sites that a name with {site} may stand for."""
    name = os.fspath(path)
    return glob.glob(glob.escape(name).replace("{site}", "[0-9]*")) if "{site}" in name else [name]


def _identity(path: PathLike) -> tuple[int, int] | None:
    """The same for all names of a file, links included. None if there is no plain file."""
    try:
        return _plain_file(os.stat(path))
    except (OSError, ValueError):
        return None


def _stream_identity(stream: TextIO | None) -> tuple[int, int] | None:
    try:
        return _plain_file(os.fstat(stream.fileno())) if stream else None
    except (OSError, ValueError):
        return None


def _plain_file(status: os.stat_result) -> tuple[int, int] | None:
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _check_folders(path: Path) -> None:
    """Refuse a file that could not be written once its folders are made."""
    first = path
    while not os.path.lexists(first.parent):
        first = first.parent
    if not first.parent.is_dir():
        raise InputError("cannot write here: this job needs a folder, and this is none", file=first.parent)
    try:
        check_writable(first)
    except InputError:
        if first == path or not first.is_dir():
            raise
        _check_folders(path)  # another rank has made the folder meanwhile
