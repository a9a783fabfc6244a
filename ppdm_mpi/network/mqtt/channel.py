"""The encrypted packets between this site and one other. Whatever fails to open is dropped.

    kind (1 byte) · sender (2) · session (8) · packet number (8) · a Noise hello, reply or sealed content

The clear part only chooses the key and the nonce, so a packet with any of it changed fails to open.

Every start of a run draws a random *instance*, which the handshake carries. It tells a site that has been
started again from the process that it replaces, and from a recording of an earlier one. A hello also carries
the study's name, and gets no reply from a site that is in another study.
"""

from __future__ import annotations

import os
import struct
from collections import OrderedDict
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from ppdm_mpi.network.secure.handshake import (
    PACKET_BYTES,
    Greeting,
    Identity,
    NotAuthentic,
    Opener,
    Sealer,
    answer,
)
from ppdm_mpi.network.secure.roster import LONGEST_NAME

INSTANCE_BYTES = 16
#: How many handshakes with one site are remembered, in each direction.
_REMEMBERED = 16
_CLEAR_PART = struct.Struct("!BH8sQ")


class Kind(IntEnum):
    HELLO = 1
    REPLY = 2
    SEALED = 3


class Packet(NamedTuple):
    kind: int
    sender: int
    session: bytes
    number: int
    body: bytes

    @classmethod
    def parse(cls, data: bytes) -> Packet | None:
        if not 0 < len(data) - _CLEAR_PART.size <= PACKET_BYTES:
            return None
        return cls._make([*_CLEAR_PART.unpack_from(data), data[_CLEAR_PART.size :]])

    def pack(self) -> bytes:
        return _CLEAR_PART.pack(*self[:4]) + self.body


class _Incoming(NamedTuple):
    opener: Opener
    instance: bytes
    reply: bytes


class Channel:
    """To and from site `other`. `publish` hands a packet for that site to the broker."""

    def __init__(self, own: Identity, instance: bytes, other: int, publish: Callable[[Packet], None]) -> None:
        #: The other site's instance, once it has answered a hello.
        self.instance: bytes | None = None
        #: Once the run has begun, no other instance of that site may take its place.
        self.fixed = False
        #: The study that its last hello named, if that is not this site's.
        self.other_study: str | None = None
        #: The number of the next packet to send, and the highest that has arrived.
        self.next_number = 1
        self.highest_arrived = 0
        self._own = own
        self._own_instance = instance
        self._other = other
        self._publish = publish
        self._greetings: OrderedDict[bytes, Greeting] = OrderedDict()
        self._outgoing: tuple[bytes, Sealer] | None = None
        self._answered: OrderedDict[bytes, _Incoming] = OrderedDict()
        #: The session in use is kept apart, so that a flood of recorded hellos cannot displace it.
        self._in_use: dict[bytes, _Incoming] = {}

    def greet(self) -> None:
        """Ask for a new session. The present one, if any, serves until the reply comes."""
        # Padded, so that the broker does not see the name's length.
        study = self._own.study.encode().ljust(4 * LONGEST_NAME)
        session, greeting = os.urandom(8), Greeting(self._own, self._other, self._own_instance + study)
        _remember(self._greetings, session, greeting)
        self._send(Kind.HELLO, session, 0, greeting.hello)

    def take_hello(self, packet: Packet) -> bytes:
        """Reply to a hello, and return the instance that it claims. It may be a recording."""
        incoming = self._in_use.get(packet.session) or self._answered.get(packet.session)
        if incoming is None:
            opener, payload, reply = answer(self._own, self._other, packet.body, self._own_instance)
            study = payload[INSTANCE_BYTES:].decode(errors="replace").rstrip()
            self.other_study = None if study == self._own.study else study
            if self.other_study is not None:
                raise NotAuthentic
            incoming = _Incoming(opener, payload[:INSTANCE_BYTES], reply)
            _remember(self._answered, packet.session, incoming)
        echo = incoming.instance == self._own_instance
        if not echo and (incoming.instance == self.instance or not self.fixed):
            self._send(Kind.REPLY, packet.session, 0, incoming.reply)
        return incoming.instance

    def take_reply(self, packet: Packet) -> bytes:
        """Complete a handshake, and return the instance that answered. That one is alive now."""
        if packet.session not in self._greetings:
            raise NotAuthentic
        sealer, instance = self._greetings.pop(packet.session).complete(packet.body)
        if instance != self.instance and not self.fixed:
            self.instance, self.highest_arrived = instance, 0
        if instance == self.instance:
            self._outgoing = (packet.session, sealer)
        return instance

    def send(self, content: bytes) -> None:
        assert self._outgoing, "the other site has not answered yet"
        session, sealer = self._outgoing
        number, self.next_number = self.next_number, self.next_number + 1
        self._send(Kind.SEALED, session, number, sealer.seal(number, content))

    def open(self, packet: Packet) -> bytes:
        """The content of a packet that is newer than all before it. So no recording is a sign of life."""
        incoming = self._in_use.get(packet.session) or self._answered.get(packet.session)
        if not incoming or incoming.instance != self.instance or packet.number <= self.highest_arrived:
            raise NotAuthentic
        content = incoming.opener.open(packet.number, packet.body)
        self.highest_arrived, self._in_use = packet.number, {packet.session: incoming}
        return content

    def _send(self, kind: Kind, session: bytes, number: int, body: bytes) -> None:
        self._publish(Packet(kind, self._own.site, session, number, body))


def _remember(newest: OrderedDict[bytes, Any], session: bytes, value: Any) -> None:
    newest[session] = value
    if len(newest) > _REMEMBERED:
        newest.popitem(last=False)
