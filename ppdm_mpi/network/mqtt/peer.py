"""All that this site keeps about one other site. It does no input or output, and reads no clock.

The content of a sealed packet is

    run (16 bytes) · size of piece wanted (2) · highest packet arrived (8) · receipt (16) ·
    wants a receipt (1) · piece number (8) · rest

where the rest is a piece of a message or, if the piece number is -1, the sender's status.
"""

from __future__ import annotations

import math
import struct

from ppdm_mpi.network.message import Malformed, Message
from ppdm_mpi.network.mqtt.channel import Channel, Packet
from ppdm_mpi.network.mqtt.status import State, Status
from ppdm_mpi.network.mqtt.stream import Inbox, Outbox, Receipt
from ppdm_mpi.network.secure.pieces import PIECE_BYTES, Assembler, cut

#: A run is named by a hash of all sites' instances. This stands for it until all are known.
NO_RUN = bytes(16)
_NO_PIECE = -1
_SMALLEST_PIECE = 1000
_PREFIX = struct.Struct("!16sHQQQ?q")


class Peer:
    """Site `site` of `sites`, as site `own_site` sees it, which asks for pieces of `piece_bytes`."""

    def __init__(
        self, site: int, own_site: int, sites: int, channel: Channel, window: int, piece_bytes: int
    ) -> None:
        self.site = site
        self.channel = channel
        #: The run that the site last said it was in, and its last status in this site's run.
        self.run = NO_RUN
        self.status = Status(State.RUNNING, site, "starting")
        #: Whether the site should be sent a status at once, for the receipt or the news in it.
        self.status_due = False
        self.hello_due = False
        #: Seconds since: a packet came from the site; it confirmed a packet of ours; it confirmed a piece,
        #: while any is waiting; it was sent a status; it was sent a hello.
        self.since_heard = self.since_confirmed = self.since_status = self.since_hello = math.inf
        self.since_progress = 0.0
        self._sites = sites
        self._own_piece_bytes, self._their_piece_bytes = piece_bytes, PIECE_BYTES
        self._highest_confirmed = 0
        self._outbox = Outbox(window)
        self._inbox = Inbox()
        self._assembler = Assembler(site, own_site)

    @property
    def awaits_receipt(self) -> bool:
        return self._outbox.awaits_receipt

    def age(self, seconds: float) -> None:
        self.since_heard += seconds
        self.since_confirmed += seconds
        self.since_status += seconds
        self.since_hello += seconds
        self.since_progress = self.since_progress + seconds if self.awaits_receipt else 0.0

    def greet(self) -> None:
        self.hello_due, self.since_hello = False, 0.0
        self.channel.greet()

    def meet_new_instance(self) -> None:
        """Forget what an earlier process of the site has said. Only before the run begins."""
        self.run, self.status = NO_RUN, Status(State.RUNNING, self.site, "starting")
        self.since_heard = self.since_confirmed = 0.0
        self.status_due, self.hello_due = True, False

    def queue(self, message: Message) -> None:
        self._outbox.add(cut(message, self._their_piece_bytes))

    def send_pieces(self, run: bytes) -> None:
        """Send the pieces that were lost, and new ones as far as the window allows."""
        while numbered := self._outbox.take(self.channel.next_number):
            self._send(run, *numbered)

    def send_status(self, run: bytes, status: Status) -> int:
        """Send a heartbeat, and return its size."""
        self.status_due = False
        packed = status._replace(knows_your_end=self.status.ended).pack()
        # The receipt for a heartbeat shows whether the pieces before it were lost. At most one heartbeat
        # between two ticks asks for one, since two sites would otherwise go on answering each other.
        probe, self.since_status = self.awaits_receipt and self.since_status > 0, 0.0
        self._send(run, _NO_PIECE, packed, probe)
        return _PREFIX.size + len(packed)

    def take(self, packet: Packet, run: bytes) -> list[Message]:
        """The messages that a sealed packet completes. Raises `NotAuthentic` or `Malformed`."""
        content = self.channel.open(packet)
        if len(content) < _PREFIX.size:
            raise Malformed("its packet is too short")
        their_run, size, confirmed, complete, beyond, wants_receipt, number = _PREFIX.unpack_from(content)
        self.status_due |= their_run != self.run
        self.run, self._their_piece_bytes = their_run, min(max(size, _SMALLEST_PIECE), PIECE_BYTES)
        rest = content[_PREFIX.size :]
        if confirmed > self._highest_confirmed:
            self._highest_confirmed, self.since_confirmed = confirmed, 0.0
        if self.run == run or not self.channel.fixed:
            self.since_heard = 0.0
        if self.run != run:
            return []
        if self._outbox.settle(Receipt(complete, beyond), confirmed):
            self.since_progress = 0.0
        if number == _NO_PIECE:
            status = Status.parse(rest, self._sites)
            self.status_due |= wants_receipt or (status.ended and not self.status.ended)
            self.status = status
            return []
        self.status_due = True
        if not self.channel.fixed:
            # The other site has begun a moment before this one. The receipt makes it send the piece again.
            return []
        return [message for piece in self._inbox.add(number, rest) if (message := self._assembler.add(piece))]

    def _send(self, run: bytes, number: int, rest: bytes, wants_receipt: bool = True) -> None:
        receipts = (self.channel.highest_arrived, *self._inbox.receipt)
        prefix = _PREFIX.pack(run, self._own_piece_bytes, *receipts, wants_receipt, number)
        self.channel.send(prefix + rest)
