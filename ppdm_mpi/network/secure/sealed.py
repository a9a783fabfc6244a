"""Encrypts and authenticates what passes through a transport that loses nothing, such as MPI."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import SEALED, Malformed, Message
from ppdm_mpi.network.secure.handshake import Greeting, Identity, NotAuthentic, Opener, Sealer, answer
from ppdm_mpi.network.secure.pieces import Assembler, cut
from ppdm_mpi.network.secure.roster import Roster
from ppdm_mpi.network.transport import Transport

#: A sender and a recipient.
Pair = tuple[int, int]


class SealedTransport:
    """Keeps a session from each hosted site to each site on another rank. `own` has the hosted sites' keys.

    Packets are numbered in the order sent, and the number is not sent. So one that is altered, repeated,
    missing or out of place fails to open, and ends the run.
    """

    def __init__(self, inner: Transport, roster: Roster, own: Mapping[int, Identity], ledger: Ledger) -> None:
        self.rank = inner.rank
        self.size = inner.size
        self._inner = inner
        self._roster = roster
        self._own = own
        self._ledger = ledger
        #: The handshake's bytes for each rank. They are logged later, since the ledger begins after it.
        self._unlogged: Counter[int] = Counter()
        self._greetings: dict[Pair, Greeting] = {}
        self._sealers: dict[Pair, Sealer] = {}
        self._openers: dict[Pair, tuple[Opener, Assembler]] = {}
        self._numbers: dict[Pair, Iterator[int]] = defaultdict(itertools.count)
        self._arrived: list[Message] = []

    def shake_hands(self) -> None:
        """Wait until every session to and from the hosted sites is open."""
        for site, other in itertools.product(self._own, range(len(self._roster))):
            if other not in self._own:
                greeting = self._greetings[site, other] = Greeting(self._own[site], other)
                self._post(site, other, "hello", greeting.hello)
        while self._greetings or len(self._openers) < len(self._sealers):
            self._take(wait=True)

    def send(self, rank: int, message: Message) -> None:
        pair = (message.sender, message.to)
        for piece in cut(message):
            self._post(*pair, "piece", self._sealers[pair].seal(next(self._numbers[pair]), piece))

    def receive(self, wait: bool) -> list[Message]:
        self._take(wait and not self._arrived)
        arrived, self._arrived = self._arrived, []
        return arrived

    def finish(self, failure: PpdmError | None, phase: str) -> PpdmError | None:
        for rank, size in self._unlogged.items():
            self._ledger.signal("handshake", rank, size)
        return self._inner.finish(failure, phase)

    def _post(self, sender: int, to: int, step: str, packet: bytes) -> None:
        if step != "piece":
            self._unlogged[to % self.size] += len(packet)
        envelope = Message(sender, to, SEALED, "masked", (np.frombuffer(packet, np.uint8),), step)
        self._inner.send(to % self.size, envelope)

    def _take(self, wait: bool) -> None:
        for envelope in self._inner.receive(wait):
            if envelope.to not in self._own or not 0 <= envelope.sender < len(self._roster):
                raise InputError("a message came from or for a site that the roster does not have")
            sender = self._roster.label(envelope.sender)
            if envelope.topic != SEALED:
                raise InputError(
                    f"{sender} does not encrypt its messages. Give every rank --roster and --key"
                )
            try:
                self._open(envelope)
            except Malformed as error:
                raise PpdmError(f"{sender} sent a malformed message: {error}", site=envelope.to) from None
            except NotAuthentic:
                if envelope.header == "piece":
                    cause = f"a message from {sender} was altered, repeated or lost on its way"
                    raise PpdmError(cause, site=envelope.to) from None
                cause = f"{sender} has another roster, or not the key that this one lists"
                raise InputError(
                    f"{cause}. This roster is {self._roster.fingerprint}", site=envelope.to
                ) from None

    def _open(self, envelope: Message) -> None:
        sender, to, step = envelope.sender, envelope.to, envelope.header
        packet = b"".join(array.tobytes() for array in envelope.arrays)
        if step == "hello" and (sender, to) not in self._openers:
            opener, _, reply = answer(self._own[to], sender, packet)
            self._openers[sender, to] = (opener, Assembler(sender, to))
            self._post(to, sender, "reply", reply)
        elif step == "reply" and (to, sender) in self._greetings:
            self._sealers[to, sender], _ = self._greetings.pop((to, sender)).complete(packet)
        elif step == "piece" and (sender, to) in self._openers:
            opener, assembler = self._openers[sender, to]
            if message := assembler.add(opener.open(next(self._numbers[sender, to]), packet)):
                self._arrived.append(message)
        else:
            raise NotAuthentic
