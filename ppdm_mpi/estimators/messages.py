"""Errors and warnings as a Python caller should see them: with parameters in place of the commands' flags."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.federation.terms import GRAPHS
from ppdm_mpi.options import Switch, all_declared

_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]

#: Flags that are no declared option, or whose counterpart in Python is not a parameter.
_PHRASES = {
    "--method committee, --method pooled or --method linear": "a Committee, PooledRidge or Linear estimator",
    "--method trees": "the trees",
    "--method pooled": "PooledRidgeClassifier",
    "--label": "y",
}
_UNDECLARED = ("basis", "sites", "schema", "drop", "categorical", "missing")
_QUOTED = r"'[^']*'|\"[^\"]*\""
_NUMBER = r"-?inf|-?\d+(?:\.\d+)?(?:e[-+]\d+)?"


class PpdmWarning(UserWarning):
    """Something about the data or about privacy that does not stop a run."""


def for_python(text: str) -> str:
    """The message, with each flag spelled as a parameter. Quoted text is the user's own, and stays."""
    spellings = _PHRASES.copy()
    names = {f"--{name}": name for name in _UNDECLARED}
    for option in all_declared():
        if not (name := option.parameter_name):
            continue
        names[flag := option.flag_name] = name
        if isinstance(option.values, Switch):
            spellings |= {flag: f"{name}=True", f"--no-{flag[2:]}": f"{name}=False"}
        for word in GRAPHS if name == "graph" else getattr(option.values, "words", ()):
            spellings[f"{flag} {word}"] = f"{name}={word!r}"

    def parameter(found: re.Match[str]) -> str:
        if found["phrase"]:
            return spellings[found["phrase"]]
        if found["flag"] in names:
            return names[found["flag"]] + (f"={found['value']}" if found["value"] else "")
        return found[0]

    phrases = "|".join(map(re.escape, spellings))
    flags = rf"(?P<phrase>{phrases})(?![\w-])|(?P<flag>--[a-z-]+)(?:[ =](?P<value>{_QUOTED}|{_NUMBER}))?"
    return re.sub(rf"(?<!\w)(?:{_QUOTED})|{flags}", parameter, text)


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
