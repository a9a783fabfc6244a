"""The transport between sites that each run their own command, and reach only an MQTT broker.

Three threads share one `Exchange`, under one lock: the site's program, the client's thread, which brings
packets, and a clock. So receipts and heartbeats go out even while the program is inside a long computation.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ppdm_mpi.errors import InputError, PeerFailed, PpdmError, Stopped, explained
from ppdm_mpi.network import stop
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.mqtt.address import Address
from ppdm_mpi.network.mqtt.client import Client
from ppdm_mpi.network.mqtt.exchange import Exchange
from ppdm_mpi.network.mqtt.status import State, Status
from ppdm_mpi.network.secure.handshake import Identity
from ppdm_mpi.network.secure.pieces import PIECE_BYTES
from ppdm_mpi.network.transport import Traffic
from ppdm_mpi.network.watchdog import WORKING_SHARE, Whereabouts, end_process, ticks

#: Over WebSockets, mosquitto 2.0 hands out a message of more than 4,096 bytes at about 50 kB a second.
_WEBSOCKET_PIECE_BYTES = 3_900
_TICK = 0.1
#: Seconds for which a broker that has never answered is tried, at most.
_FIRST_CONTACT = 30.0
#: Seconds between reminders of whom a site is waiting for.
_REMINDER = 60.0
#: Seconds that a site goes on after another's refusal. It may be about to find the same fault, and word it.
_OWN_VERDICT = 1.0
#: Seconds that a site stays after its run, for the others to confirm that they know.
_LINGER = 5.0
#: Seconds that a command's program has to notice a failure, before the process is ended.
_GRACE = 3.0


def inbox_topic(own: Identity, site: int) -> str:
    """The topic that a site reads. It shows the broker no name, only the start of the roster's hash."""
    return f"ppdm/{own.roster.digest[:10].hex()}/{site}"


class BrokerTransport:
    """This process is the site `own`, and its rank is that site's number. `say` tells the user of waits."""

    def __init__(
        self,
        address: Address,
        own: Identity,
        ledger: Ledger,
        timeout: float,
        whereabouts: Whereabouts,
        say: Callable[[str], None],
    ) -> None:
        self.rank = own.site
        self.size = len(own.roster)
        self.traffic = Traffic()
        self._address = address
        self._roster, self._study = own.roster, own.study
        self._ledger = ledger
        self._timeout = timeout
        self._whereabouts = whereabouts
        self._say = say
        topics = [inbox_topic(own, site) for site in range(self.size)]
        self._client = Client(address, topics, topics[self.rank], timeout, self._take)
        size = _WEBSOCKET_PIECE_BYTES if address.websockets else PIECE_BYTES
        self._exchange = Exchange(own, timeout, lambda site, data: self._publish(topics[site], data), size)
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._clock = threading.Thread(target=self._keep_time, name="ppdm broker clock", daemon=True)
        # What the program tells the clock: it is waiting for messages; it has looked for them; it has ended.
        self._waiting = self._polled = self._finishing = False
        self._joined = False
        # Seconds since the broker was last connected, the program last worked, and the run failed.
        self._offline = self._stalled = self._failed = 0.0
        self._processor_seconds = 0.0
        self._logged = 0.0
        # The sites that the user was last told of as missing, and when.
        self._shown, self._shown_at = "", 0.0

    def join(self, patience: float, must_stop: Callable[[], bool]) -> None:
        """Connect, and wait up to `patience` seconds for all the other sites."""
        try:
            self._client.start()
            self._reach_broker(must_stop)
            self._clock.start()
            self._wait_for_sites(patience, must_stop)
        except BaseException:
            self._close()
            raise

    def send(self, rank: int, message: Message) -> None:
        began = time.perf_counter()
        with self._changed:
            self._exchange.send(message)
        self.traffic.message_seconds += time.perf_counter() - began

    def receive(self, wait: bool) -> list[Message]:
        exchange, began = self._exchange, time.perf_counter()
        with self._changed:
            if wait:
                self._waiting = True
                self._changed.wait_for(lambda: exchange.arrived or self._must_raise(), 0.25)
            arrived, exchange.arrived = exchange.arrived, []
            self._polled, self._waiting = True, wait and not arrived
            if failure := self._must_raise():
                raise failure
        self.traffic.waiting_seconds += time.perf_counter() - began
        if began - self._logged > 1:
            self._log_signals()
        return arrived

    def finish(self, failure: PpdmError | None, phase: str) -> PpdmError | None:
        exchange = self._exchange
        try:
            with self._changed:
                self._finishing = True
                done = Status(State.DONE, self.rank, "finishing")
                exchange.end(Status.after(failure, self.rank, phase) if failure else done, failure)
                self._changed.wait_for(lambda: exchange.all_done or exchange.failure)
                failure = failure or exchange.failure
                self._linger()
        finally:
            self._close()
        self._log_signals()
        return failure

    def _reach_broker(self, must_stop: Callable[[], bool]) -> None:
        client, waited = self._client, 0.0
        for passed in ticks(self._closed, 0.01):
            waited += passed
            if client.connected:
                return
            if client.refusal or must_stop():
                raise client.refusal or Stopped()
            if waited > min(max(self._timeout, 3.0), _FIRST_CONTACT):
                raise PpdmError(f"cannot reach the broker at {self._address}: {client.trouble}")

    def _wait_for_sites(self, patience: float, must_stop: Callable[[], bool]) -> None:
        exchange, began = self._exchange, time.monotonic()
        with self._changed:
            while not self._changed.wait_for(lambda: exchange.begun or exchange.failure, 0.5):
                if (refusal := self._client.refusal) or must_stop():
                    raise refusal or Stopped()
                if time.monotonic() - began > patience:
                    raise PeerFailed(
                        f"{self._missing() or 'a site'} did not join within {patience:g} s. Every site must "
                        f"use this broker, the roster {self._roster.fingerprint} and the study "
                        f"{self._study!r}, and be on the broker's access list. To wait longer, raise --wait"
                    )
                self._show_missing()
            if exchange.failure and not exchange.begun:
                raise exchange.failure
            self._shown, self._joined = "", True
        self._say(
            f"All {self.size} sites have joined the study {self._study!r}: {', '.join(self._roster.names)}"
        )

    def _missing(self) -> str:
        def described(site: int) -> str:
            study = None if self._exchange.begun else self._exchange.peers[site].channel.other_study
            return self._roster.label(site) + ("" if study is None else f" [now in the study {study!r}]")

        return ", ".join(map(described, self._exchange.missing))

    def _show_missing(self) -> None:
        """Say whom this site waits for, when that changes and from time to time."""
        now, missing, begun = time.monotonic(), self._missing(), self._exchange.begun
        if missing == self._shown and now - self._shown_at < _REMINDER:
            return
        if missing:
            silent = f": no sign of life. The run ends after {self._timeout:g} s without one"
            self._say(f"Waiting for {missing}{silent * begun}")
        elif self._shown and begun:
            self._say("All sites are back")
        self._shown, self._shown_at = missing, now

    def _linger(self) -> None:
        """The last confirmation can always be lost, so this wait is short and its end is no failure."""
        began, online = time.monotonic(), 0.0
        patience = _LINGER if self._exchange.failure else max(_LINGER, min(self._timeout, 60.0))
        while online < _LINGER and time.monotonic() - began < patience:
            if self._changed.wait_for(lambda: self._exchange.end_is_known, _TICK):
                return
            online += _TICK * self._client.connected

    def _must_raise(self) -> PpdmError | None:
        failure = self._exchange.failure
        early = failure and failure.status == InputError.status and self._failed < _OWN_VERDICT
        return None if early else failure

    def _publish(self, topic: str, data: bytes) -> None:
        self.traffic.messages += 1
        self.traffic.bytes += len(data)
        self._client.publish(topic, data)

    def _log_signals(self) -> None:
        """One line for each kind and recipient, about once a second, with the bytes since the last."""
        with self._changed:
            signals = self._exchange.signals.copy()
            self._exchange.signals.clear()
        for (name, site), size in signals.items():
            self._ledger.signal(name, site, size)
        self._logged = time.perf_counter()

    def _close(self) -> None:
        self._closed.set()
        if self._clock.is_alive():
            self._clock.join()
        self._client.close()

    @contextmanager
    def _in_background(self) -> Iterator[None]:
        """Hold the lock, and wake the program if there is news. An error ends the run, not the thread."""
        exchange = self._exchange
        with self._changed:
            meeting = not exchange.begun
            try:
                yield
            except Exception as error:
                exchange.fail(explained(error, "talking to the broker"))
            if meeting or exchange.arrived or exchange.status.ended:
                self._changed.notify_all()

    def _take(self, data: bytes) -> None:
        with self._in_background():
            self._exchange.take(data)

    def _keep_time(self) -> None:
        # The wall clock also runs while the machine sleeps.
        exchange, last = self._exchange, time.time()
        for passed in ticks(self._closed, _TICK):
            with self._in_background():
                before, last = last, time.time()
                self._watch_broker(passed)
                if (absence := max(last - before - passed, self._offline)) > _TICK or self._offline:
                    exchange.note_absence(absence)
                if exchange.begun and not self._finishing:
                    self._watch_program(passed)
                exchange.tick(passed, self._whereabouts()[1], self._waiting)
                if self._joined and not (exchange.failure or self._offline):
                    self._show_missing()

    def _watch_broker(self, passed: float) -> None:
        exchange = self._exchange
        if self._client.connected:
            if self._offline:
                self._say("The broker is back")
            self._offline = 0.0
            return
        if not self._offline:
            self._say(f"Lost the broker at {self._address}; trying again")
        self._offline += passed
        # The others' silence would reach the time-out first, but they are not to blame for it.
        silent = (
            max(peer.since_heard for peer in exchange.peers.values()) if exchange.begun else self._offline
        )
        if silent + passed > self._timeout and not (self._finishing and exchange.all_done):
            cause = f"the broker at {self._address} has been out of reach for {self._offline:.0f} s"
            exchange.fail(PpdmError(f"{cause}: {self._client.trouble}"))

    def _watch_program(self, passed: float) -> None:
        """Fail if the program neither computes nor looks for messages, and end it if it does not notice."""
        before = self._processor_seconds
        self._processor_seconds = time.process_time() - time.thread_time() - self._client.processor_seconds
        alive = self._polled or self._processor_seconds - before > 4 * WORKING_SHARE * passed
        self._polled, self._stalled = False, 0.0 if alive else self._stalled + passed
        if self._stalled > self._timeout:
            phase = self._whereabouts()[1]
            cause = f"has stalled while {phase}: no sign of life for {self._timeout:g} s"
            self._exchange.fail(PpdmError(f"{self._roster.label(self.rank)} {cause}"))
        if failure := self._exchange.failure:
            self._failed += passed
            # A site that was asked to stop may need long to reach a point at which it can save.
            if self._failed > _GRACE and stop.listening() and not isinstance(failure, Stopped):
                self._ledger.end(failure.status)
                end_process(str(failure), lambda _: os._exit(failure.status))
