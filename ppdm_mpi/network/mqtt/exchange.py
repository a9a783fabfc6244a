"""One site's side of a run over a broker: meeting the others, watching them, and ending with them.

It is driven from outside, by `take` for each packet and `tick` as time passes, and so can be tested without
a network or a clock.

1. *Meeting.* A site greets every other until it answers. Once all have, it hashes their instances into the
   run's name. The run begins when all report the same name; until then a site may leave and come back.
2. *Running.* Heartbeats go to all sites, with the receipts for the pieces of their messages.
3. *Ending.* A site that is done stays until all are, since it may have to send a piece again. A failure
   spreads in the heartbeats of every site that learns of it.
"""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from ppdm_mpi.errors import InputError, PeerFailed, PpdmError
from ppdm_mpi.network.message import Malformed, Message
from ppdm_mpi.network.mqtt.channel import INSTANCE_BYTES, Channel, Kind, Packet
from ppdm_mpi.network.mqtt.peer import NO_RUN, Peer
from ppdm_mpi.network.mqtt.status import State, Status
from ppdm_mpi.network.secure.handshake import Identity, NotAuthentic
from ppdm_mpi.network.secure.pieces import PIECE_BYTES

#: The pieces that a site has under way, shared among its recipients: about 8 MB.
PIECES_UNDER_WAY = 128
#: Seconds between heartbeats to a site from which an answer is due.
_PROBE = 0.25
#: Seconds without a confirmed packet, beyond two heartbeats, after which a site is greeted afresh.
_REGREET = 2.0
#: Seconds after this site's absence in which what arrives may have been sent long before.
_BACKLOG = 1.0


class Exchange:
    """`publish(site, packet)` hands a packet to the broker, which may do anything with it.

    `piece_bytes` is the size of the pieces that this site asks the others for.
    """

    def __init__(
        self,
        own: Identity,
        timeout: float,
        publish: Callable[[int, bytes], None],
        piece_bytes: int = PIECE_BYTES,
    ) -> None:
        self.begun = False
        self.status = Status(State.RUNNING, own.site, "starting")
        self.failure: PpdmError | None = None
        self.arrived: list[Message] = []
        #: The bytes of handshakes and heartbeats, by name and recipient, until the ledger takes them.
        self.signals: Counter[tuple[str, int]] = Counter()
        sites = len(own.roster)
        self._own = own
        self._timeout = timeout
        self._publish = publish
        self._heartbeat = min(max(1.0, sites / 10), timeout / 8)
        self._quiet = 2 * self._heartbeat + _REGREET
        # The seconds of this site's last absence, until another is heard again; and the seconds since.
        self._away = self._since_back = 0.0
        self._instance = os.urandom(INSTANCE_BYTES)
        self._run = NO_RUN
        window = max(2, PIECES_UNDER_WAY // (sites - 1))
        self.peers = {
            site: Peer(site, own.site, sites, self._channel(site), window, piece_bytes)
            for site in range(sites)
            if site != own.site
        }
        # A site also greets itself, a few times. Only a second process with the same key would answer.
        self._to_twin = self._channel(own.site)
        self._twin_greetings = 3

    @property
    def missing(self) -> list[int]:
        """The sites that have not come yet, or have fallen silent before their end."""
        silent = (peer for peer in self.peers.values() if peer.since_heard > self._quiet)
        return [peer.site for peer in silent if not (self.begun and peer.status.ended)]

    @property
    def all_done(self) -> bool:
        return all(peer.status.state == State.DONE for peer in self.peers.values())

    @property
    def end_is_known(self) -> bool:
        """Whether every site that is still there knows that this one has ended, and how."""
        lost = self.status.site if self.status.state in (State.SILENT, State.RESTARTED) else None
        peers = (peer for site, peer in self.peers.items() if site != lost)
        if self.status.failed:
            return all(peer.status.failed or peer.status.knows_your_end for peer in peers)
        return all(peer.status.knows_your_end for peer in peers)

    def send(self, message: Message) -> None:
        peer = self.peers[message.to]
        peer.queue(message)
        peer.send_pieces(self._run)

    def end(self, status: Status, failure: PpdmError | None = None) -> None:
        """Tell all sites that this one is done or has failed. The first failure stands."""
        if not self.status.failed:
            self.status, self.failure = status, failure
            for peer in self.peers.values():
                peer.status_due = True
            self._send_due()

    def fail(self, error: PpdmError) -> None:
        self.end(Status.after(error, self._own.site, self.status.phase), error)

    def note_absence(self, seconds: float) -> None:
        """This site has been paused, or without its broker, for so long until now."""
        if seconds > min(self._quiet, self._timeout) or self._away:
            self._away, self._since_back = max(self._away, seconds), 0.0

    def take(self, data: bytes) -> None:
        """Act on a packet from the broker. One that is not authentic is dropped, as if it had been lost."""
        packet = Packet.parse(data)
        if packet is None:
            return
        with suppress(NotAuthentic):
            if packet.sender == self._own.site:
                self._take_from_twin(packet)
            elif peer := self.peers.get(packet.sender):
                self._take_from(peer, packet)

    def tick(self, seconds: float, phase: str, idle: bool) -> None:
        """Let `seconds` pass, in which the site's program was in `phase`, and perhaps only waited."""
        idle = idle and not any(peer.awaits_receipt for peer in self.peers.values())
        self.status = self.status._replace(idle=self.status.idle + seconds if idle else 0.0)
        if not self.status.ended:
            self.status = self.status._replace(phase=phase)
        if self._twin_greetings:
            self._twin_greetings -= 1
            self._to_twin.greet()
        for peer in self.peers.values():
            peer.age(seconds)
            # Either the site has no session with this one, or another process has taken its place.
            unconfirmed = peer.since_confirmed > self._quiet
            if peer.hello_due or (unconfirmed and peer.since_hello > self._heartbeat):
                peer.greet()
            peer.status_due |= peer.since_status >= self._interval(peer)
        self._since_back += seconds
        if any(peer.since_heard < self._since_back - _BACKLOG for peer in self.peers.values()):
            self._away = 0.0
        if self.begun and not self.status.failed:
            self._watch()
        self._send_due()

    def _channel(self, site: int) -> Channel:
        def publish(packet: Packet) -> None:
            data = packet.pack()
            if packet.kind != Kind.SEALED:
                self.signals["handshake", site] += len(data)
            self._publish(site, data)

        return Channel(self._own, self._instance, site, publish)

    def _interval(self, peer: Peer) -> float:
        about_to_begin = not self.begun and self._run != NO_RUN
        end_unknown = self.status.ended and not peer.status.knows_your_end
        answer_due = peer.awaits_receipt or about_to_begin or end_unknown
        return min(_PROBE, self._heartbeat) if answer_due else self._heartbeat

    def _send_due(self) -> None:
        for site, peer in self.peers.items():
            if peer.status_due and peer.channel.instance:
                self.signals["heartbeat", site] += peer.send_status(self._run, self.status)

    def _take_from_twin(self, packet: Packet) -> None:
        if packet.kind == Kind.HELLO and not self.status.ended:
            self._to_twin.take_hello(packet)
        elif packet.kind == Kind.REPLY and not self.begun:
            self._to_twin.take_reply(packet)
            self.fail(
                InputError(
                    f"another process has joined this study as {self._own.roster.label(self._own.site)}. "
                    "Two studies at once need two names: see --study"
                )
            )

    def _take_from(self, peer: Peer, packet: Packet) -> None:
        known = peer.channel.instance
        if packet.kind == Kind.HELLO:
            # The hello may be a recording. Only a reply to this site's own shows who is there now.
            peer.hello_due |= peer.channel.take_hello(packet) != known and not self.begun
        elif packet.kind == Kind.REPLY:
            if peer.channel.take_reply(packet) == known:
                peer.status_due = True
            elif not self.begun:
                peer.meet_new_instance()
                self._name_run()
            elif not peer.status.ended:
                self._blame(peer, State.RESTARTED)
        elif packet.kind == Kind.SEALED:
            self._take_sealed(peer, packet)
        self._send_due()

    def _take_sealed(self, peer: Peer, packet: Packet) -> None:
        try:
            messages = peer.take(packet, self._run)
        except Malformed as error:
            self.fail(PeerFailed(f"{self._own.roster.label(peer.site)} sent a malformed message: {error}"))
            return
        if messages:
            self.arrived += messages
            self.status = self.status._replace(idle=0.0)
        if not self.begun and self._run != NO_RUN and all(p.run == self._run for p in self.peers.values()):
            self.begun = True
            for each in self.peers.values():
                each.channel.fixed = True
        if self.begun:
            peer.send_pieces(self._run)
            if failed := next((each.status for each in self.peers.values() if each.status.failed), None):
                self.end(failed, failed.as_error(self._own))

    def _name_run(self) -> None:
        instances = {site: peer.channel.instance or b"" for site, peer in self.peers.items()}
        instances[self._own.site] = self._instance
        if all(instances.values()):
            in_order = b"".join(instances[site] for site in sorted(instances))
            self._run = hashlib.sha256(in_order).digest()[: len(NO_RUN)]
            for peer in self.peers.values():
                peer.status_due = True

    def _watch(self) -> None:
        # A site that is done may have left, unless this one is still at work and may need it.
        watched = [peer for peer in self.peers.values() if not (peer.status.ended and self.status.ended)]
        for peer in watched:
            if peer.since_heard > self._timeout or (
                self._away > self._timeout and self._since_back > self._quiet + _BACKLOG
            ):
                self._blame(peer, State.SILENT)
            elif peer.since_progress - peer.since_heard > self._timeout:
                self._blame(peer, State.CUT_OFF)
        statuses = [self.status, *(peer.status for peer in self.peers.values())]
        waiting = [status for status in statuses if not status.ended]
        if waiting and all(status.idle > self._timeout for status in waiting):
            self._blame_status(waiting[0]._replace(state=State.DEADLOCKED))

    def _blame(self, peer: Peer, state: State) -> None:
        """If nobody has been heard since this site's own absence, that is the cause."""
        own = Status(State.SILENT, self._own.site, self.status.phase)
        self._blame_status(own if self._away else Status(state, peer.site, peer.status.phase))

    def _blame_status(self, status: Status) -> None:
        self.end(status, status.as_error(self._own))
