"""One outgoing connection to the broker, which paho-mqtt keeps up from a thread of its own.

Packets are published with QoS 0 and are never retained. The broker's own promises would not reach from end
to end, so `stream` repairs all losses, and the broker needs to store nothing.
"""

from __future__ import annotations

import secrets
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.network.mqtt.address import PASSWORD, Address

#: MQTT's reason codes for a bad user name or password, and for "not authorised".
_LOGIN_REFUSED = (134, 135)


class Client:
    """Subscribes to `inbox`, and calls `on_packet` from its thread with each payload that arrives."""

    def __init__(
        self, address: Address, inbox: str, timeout: float, on_packet: Callable[[bytes], None]
    ) -> None:
        try:
            from paho.mqtt import client as paho
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise InputError(
                "--broker needs paho-mqtt 2: install this package with its `broker` extra"
            ) from None
        self.connected = False
        #: Why the last attempt to connect failed.
        self.trouble = "it has not answered"
        #: A refusal that trying again will not change.
        self.refusal: PpdmError | None = None
        #: The processor time that this client's thread has used.
        self.processor_seconds = 0.0
        self._address = address
        self._inbox = inbox
        self._on_packet = on_packet
        self._ever_connected = False
        self._disconnected = threading.Event()
        client: Any = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id=f"ppdm{secrets.token_hex(8)}",
            transport="websockets" if address.websockets else "tcp",
        )
        self._paho = client
        if address.tls:
            client.tls_set_context(address.tls)
        if address.websockets and address.path:
            client.ws_set_options(address.path)
        if address.user:
            client.username_pw_set(address.user, address.password)
        client.reconnect_delay_set(0.25, 1)
        client.on_socket_open = _send_without_delay
        client.on_connect = self._subscribe
        client.on_connect_fail = self._note_failed_attempt
        client.on_subscribe = self._note_subscription
        client.on_disconnect = self._note_disconnection
        client.on_message = self._take
        # A connection that a firewall has forgotten is noticed after two keep-alive periods.
        client.connect_async(address.host, address.port, keepalive=int(min(max(timeout / 6, 5), 30)))

    def start(self) -> None:
        try:
            self._paho.loop_start()
        except OSError as error:
            raise PpdmError(
                f"paho-mqtt needs the loopback interface to wake its thread: {error.strerror}"
            ) from error

    def publish(self, topic: str, payload: bytes) -> None:
        """Without a connection the packet is dropped, like any other that is lost."""
        if self.connected:
            self._paho.publish(topic, payload)

    def close(self) -> None:
        """Send what is queued, and disconnect. paho's thread then ends by itself."""
        was_connected, self.connected = self.connected, False
        self._disconnected.clear()
        self._paho.disconnect()
        if was_connected:
            self._disconnected.wait(2)

    def _subscribe(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if not reason.is_failure:
            client.subscribe(self._inbox)
        elif reason.value in _LOGIN_REFUSED:
            self._refuse(f"refused the login: check the user in its URL, and {PASSWORD}")
        else:
            self.trouble = f"it answered: {reason}"

    def _note_subscription(self, client: Any, data: Any, number: int, reasons: Any, properties: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self._refuse(f"does not let this user read the topic {self._inbox}")
        else:
            self.connected = self._ever_connected = True
            self.trouble = "it closed the connection"

    def _note_failed_attempt(self, client: Any, data: Any) -> None:
        # paho calls this while it handles the exception, and does not pass it.
        error = sys.exc_info()[1]
        if isinstance(error, ssl.SSLCertVerificationError):
            self._refuse(
                f"has a certificate that cannot be verified ({error.verify_message.rstrip('.')}). "
                "Check its host name, and give a private authority's certificate with --ca"
            )
        else:
            self.trouble = getattr(error, "strerror", None) or str(error)

    def _note_disconnection(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.connected = False
        self._disconnected.set()

    def _take(self, client: Any, data: Any, message: Any) -> None:
        self._on_packet(message.payload)
        self.processor_seconds = time.thread_time()

    def _refuse(self, cause: str) -> None:
        self.trouble = f"it {cause}"
        # A broker that is starting again may refuse for a moment, so only a first refusal is final.
        if not self._ever_connected:
            self.refusal = InputError(f"the broker at {self._address} {cause}")


def _send_without_delay(client: Any, data: Any, connection: Any) -> None:
    """Turn off Nagle's algorithm, which would hold back a small packet for a whole round trip."""
    # paho's wrapper for WebSockets has no `setsockopt`, so a copy of the descriptor is used.
    with suppress(OSError), socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as copy:
        copy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
