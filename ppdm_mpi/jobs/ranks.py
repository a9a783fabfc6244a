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
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import SEALED, Message
from ppdm_mpi.network.transport import Transport

_OWN_FILES = "To give each rank a file of its own, add --site I --sites N to each"


def compare_ranks(
    transport: Transport, ledger: Ledger, settings: Mapping[str, Any], files: str | None
) -> list[Message]:
    """Raise if this rank differs from rank 0. Returns the sites' messages that arrived meanwhile.

    `files` is a digest of the files' names, or None if each rank names its own.
    """
    own = json.loads(json.dumps({"version of ppdm": __version__, **settings}))
    if transport.rank == 0:
        for rank in range(1, transport.size):
            ledger.signal(SETTINGS.topic, rank, len(json.dumps([own, files])))
            transport.send(rank, Message(0, rank, *SETTINGS.key, (), [own, files]))
        return []
    arrived: list[Message] = []
    while not (from_zero := [message for message in arrived if message.sender == 0]):
        arrived += transport.receive(True)
    if from_zero[0].topic == SEALED:
        raise InputError(f"rank 0 has a roster, and rank {transport.rank} none. Give all --roster and --key")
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
