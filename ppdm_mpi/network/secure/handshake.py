"""The Noise KK handshake (T. Perrin, "The Noise Protocol Framework"), from the `noiseprotocol` library.

That library is little kept up, and by its README is not for production use. It only arranges the calls
to `cryptography`, its version is pinned, and a test holds this module against a published test vector.

    hello   → e, es, ss
    reply   ← e, ee, se

Both sides know each other's long-term key from the roster, and add a fresh one. So a key that is stolen
later opens no recorded traffic, and no packet of one run is valid in another. The prologue binds the
roster, the sender and the recipient.

A session carries packets one way only, from the site that said hello. That site has seen a fresh reply
before it sends anything, whereas a hello alone may be a recording.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from noise.connection import Keypair, NoiseConnection
from noise.exceptions import NoiseInvalidMessage, NoiseMaxNonceError, NoiseValueError

from ppdm_mpi.network.secure.roster import Roster, SiteKey

PROTOCOL = b"Noise_KK_25519_ChaChaPoly_SHA256"
#: The version of everything inside a session. Sites with different ones cannot shake hands.
WIRE_VERSION = 1
#: The size of a packet's authentication tag, and the most that Noise allows in a packet, tag included.
PACKET_BYTES = 65535

_REJECTIONS = (InvalidTag, NoiseInvalidMessage, NoiseMaxNonceError, NoiseValueError, ValueError)


class NotAuthentic(Exception):
    """These bytes were altered, or were not made by the expected site for this session."""


@dataclass(frozen=True)
class Identity:
    """One site of a roster, with its secret key."""

    roster: Roster
    site: int
    key: SiteKey
    #: Over a broker, the name of the study that it takes part in.
    study: str = ""


class Sealer:
    """The sending end of a session."""

    def __init__(self, noise: NoiseConnection) -> None:
        self._noise = noise
        self._last_number = -1

    def seal(self, number: int, plain: bytes) -> bytes:
        """Encrypt packet `number`. The number is the cipher's nonce, so it must rise from call to call."""
        if number <= self._last_number:
            raise ValueError(f"packet {number} would reuse a nonce")
        self._last_number = number
        self._noise.noise_protocol.cipher_state_encrypt.set_nonce(number)
        sealed: bytes = self._noise.encrypt(plain)
        return sealed


class Opener:
    """The receiving end of a session. Packets may be missing, as in section 11.4 of the Noise framework."""

    def __init__(self, noise: NoiseConnection) -> None:
        self._noise = noise

    def open(self, number: int, sealed: bytes) -> bytes:
        self._noise.noise_protocol.cipher_state_decrypt.set_nonce(number)
        try:
            plain: bytes = self._noise.decrypt(sealed)
        except _REJECTIONS:
            raise NotAuthentic from None
        return plain


class Greeting:
    """One attempt to open a session to site `to`. `hello` is its first packet, and carries `payload`."""

    def __init__(self, own: Identity, to: int, payload: bytes = b"") -> None:
        self._noise = _start(own, to, initiator=True)
        self.hello = bytes(self._noise.write_message(payload))

    def complete(self, reply: bytes) -> tuple[Sealer, bytes]:
        """The session, and the reply's payload. A greeting can be completed once, even if that fails."""
        payload = _read(self._noise, reply)
        return Sealer(self._noise), payload


def answer(own: Identity, sender: int, hello: bytes, payload: bytes = b"") -> tuple[Opener, bytes, bytes]:
    """The session that a hello opens, the hello's payload, and the reply, which carries `payload`."""
    noise = _start(own, sender, initiator=False)
    their_payload = _read(noise, hello)
    reply = bytes(noise.write_message(payload))
    return Opener(noise), their_payload, reply


def _start(own: Identity, other: int, initiator: bool) -> NoiseConnection:
    noise = NoiseConnection.from_name(PROTOCOL)
    (noise.set_as_initiator if initiator else noise.set_as_responder)()
    sender, recipient = (own.site, other) if initiator else (other, own.site)
    noise.set_prologue(_prologue(own.roster, sender, recipient))
    noise.set_keypair_from_private_bytes(Keypair.STATIC, own.key.secret)
    noise.set_keypair_from_public_bytes(Keypair.REMOTE_STATIC, own.roster.members[other].public_key)
    noise.start_handshake()
    return noise


def _prologue(roster: Roster, sender: int, recipient: int) -> bytes:
    return b"ppdm" + struct.pack("!HHH", WIRE_VERSION, sender, recipient) + roster.digest


def _read(noise: NoiseConnection, packet: bytes) -> bytes:
    try:
        return bytes(noise.read_message(packet))
    except _REJECTIONS:
        raise NotAuthentic from None
