"""Where the broker is, and how to log in to it."""

from __future__ import annotations

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ppdm_mpi.errors import InputError

USER, PASSWORD, PASSWORD_FILE = "PPDM_BROKER_USER", "PPDM_BROKER_PASSWORD", "PPDM_BROKER_PASSWORD_FILE"
_PORTS = {"mqtts": 8883, "wss": 443, "mqtt": 1883, "ws": 80}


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

    @classmethod
    def parse(cls, url: str, ca: str | None = None) -> Address:
        """`ca` is a file of certificates to trust in place of the system's. No error repeats the URL."""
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
        if ca is not None and not secure:
            raise InputError(f"--ca needs mqtts:// or wss://, since {parts.scheme}:// has no certificate")
        user, password = unquote(parts.username or "") or os.environ.get(USER) or None, _password()
        if password and not user:
            raise InputError(f"the broker's password needs a user: write USER@HOST in its URL, or set {USER}")
        tls = _verifying(ca) if secure else None
        return cls(parts.scheme, host, port or _PORTS[parts.scheme], path, user, password, tls)

    @property
    def websockets(self) -> bool:
        return self.scheme.startswith("ws")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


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
