"""A site's secret and public key, and a study's roster, as small JSON files. Keys are in Base64.

{"format": "ppdm-secret-key", "version": 1, "name", "secret_key"}
{"format": "ppdm-public-key", "version": 1, "name", "public_key"}
{"format": "ppdm-roster", "version": 1, "study", "sites": [{"name", "public_key"}, ...]}
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from typing import Any, TypeVar

from ppdm_mpi.errors import InputError
from ppdm_mpi.network.secure.roster import Member, Roster, SiteKey, checked_name
from ppdm_mpi.storage.atomic import PathLike, replacing

T = TypeVar("T")

VERSION = 1
SECRET_KIND, PUBLIC_KIND, ROSTER_KIND = "secret-key", "public-key", "roster"

_DESCRIPTIONS = {
    SECRET_KIND: "a site's secret key (NAME.key, from `ppdm keygen`)",
    PUBLIC_KIND: "a site's public key (NAME.pub, from `ppdm keygen`)",
    ROSTER_KIND: "a roster (from `ppdm roster`)",
}
_KEY_BYTES = 32
_LARGEST_FILE = 1 << 20


def write_secret_key(path: PathLike, key: SiteKey) -> None:
    _write(path, SECRET_KIND, {"name": key.name, "secret_key": base64.b64encode(key.secret).decode()})


def write_public_key(path: PathLike, member: Member) -> None:
    _write(path, PUBLIC_KIND, _member_fields(member))


def write_roster(path: PathLike, roster: Roster) -> None:
    _write(path, ROSTER_KIND, {"study": roster.study, "sites": list(map(_member_fields, roster.members))})


def read_secret_key(path: PathLike) -> SiteKey:
    return _read(path, SECRET_KIND, lambda fields: SiteKey(_name(fields), _key(fields["secret_key"])))


def read_public_key(path: PathLike) -> Member:
    return _read(path, PUBLIC_KIND, _member)


def read_roster(path: PathLike) -> Roster:
    def roster(fields: Any) -> Roster:
        return Roster(tuple(map(_member, fields["sites"])), _text(fields["study"]))

    return _read(path, ROSTER_KIND, roster)


def _write(path: PathLike, kind: str, fields: dict[str, Any]) -> None:
    text = json.dumps({"format": f"ppdm-{kind}", "version": VERSION, **fields}, indent=2)
    with replacing(path, private=kind == SECRET_KIND) as temporary:
        temporary.write_text(text + "\n")


def _read(path: PathLike, kind: str, build: Callable[[Any], T]) -> T:
    """No error quotes a key, since the file may be a secret one."""
    try:
        with open(path, "rb") as file:
            fields = json.loads(file.read(_LARGEST_FILE))
        found = _text(fields["format"]).removeprefix("ppdm-")
        if found != kind:
            raise InputError(f"this is {_DESCRIPTIONS[found]}, but {_DESCRIPTIONS[kind]} is needed")
        if fields["version"] != VERSION:
            raise InputError(f"this file does not have format version {VERSION}; upgrade ppdm to read it")
        return build(fields)
    except InputError as error:
        raise InputError(error.cause, file=path) from None
    except OSError as error:
        raise InputError(f"cannot read: {error.strerror}", file=path) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"this is not {_DESCRIPTIONS[kind]}, or it is damaged", file=path) from None


def _member_fields(member: Member) -> dict[str, str]:
    return {"name": member.name, "public_key": base64.b64encode(member.public_key).decode()}


def _member(fields: Any) -> Member:
    return Member(_name(fields), _key(fields["public_key"]))


def _name(fields: Any) -> str:
    return checked_name(_text(fields["name"]))


def _key(value: Any) -> bytes:
    key = base64.b64decode(_text(value), validate=True)
    if len(key) != _KEY_BYTES:
        raise ValueError
    return key


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
