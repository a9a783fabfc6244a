"""Checking that all ranks were started for the same run, before their sites exchange anything.

Ranks that disagree on the number of sites or on the graph cannot even gather along a tree, and a rank without
a site takes part in nothing. So rank 0 sends its settings straight to every other rank.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ppdm_mpi import __version__
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.consent import SETTINGS, refuse_differences
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.transport import Transport

_OWN_FILES = "To give each rank a file of its own, add --site I --sites N to each"


def compare_ranks(
    transport: Transport, ledger: Ledger, settings: Mapping[str, Any], sources: Sources | None
) -> list[Message]:
    """Raise if this rank differs from rank 0. Returns the sites' messages that arrived meanwhile."""
    if sources and sources.site is not None:
        _check_place(transport, sources.site, sources.count)
    own = json.loads(json.dumps({"version of ppdm": __version__, **settings}))
    files = sources and sources.fingerprint
    if transport.rank == 0:
        for rank in range(1, transport.size):
            ledger.signal(SETTINGS.topic, rank, len(json.dumps([own, files])))
            transport.send(rank, Message(0, rank, *SETTINGS.key, (), [own, files]))
        return []
    arrived: list[Message] = []
    while not (from_zero := [message for message in arrived if message.sender == 0]):
        arrived += transport.receive(True)
    first, first_files = from_zero[0].header
    try:
        if files != first_files:
            raise InputError(
                f"rank {transport.rank} was given other files or --sites than rank 0. {_OWN_FILES}"
            )
        refuse_differences(own, first, "site 0")
    except InputError as error:
        error.site = transport.rank if transport.rank < settings["sites"] else None
        raise
    return [message for message in arrived if message is not from_zero[0]]


def _check_place(transport: Transport, site: int, count: int) -> None:
    if transport.size != count:
        raise InputError(
            f"--site needs one process for each of the {count} sites, and there "
            f"{'is one' if transport.size == 1 else f'are {transport.size}'}. Start them together, as in "
            "`mpiexec -n 1 ppdm ... --site 0 : -n 1 ppdm ... --site 1`"
        )
    if transport.rank != site:
        raise InputError(
            f"rank {transport.rank} was given --site {site}. Give each site's number to one process only"
        )
