"""The public data sets that ship with the package. Each has a header and its label last, named `class`."""

from __future__ import annotations

from pathlib import Path

from ppdm_mpi.errors import InputError

BUNDLED = ("iris", "wisconsin", "vehicle", "glass", "wine")


def bundled_path(name: str) -> Path:
    """The CSV file of one bundled set."""
    if name not in BUNDLED:
        raise InputError(f"no bundled data set is called {name!r}; there are {', '.join(BUNDLED)}")
    return Path(__file__).with_name("bundled") / f"{name}.csv"
