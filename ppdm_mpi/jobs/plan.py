"""The page of a dry run."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from ppdm_mpi.data.readers import read_batches
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.consent import Review
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.outputs import Guard, write_page
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.report.plan_page import Site, plan_page
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.keys import read_roster


def write_plan(output: PathLike, review: Review, run: RunOptions, sources: Sources | None = None) -> None:
    """`review` is that of the `DryRun` which ended a job with these options."""
    Guard(sources, run).file(output, "plan")
    roster = None if run.roster is None else read_roster(run.roster)
    names: Any = roster.names if roster else run.site_names
    own = Site(
        names, _columns(sources), bool(run.broker), roster.fingerprint if roster else None, bool(run.ledger)
    )
    write_page(output, plan_page(review, own))


def _columns(sources: Sources | None) -> list[str]:
    """A pipe cannot be read again, and a study file may have said how to read a file."""
    with suppress(InputError):
        if sources and os.path.isfile(path := sources.path(sources.site or 0)):
            header = next(read_batches(path, sources.columns)).header
            return header.content * header.named
    return []
