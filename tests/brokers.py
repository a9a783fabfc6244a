"""A real mosquitto on loopback, a study's keys, and a wiretap between the sites and the broker."""

import base64
import datetime
import ipaddress
import os
import queue
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ppdm_mpi.jobs.keys import make_key, make_roster
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.run import run_sites
from ppdm_mpi.numerics.threads import use_threads
from tests.helpers import start

NAMES = ("cleveland", "budapest", "zurich")
MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
_CONNECT, _PUBLISH, _UNSUPPORTED_VERSION = 0x10, 0x30, b"\x20\x02\x00\x01"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_certificate(folder, address="127.0.0.1"):
    """A self-signed certificate for the broker. Returns the lines of its configuration."""
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = _signed("test broker", key, address)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "broker.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return [f"certfile {folder / 'ca.pem'}", f"keyfile {folder / 'broker.pem'}"]


def write_client_certificate(folder, name, password=None):
    """A self-signed certificate and its key, as a site's options. A broker that trusts it reads NAME.crt."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.tls"
    secret = ec.generate_private_key(ec.SECP256R1())
    cert.write_bytes(_signed(name, secret).public_bytes(serialization.Encoding.PEM))
    lock = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    key.touch(0o600)
    key.write_bytes(secret.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    return {"cert": cert, "cert_key": key}


def _signed(common_name, key, address="127.0.0.1"):
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    return (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
        .sign(key, hashes.SHA256())
    )


class Mosquitto:
    """A broker on a free port of loopback. `lines` are added to its configuration."""

    def __init__(self, folder, *lines, scheme="mqtt", anonymous=True):
        self.port = free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.ca = folder / "ca.pem" if scheme in ("mqtts", "wss") else None
        lines = [
            "user root",  # as root it would otherwise change user, and lose sight of the folder
            "set_tcp_nodelay true",
            f"allow_anonymous {str(anonymous).lower()}",
            f"listener {self.port} 127.0.0.1",
            *(["protocol websockets", "socket_domain ipv4"] if scheme.startswith("ws") else []),
            *(write_certificate(folder) if self.ca else []),
            *lines,
            # mosquitto 2.0.11 does not start with WebSockets alone.
            *([f"listener {free_port()} 127.0.0.1"] if scheme.startswith("ws") else []),
        ]
        self._configuration = folder / f"mosquitto-{self.port}.conf"
        self._configuration.write_text("\n".join(lines) + "\n")

    def start(self):
        self._process = subprocess.Popen([MOSQUITTO, "-c", self._configuration], stderr=subprocess.DEVNULL)
        wait_until(self._listens)
        return self

    def kill(self, *_):
        self._process.kill()
        self._process.wait()

    __enter__, __exit__ = start, kill

    def _listens(self):
        assert self._process.poll() is None, "mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Wiretap:
    """Stands before a broker without TLS, and records every byte. It can play a faulty or distant one.

    `meddle(payload)` gives the payloads to pass on in place of one that a site publishes. `delay` is in
    seconds, each way. An `old` broker refuses MQTT 5.
    """

    def __init__(self, broker, meddle=lambda payload: [payload], delay=0.0, old=False):
        self.recorded, self._old = [], old
        self._broker, self._meddle, self._delay = broker, meddle, delay
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.url, self.ca = f"mqtt://127.0.0.1:{self._sockets[0].getsockname()[1]}", None

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        while True:
            site = self._sockets[0].accept()[0]
            broker = socket.create_connection(("127.0.0.1", self._broker.port))
            for source, target in ((site, broker), (broker, site)):
                self._sockets.append(source)
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line = queue.SimpleQueue()
                _in_background(self._read, source, line, source is site)
                _in_background(self._write, line, target)

    def _read(self, source, line, from_site):
        try:
            with source.makefile("rb") as stream:
                while first := stream.read(1):
                    body = stream.read(_read_length(stream))
                    self.recorded.append(body)
                    bodies = [body]
                    if from_site and first[0] == _CONNECT and self._old and body[6] == 5:
                        return source.sendall(_UNSUPPORTED_VERSION)
                    if from_site and first[0] == _PUBLISH:
                        # In MQTT 5 an empty list of properties follows the topic.
                        topic_end = 2 + int.from_bytes(body[:2], "big") + (not self._old)
                        bodies = [body[:topic_end] + payload for payload in self._meddle(body[topic_end:])]
                    for each in bodies:
                        line.put((time.monotonic() + self._delay, first + _length(len(each)) + each))
        finally:
            line.put(None)

    def _write(self, line, target):
        for due, packet in iter(line.get, None):
            time.sleep(max(0.0, due - time.monotonic()))
            target.sendall(packet)
        target.shutdown(socket.SHUT_WR)


class Proxy:
    """An HTTP proxy on loopback, which wants a login and opens tunnels to this broker only."""

    def __init__(self, broker):
        self.tunnels, self._port = 0, broker.port
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.url = f"http://site:open%20sesame@127.0.0.1:{self._sockets[0].getsockname()[1]}"

    __enter__, __exit__ = Wiretap.__enter__, Wiretap.__exit__

    def _accept(self):
        while True:
            self._sockets.append(site := self._sockets[0].accept()[0])
            with site.makefile("rb", 0) as stream:
                head = b"".join(iter(stream.readline, b"\r\n"))
            if base64.b64encode(b"site:open sesame") not in head:
                site.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            elif head.startswith(b"CONNECT 127.0.0.1:%d " % self._port):
                self._sockets.append(broker := socket.create_connection(("127.0.0.1", self._port)))
                self.tunnels += 1
                site.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                _in_background(self._copy, site, broker)
                _in_background(self._copy, broker, site)

    @staticmethod
    def _copy(source, target):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


class Study:
    """Keys for the named sites, and their roster."""

    def __init__(self, folder, names=NAMES):
        self.folder = Path(folder)
        for name in names:
            make_key(name, folder)
        self.keys = [self.folder / f"{name}.key" for name in names]
        self.roster = self.folder / "roster.json"
        self.fingerprint = make_roster(
            [key.with_suffix(".pub") for key in self.keys], self.roster
        ).fingerprint

    def options(self, broker, site):
        ca = {"ca": broker.ca} if broker.ca else {}
        return {"broker": broker.url, "roster": self.roster, "key": self.keys[site], "study": "heart", **ca}

    def start(self, broker, site, *words, env=None, program=("-m", "ppdm_mpi")):
        """One site's own command, as a process."""
        flags = [f"--{name}={value}" for name, value in self.options(broker, site).items()]
        return start([sys.executable, *program, *words, *flags, "--threads", 1], env)

    def run(self, broker, program, own=lambda site: {}, **options):
        """`program(fed)` at every site, each in a thread with its own connection. Errors are returned."""

        def at_site(site):
            run = RunOptions(**self.options(broker, site) | {"timeout": 60} | options | own(site))
            return run_sites(len(self.keys), program, run).result

        return in_threads(at_site, len(self.keys))


def in_threads(function, count):
    # Each run sets and restores BLAS's threads for the whole process, and runs in threads overlap.
    with use_threads(1), ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(function, index) for index in range(count)]
    return [future.exception() or future.result() for future in futures]


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)


def _in_background(function, *arguments):
    def until_closed():
        with suppress(OSError, IndexError):
            function(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()


def _read_length(stream):
    """MQTT's length field: seven bits a byte, lowest first, with the top bit set if more follow."""
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * _read_length(stream)


def _length(size):
    return bytes([size]) if size < 128 else bytes([128 + size % 128]) + _length(size // 128)
