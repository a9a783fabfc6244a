"""How a job runs, whatever it computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.terms import GRAPHS, Terms
from ppdm_mpi.jobs.console import print_warning
from ppdm_mpi.jobs.edges import read_edges
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.mpi.deadline import LEAST_PATIENCE
from ppdm_mpi.network.watchdog import TIMEOUT
from ppdm_mpi.options import Number, Switch, Text, Whole, option
from ppdm_mpi.storage.atomic import PathLike

_PRIVACY = "Privacy and sums"
_APART = "Sites in different institutions"
#: Seconds that a site waits for the others to join a broker, unless the user says otherwise.
_WAIT = 1800.0


class Names:
    """Names, as a list or with commas between them."""

    def checked(self, value: Any) -> tuple[str, ...]:
        given = value.split(",") if isinstance(value, str) else value if isinstance(value, Sequence) else [""]
        names = tuple(str(name).strip() for name in given)
        if len(set(names)) < len(names) or not all(0 < len(n) <= 64 and n.isprintable() for n in names):
            raise ValueError("different names of 1 to 64 printable characters, one for each site")
        return names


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
        "End the job if a rank or site gives no sign of life for this long",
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
    site_names: Sequence[str] | str | None = option(
        None,
        "The sites' names in site order, for messages and reports",
        Names(),
        "A,B,C",
        section="Running",
        flag="--names",
    )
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
        "Only say what each site would release, and whether its policy allows it. With -o PLAN.html, as a "
        "page for its data protection officer",
        Switch(),
        section=_PRIVACY,
    )
    broker: str | None = option(
        None,
        "Join the other sites through this MQTT broker (mqtts://, wss:// or mqtt://), naming only this "
        "site's file. A password comes from PPDM_BROKER_PASSWORD or PPDM_BROKER_PASSWORD_FILE",
        Text(),
        "URL",
        section=_APART,
    )
    study: str | None = option(
        None,
        "The study's name. Only sites that give the same one meet. Needed unless the roster has one",
        Text(),
        "NAME",
        section=_APART,
    )
    roster: PathLike | None = option(
        None,
        "The study's sites, from `ppdm roster`. It encrypts MPI runs too",
        Text(),
        "FILE",
        section=_APART,
    )
    key: PathLike | None = option(
        None,
        "This site's secret key, from `ppdm keygen`. Under MPI, also a folder with every hosted site's",
        Text(),
        "FILE",
        section=_APART,
    )
    ca: PathLike | None = option(
        None, "Trust these certificates for the broker, and not the system's", Text(), "FILE", section=_APART
    )
    cert: PathLike | None = option(
        None, "This site's certificate, for a broker that wants one", Text(), "FILE", section=_APART
    )
    cert_key: PathLike | None = option(
        None, "That certificate's key, unless it is in the same file", Text(), "FILE", section=_APART
    )
    wait: float | None = option(
        None,
        f"Wait this long for the others to join the broker (default: {_WAIT:g}, or a --timeout below "
        f"{TIMEOUT:g})",
        Number(),
        "SECONDS",
        section=_APART,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        needs = {"broker": ("roster", "key"), "roster": ("key",), "key": ("roster",)}
        needs |= {"cert_key": ("cert",)} | dict.fromkeys(("study", "ca", "cert", "wait"), ("broker",))
        for name, others in needs.items():
            absent = [f"--{other}" for other in others if getattr(self, other) is None]
            if getattr(self, name) is not None and absent:
                raise FederationError(f"--{name.replace('_', '-')} needs {' and '.join(absent)}")
        if self.broker is not None and self.comm is not None:
            raise FederationError("give --broker or a communicator, not both")

    @property
    def patience(self) -> float:
        """The seconds to wait for the other sites to join. A slow start is not a stall."""
        unasked = max(self.timeout, LEAST_PATIENCE if self.timeout < TIMEOUT else _WAIT)
        return unasked if self.wait is None else self.wait

    def terms(self, count: int) -> Terms:
        """The terms for `count` sites. A graph that is not one of the built-in names is a file of edges."""
        given = {each.name: getattr(self, each.name) for each in fields(Terms)}
        if self.graph is not None and self.graph not in GRAPHS:
            given["graph"] = read_edges(str(self.graph), count)
        return Terms(**given)
