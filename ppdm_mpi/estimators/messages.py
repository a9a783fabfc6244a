"""Errors and warnings as a Python caller should see them: with parameters in place of the commands' flags."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdm_mpi.errors import PpdmError

_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]

_PHRASES = {
    "--method pooled": "PooledRidgeClassifier",
    "--allow-row-sharing": "allow_row_sharing=True",
    "--keep-modules": "keep_modules=True",
    "--no-per-site": "per_site=False",
    "--label": "y",
    "--schema": "schema",
    "--sites": "sites",
}
_QUOTED = r"'[^']*'|\"[^\"]*\""
_FLAG = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|(?P<phrase>{'|'.join(_PHRASES)})"
    r"|--(?P<choice>modules|combiner|privacy|graph) (?P<word>[a-z]+(?:-[a-z]+)?)"
    r"|--(?P<name>basis-size|meta-ridge|min-rows|drop|categorical|missing|basis|checkpoint|timeout)\b"
    rf"(?:[ =](?P<value>{_QUOTED}|-?inf|-?\d+(?:\.\d+)?(?:e[-+]\d+)?))?"
)


class PpdmWarning(UserWarning):
    """Something about the data or about privacy that does not stop a run."""


def for_python(text: str) -> str:
    """The message, with each flag spelled as a parameter. Quoted text is the user's own, and stays."""

    def parameter(found: re.Match[str]) -> str:
        if found["phrase"]:
            return _PHRASES[found["phrase"]]
        if found["choice"]:
            return f"{found['choice']}={found['word']!r}"
        if found["name"]:
            return found["name"].replace("-", "_") + (f"={found['value']}" if found["value"] else "")
        return found[0]

    return _FLAG.sub(parameter, text)


def warn(text: str) -> None:
    """Warn at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(for_python(text), PpdmWarning, stacklevel=level)


@contextmanager
def python_errors() -> Iterator[None]:
    """Reword errors. A warning that the caller's filter has made an error is raised as itself."""
    try:
        yield
    except PpdmError as error:
        if isinstance(error.__cause__, PpdmWarning):
            raise error.__cause__ from None
        error.cause = for_python(error.cause)
        error.args = (error.cause,)
        raise
