"""Where the broker is, and how to log in to it."""

from __future__ import annotations

import ipaddress
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from ppdm_mpi.errors import InputError

USER, PASSWORD, PASSWORD_FILE = "PPDM_BROKER_USER", "PPDM_BROKER_PASSWORD", "PPDM_BROKER_PASSWORD_FILE"
CERTIFICATE_PASSWORD = "PPDM_CERT_PASSWORD"
_PORTS = {"mqtts": 8883, "wss": 443, "mqtt": 1883, "ws": 80}


class Certificates(NamedTuple):
    """Files in PEM format: those to trust in place of the system's, and this site's own with its key."""

    ca: str | None = None
    cert: str | None = None
    cert_key: str | None = None


@dataclass(frozen=True)
class Proxy:
    """An HTTP proxy, through which CONNECT opens a tunnel. TLS then runs from this site to the broker."""

    host: str
    port: int
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def towards(cls, host: str) -> Proxy | None:
        """The one that HTTPS_PROXY names, unless NO_PROXY exempts this host."""
        if not (url := getproxies_environment().get("https")) or proxy_bypass(host):
            return None
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError
            user, password = (text and unquote(text) for text in (parts.username, parts.password))
            return cls(parts.hostname, parts.port or 80, user, password)
        except ValueError:
            raise InputError("HTTPS_PROXY must be a URL such as http://HOST:PORT") from None


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str = ""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    #: How the broker's certificate is verified. None without TLS.
    tls: ssl.SSLContext | None = None
    proxy: Proxy | None = None

    @classmethod
    def parse(cls, url: str, certificates: Certificates) -> Address:
        """No error repeats the URL."""
        try:
            parts = urlsplit(url)
            port, host = parts.port, (parts.hostname or "").encode("idna").decode()
        except ValueError:
            raise InputError("--broker has no valid host and port") from None
        if parts.scheme not in _PORTS or not host or port == 0:
            raise InputError(
                "--broker must be a URL such as mqtts://HOST:PORT, or begin with wss:// or mqtt://"
            )
        if parts.password is not None:
            raise InputError(
                "other users of this machine can read a password in the broker's URL. "
                f"Put it in the variable {PASSWORD}, or in a file that {PASSWORD_FILE} names"
            )
        path = parts.path + (f"?{parts.query}" if parts.query else "")
        if parts.scheme.startswith("mqtt") and path.strip("/"):
            raise InputError(f"a broker's URL has no path after {parts.scheme}://HOST:PORT")
        secure = parts.scheme in ("mqtts", "wss")
        if any(certificates) and not secure:
            flag = "--ca" if certificates.ca else "--cert"
            raise InputError(f"{flag} needs mqtts:// or wss://, since {parts.scheme}:// has no certificate")
        user, password = unquote(parts.username or "") or os.environ.get(USER) or None, _password()
        if password and not user:
            raise InputError(f"the broker's password needs a user: write USER@HOST in its URL, or set {USER}")
        if password and not secure and not _is_loopback(host):
            raise InputError(
                f"{parts.scheme}:// would send the broker's password in the clear; use mqtts:// or wss://"
            )
        tls = _verifying(certificates.ca) if secure else None
        if tls and certificates.cert:
            _present(tls, certificates.cert, certificates.cert_key)
        proxy = Proxy.towards(host) if parts.scheme == "wss" else None
        return cls(parts.scheme, host, port or _PORTS[parts.scheme], path, user, password, tls, proxy)

    @property
    def websockets(self) -> bool:
        return self.scheme.startswith("ws")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        through = f" (through the proxy {self.proxy.host}:{self.proxy.port})" if self.proxy else ""
        return f"{self.scheme}://{host}:{self.port}{through}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _password() -> str | None:
    if not (path := os.environ.get(PASSWORD_FILE)):
        return os.environ.get(PASSWORD) or None
    try:
        return Path(path).read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise InputError(f"cannot read the broker's password: {cause}", file=path) from None


def _verifying(ca: str | None) -> ssl.SSLContext:
    """A context that checks the certificate's chain and its host name."""
    try:
        return ssl.create_default_context(cafile=ca)
    except ssl.SSLError:
        raise InputError("--ca needs a file of certificates in PEM format", file=ca) from None
    except OSError as error:
        raise InputError(f"cannot read: {error.strerror}", file=ca) from None


def _present(tls: ssl.SSLContext, cert: str, key: str | None) -> None:
    """Show the broker this site's certificate. Without `key`, the same file holds the key."""
    secret = key or cert
    try:
        for path in (cert, secret):
            os.stat(path)
        # Without a password of its own, OpenSSL would ask on the terminal.
        tls.load_cert_chain(cert, key, os.environ.get(CERTIFICATE_PASSWORD, ""))
    except ssl.SSLError:
        raise InputError(
            "--cert needs a certificate in PEM format, and its own key in that file or in --cert-key. "
            f"An encrypted key's password goes in the variable {CERTIFICATE_PASSWORD}",
            file=cert,
        ) from None
    except OSError as error:
        raise InputError(f"cannot read: {error.strerror}", file=error.filename or secret) from None
    # A group may read it, as is usual for the keys of TLS.
    if os.stat(secret).st_mode & 0o006:
        raise InputError("all users can open this certificate's key; close it with `chmod 600`", file=secret)
