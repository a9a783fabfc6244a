"""Who takes part in a study: each site's name and long-term X25519 key."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from ppdm_mpi.errors import InputError

#: Every pair of sites shakes hands and exchanges heartbeats, so the cost grows with the square of this.
MOST_SITES = 256
LONGEST_NAME = 64


class Member(NamedTuple):
    """A site as the others know it."""

    name: str
    public_key: bytes


@dataclass(frozen=True)
class SiteKey:
    """A site's name and its secret key, which never leaves the site."""

    name: str
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls, name: str) -> SiteKey:
        return cls(checked_name(name), X25519PrivateKey.generate().private_bytes_raw())

    @property
    def member(self) -> Member:
        public = X25519PrivateKey.from_private_bytes(self.secret).public_key()
        return Member(self.name, public.public_bytes_raw())


@dataclass(frozen=True)
class Roster:
    """The members in site order. `study` tells apart two studies that have the same members."""

    members: tuple[Member, ...]
    study: str = ""

    def __post_init__(self) -> None:
        if not 2 <= len(self.members) <= MOST_SITES:
            raise InputError(f"a roster needs 2 to {MOST_SITES} sites, and this one has {len(self.members)}")
        if self.study:
            checked_name(self.study)
        for site, member in enumerate(self.members):
            checked_name(member.name)
            _check_public_key(member)
            for earlier, other in enumerate(self.members[:site]):
                if other.public_key == member.public_key or other.name.casefold() == member.name.casefold():
                    what = "key" if other.public_key == member.public_key else "name"
                    raise InputError(f"{self.label(earlier)} and {self.label(site)} have the same {what}")

    def __len__(self) -> int:
        return len(self.members)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(member.name for member in self.members)

    @cached_property
    def digest(self) -> bytes:
        """SHA-256 of the study's name and of every site's name and key, in order."""
        sites = [[name, key.hex()] for name, key in self.members]
        return hashlib.sha256(json.dumps(["ppdm roster", self.study, sites]).encode()).digest()

    @property
    def fingerprint(self) -> str:
        return readable(self.digest)

    def label(self, site: int) -> str:
        return f"site {site} ({self.members[site].name})"

    def site_of(self, key: SiteKey) -> int:
        """The number of the site that holds this key."""
        public_key = key.member.public_key
        for site, member in enumerate(self.members):
            if member.public_key == public_key:
                return site
        listed = f"lists another key for {key.name}" if key.name in self.names else f"has no site {key.name}"
        raise InputError(f"this key is not on the roster, which {listed}")


def key_fingerprint(member: Member) -> str:
    return readable(hashlib.sha256(member.public_key).digest())


def readable(digest: bytes) -> str:
    """The first 160 bits of a hash, in groups that two people can compare over the telephone."""
    return digest[:20].hex("-", 2)


def checked_name(name: str) -> str:
    """A name also names its key's files, and is printed in the other sites' terminals."""
    plain = name.isprintable() and name == name.strip() and not set(name) & set("/\\")
    if not (plain and 0 < len(name) <= LONGEST_NAME and name[0].isalnum()):
        raise InputError(
            f"a name must begin with a letter or digit, and have at most {LONGEST_NAME} printable characters "
            f"and no slash; {name[: 2 * LONGEST_NAME]!r} does not"
        )
    return name


def _check_public_key(member: Member) -> None:
    try:
        # This also fails for the few keys that would give everybody the same shared secret.
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(member.public_key))
    except ValueError:
        raise InputError(f"the key of {member.name} is not a usable X25519 public key") from None
