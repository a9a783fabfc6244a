"""Checking that all ranks were started for the same run, before their sites exchange anything.

Ranks that disagree on the number of sites or on the graph cannot even gather along a tree, and a rank without
a site takes part in nothing. So rank 0 sends its settings straight to every other rank. Where each site has a
user of its own, every rank does so, and every user is told of a difference.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ppdm_mpi import __version__
from ppdm_mpi.errors import InputError, site_label
from ppdm_mpi.federation.consent import SETTINGS, refuse_differences
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import SEALED, Message
from ppdm_mpi.network.site import Company
from ppdm_mpi.network.transport import Transport

_OWN_FILES = "To give each rank a file of its own, add --site I --sites N to each"


def compare_ranks(
    transport: Transport, ledger: Ledger, settings: Mapping[str, Any], files: str | None, company: Company
) -> list[Message]:
    """Raise if this rank differs from another. Returns the sites' messages that arrived meanwhile.

    `files` is a digest of the files' names, or None if each rank names its own.
    """
    rank, own = transport.rank, json.loads(json.dumps({"version of ppdm": __version__, **settings}))
    others = [other for other in range(transport.size) if other != rank]
    if rank == 0 or company.own_users:
        for other in others:
            ledger.signal(SETTINGS.topic, other, len(json.dumps([own, files])))
            transport.send(other, Message(rank, other, *SETTINGS.key, (), [own, files]))
    arrived: list[Message] = []
    for other in (other for other in others if other == 0 or company.own_users):
        while other not in (senders := [message.sender for message in arrived]):
            arrived += transport.receive(True)
        message = arrived.pop(senders.index(other))
        try:
            if message.topic == SEALED:
                raise InputError(
                    f"rank {other} has a roster, and rank {rank} none. Give all --roster and --key"
                )
            theirs, their_files = message.header
            if files != their_files:
                raise InputError(f"rank {rank} was given other files or --sites than rank 0. {_OWN_FILES}")
            refuse_differences(
                own, theirs, site_label(other, company.names[other] if company.names else None)
            )
        except InputError as error:
            error.site = rank if rank < settings["sites"] else None
            raise
    return arrived
