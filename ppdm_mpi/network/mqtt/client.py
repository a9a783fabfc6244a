"""One outgoing connection to the broker, which paho-mqtt keeps up from a thread of its own.

Packets are published with QoS 0 and are never retained. The broker's own promises would not reach from end
to end, so `stream` repairs all losses, and the broker needs to store nothing.

A broker drops in silence what its access list forbids. So on connecting, an empty packet goes to each topic
with QoS 1, whose acknowledgement gives the verdict in MQTT 5. An older broker is spoken to in 3.1.1.
"""

from __future__ import annotations

import math
import re
import secrets
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.network.mqtt.address import PASSWORD, Address

#: MQTT's reason codes.
_UNSUPPORTED_VERSION, _BAD_LOGIN, _NOT_AUTHORISED = 132, 134, 135
#: Seconds within which a packet that the broker took for this site's own topic must be back.
_ECHO = 5.0
#: What OpenSSL reports when the broker misses this site's certificate, or rejects it.
_CERTIFICATE_ALERT = re.compile(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA)")


class Client:
    """Subscribes to `inbox`, one of the `topics`, and calls `on_packet` from its thread with each payload."""

    def __init__(
        self,
        address: Address,
        topics: Sequence[str],
        inbox: str,
        timeout: float,
        on_packet: Callable[[bytes], None],
    ) -> None:
        self.connected = False
        #: Why the last attempt to connect failed.
        self.trouble = "it has not answered"
        #: The processor time that this client's thread has used.
        self.processor_seconds = 0.0
        self._address = address
        self._topics, self._inbox = topics, inbox
        self._timeout = timeout
        self._on_packet = on_packet
        self._refusal: str | None = None
        #: The topics whose verdict is awaited, by the number of the packet that asked.
        self._probes: dict[int, str] = {}
        self._echo_due = math.inf
        self._ever_connected = self._ever_heard = False
        self._disconnected = threading.Event()
        self._paho = self._configured(version_5=True)

    @property
    def refusal(self) -> InputError | None:
        """A refusal that trying again will not change."""
        cause = self._refusal
        if not self._ever_heard and self.connected and time.monotonic() > self._echo_due:
            cause = cause or f"does not let this user read the topic {self._inbox}; see its access list"
        return InputError(f"the broker at {self._address} {cause}") if cause else None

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

    def _configured(self, version_5: bool) -> Any:
        try:
            import socks
            from paho.mqtt import client as paho
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise InputError(
                "--broker needs paho-mqtt and PySocks: install this package with its `broker` extra"
            ) from None
        address, self._version_5 = self._address, version_5
        client: Any = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id=f"ppdm{secrets.token_hex(8)}",
            protocol=paho.MQTTv5 if version_5 else paho.MQTTv311,
            transport="websockets" if address.websockets else "tcp",
        )
        if address.tls:
            client.tls_set_context(address.tls)
        if address.websockets and address.path:
            client.ws_set_options(address.path)
        if address.user:
            client.username_pw_set(address.user, address.password)
        if proxy := address.proxy:
            login = {"proxy_username": proxy.user, "proxy_password": proxy.password}
            client.proxy_set(proxy_type=socks.HTTP, proxy_addr=proxy.host, proxy_port=proxy.port, **login)
        client.reconnect_delay_set(0.25, 1)
        client.max_inflight_messages_set(5)
        client.on_socket_open = _send_without_delay
        client.on_connect = self._subscribe
        client.on_connect_fail = self._note_error
        client.on_log = self._note_error
        client.on_subscribe = self._note_subscription
        client.on_publish = self._note_verdict
        client.on_disconnect = self._note_disconnection
        client.on_message = self._take
        # A connection that a firewall has forgotten is noticed after two keep-alive periods.
        client.connect_async(address.host, address.port, keepalive=int(min(max(self._timeout / 6, 5), 30)))
        return client

    def _subscribe(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if not reason.is_failure:
            client.subscribe(self._inbox)
        elif reason.value in (_BAD_LOGIN, _NOT_AUTHORISED):
            self._refuse(f"refused the login: check the user in its URL, {PASSWORD} and any --cert")
        elif reason.value == _UNSUPPORTED_VERSION and self._version_5:
            client.on_disconnect = None
            client.disconnect()
            self._paho = self._configured(version_5=False)
            self._paho.loop_start()
        else:
            self.trouble = f"it answered: {reason}"

    def _note_subscription(self, client: Any, data: Any, number: int, reasons: Any, properties: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self._refuse(f"does not let this user read the topic {self._inbox}; see its access list")
            return
        if self._version_5 and not self._ever_connected:
            self._probes = {client.publish(topic, qos=1).mid: topic for topic in self._topics}
        self.connected = self._ever_connected = True
        self.trouble, client.on_log = "it closed the connection", None

    def _note_verdict(self, client: Any, data: Any, number: int, reason: Any, properties: Any) -> None:
        topic = self._probes.pop(number, None)
        # A site need not be allowed to write to its own topic.
        if topic == self._inbox:
            self._echo_due = time.monotonic() + _ECHO if reason.value == 0 else math.inf
        elif topic and reason.value == _NOT_AUTHORISED:
            self._refusal = self._refusal or (
                f"does not let this user publish to the topic {topic}; see its access list"
            )
        if not self._probes:
            client.on_publish = None

    def _note_error(self, *_: Any) -> None:
        # paho logs, or reports a failed attempt, while it handles the exception, and does not pass it.
        error = sys.exc_info()[1]
        if isinstance(error, ssl.SSLCertVerificationError):
            self._refuse(
                f"has a certificate that cannot be verified ({error.verify_message.rstrip('.')}). "
                "Check its host name, and give a private authority's certificate with --ca"
            )
        elif isinstance(error, ssl.SSLError) and (alert := _CERTIFICATE_ALERT.search(str(error))):
            said = alert[1].replace("_", " ").lower()
            self._refuse(f"wants a client certificate that it trusts ({said}): see --cert and --cert-key")
        elif self._address.proxy and (denial := re.search(r"\b40[357]: [\w ]*", str(error))):
            self._refuse(
                f"is barred by the proxy ({denial[0]}): check HTTPS_PROXY, and its user and password"
            )
        elif self._address.tls and isinstance(
            error, ConnectionResetError | BrokenPipeError | ssl.SSLEOFError
        ):
            self.trouble = "it hung up, as some brokers do that want a client certificate (--cert)"
        elif isinstance(error, OSError):
            self.trouble = error.strerror or str(error)

    def _note_disconnection(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.connected = False
        self._disconnected.set()

    def _take(self, client: Any, data: Any, message: Any) -> None:
        self._ever_heard = True
        self._on_packet(message.payload)
        self.processor_seconds = time.thread_time()

    def _refuse(self, cause: str) -> None:
        self.trouble = f"it {cause}"
        # A broker that is starting again may refuse for a moment, so only a first refusal is final.
        if not self._ever_connected:
            self._refusal = cause


def _send_without_delay(client: Any, data: Any, connection: Any) -> None:
    """Turn off Nagle's algorithm, which would hold back a small packet for a whole round trip."""
    # paho's wrapper for WebSockets has no `setsockopt`, so a copy of the descriptor is used.
    with suppress(OSError), socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as copy:
        copy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
