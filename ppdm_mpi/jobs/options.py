"""How a job runs, whatever it computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from ppdm_mpi.federation.terms import GRAPHS, Terms
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.jobs.edges import read_edges
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.watchdog import TIMEOUT
from ppdm_mpi.options import Number, Switch, Text, Whole, option
from ppdm_mpi.storage.atomic import PathLike

_PRIVACY = "Privacy and sums"


@dataclass(frozen=True)
class RunOptions(Terms):
    """The terms that all sites share, and what is this process's own affair."""

    ledger: PathLike | None = option(
        None, "Have each site record here all that it sends", Text(), "DIR", section=_PRIVACY
    )
    checkpoint: PathLike | None = option(
        None, "Save progress here, and resume from it", Text(), "DIR", section="Running"
    )
    timeout: float = option(
        TIMEOUT,
        "End the job if a rank gives no sign of life for this long",
        Number(),
        "SECONDS",
        section="Running",
    )
    threads: int | None = option(
        None, "Threads for each rank (default: its share of the cores)", Whole(), "N", section="Running"
    )
    #: On by default in Python, and off for the command.
    quiet: bool = True
    #: An mpi4py communicator. By default, the launcher's world, if a launcher started the process.
    comm: Any = None
    #: Run all sites in this process, even under a launcher.
    alone: bool = False
    on_warning: Callable[[str], None] = print_warning
    on_send: Callable[[Message], None] | None = None
    policy_file: PathLike | None = option(
        None,
        "This site's limits on what it releases, as JSON. {site} in the name stands for the site's number",
        Text(),
        "FILE",
        section=_PRIVACY,
        flag="--policy",
        parameter="policy",
    )
    dry_run: bool = option(
        False,
        "Only say what each site would release, and whether its policy allows it",
        Switch(),
        section=_PRIVACY,
    )

    def terms(self, count: int) -> Terms:
        """The terms for `count` sites. A graph that is not one of the built-in names is a file of edges."""
        given = {each.name: getattr(self, each.name) for each in fields(Terms)}
        if self.graph is not None and self.graph not in GRAPHS:
            given["graph"] = read_edges(str(self.graph), count)
        return Terms(**given)

    #: The name under which earlier releases had `terms`.
    policy = terms
