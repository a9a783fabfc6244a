"""The failures that end a run with one clear message and a fixed exit status."""

from __future__ import annotations

import os

#: What the loader, Arrow and Python say when they are denied the memory for a library or a thread.
_NO_ROOM = ("failed to map segment", "Failed to launch worker thread", "can't start new thread")


def site_label(index: int, name: str | None) -> str:
    return f"site {index}" + (f" ({name})" if name else "")


class PpdmError(Exception):
    """A failure that the user can understand without a traceback.

    The scheduler fills in `site` for an error that a site's program raises. The text may quote the site's
    data, so it is printed by the rank that raised it and is never sent.
    """

    status = 1
    #: None until the ranks have ended the job together; then, whether this rank is the one to print.
    prints_here: bool | None = None
    #: The name of `site`, if the sites have names.
    site_name: str | None = None

    def __init__(
        self,
        cause: str,
        *,
        file: str | os.PathLike[str] | None = None,
        line: int | None = None,
        site: int | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.file = None if file is None else os.fspath(file)
        self.line = line
        self.site = site

    def __str__(self) -> str:
        place = [
            None if self.site is None else site_label(self.site, self.site_name),
            self.file,
            None if self.line is None else f"line {self.line}",
        ]
        where = ", ".join(part for part in place if part)
        return f"{where}: {self.cause}" if where else self.cause


class InputError(PpdmError, ValueError):
    """Bad data or bad settings."""

    status = 2


class FederationError(InputError):
    """Bad input that follows from shared values, so that no one site is to blame."""


class Stopped(PpdmError):
    """The run was asked to stop, and the same command resumes it from its checkpoint."""

    status = 75

    def __init__(self) -> None:
        super().__init__("the checkpoint is saved; run the same command again to resume")


class PeerFailed(PpdmError):
    """Another rank failed, and reports the cause itself."""

    def __init__(self, cause: str, status: int = 1) -> None:
        super().__init__(cause)
        self.status = status


def explained(error: BaseException, phase: str | None = None) -> PpdmError:
    """Any exception as one that prints in a line."""
    if isinstance(error, PpdmError):
        return error
    during = f" while {phase}" if phase else ""
    if isinstance(error, OSError) and error.strerror:
        known = PpdmError(f"{error.strerror}{during}", file=error.filename and str(error.filename))
    elif isinstance(error, MemoryError):
        known = PpdmError(f"out of memory{during}. {error}".strip())
    elif any(words in str(error) for words in _NO_ROOM):
        known = PpdmError(f"out of memory or threads{during}; see `ulimit -a`. {error}")
    elif isinstance(error, KeyboardInterrupt):
        known = PpdmError(f"interrupted{during}")
    else:
        name = type(error).__name__
        known = PpdmError(f"unexpected {name}{during}: {error} (set PPDM_DEBUG=1 for the traceback)")
    known.__cause__ = error
    return known
