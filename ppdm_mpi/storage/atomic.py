"""Writing a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdm_mpi.errors import InputError, PpdmError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file, which takes the place of `path` if the block succeeds.

    A private file is readable by its owner only, from the moment it exists. No file is open to more users
    than the one that it replaces.
    """
    temporary = _create_beside(path, private)
    try:
        yield temporary
        with open(temporary, "rb") as file:
            os.fsync(file.fileno())
        os.replace(temporary, os.path.realpath(path))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise PpdmError(f"cannot write: {cause}. Any earlier file is unchanged", file=path) from error
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: PathLike) -> None:
    """Refuse now an output that could not be written later."""
    _create_beside(path, private=True).unlink()


def is_temporary(path: Path) -> bool:
    """Whether this is the name of a temporary file that a killed process may have left."""
    return re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", path.name) is not None


def _create_beside(path: PathLike, private: bool) -> Path:
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        if os.fspath(path) == "-" or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
            raise InputError("cannot write to a stream; name a file", file=path)
        if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
            raise InputError("cannot write here: it is a folder or a device, not a plain file", file=path)
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError("cannot write here: the file is read-only", file=path)
        mode = 0o600 if private else target.stat().st_mode & 0o666 | 0o600 if target.exists() else 0o666
        os.close(os.open(temporary, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))
    except FileNotFoundError as error:
        raise InputError(f"cannot write here: there is no folder {target.parent}", file=path) from error
    except OSError as error:
        raise InputError(f"cannot write here: {error.strerror}", file=path) from error
    return temporary
