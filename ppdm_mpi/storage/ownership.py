"""Telling the files that ppdm wrote from everybody else's.

Most carry a mark: the `format` attribute of an HDF5 file, the "format" key of a ledger or another JSON file,
or a page's generator. A CSV file has no room for one, and a schema is there to be edited. So their kind and
digest go into an extended attribute, or into a hidden file beside them where the file system has no such
attributes. An edited file no longer counts as ppdm's.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from ppdm_mpi.storage.atomic import PathLike, replacing
from ppdm_mpi.storage.hdf5 import stored_kind

VERSION = 1

_ATTRIBUTE = "user.ppdm.sha256"
_JSON_MARK = re.compile(rb'\{\s*(?:"run": "\w+", )?"format": "ppdm-([a-z-]+)"')
_PAGE_MARK = re.compile(rb'(?s)\s*<!DOCTYPE html>.*<meta name="generator" content="ppdm-mpi [^ "]*( plan)?')
#: A ledger whose first line was cut short before its mark.
_TORN_LEDGER = re.compile(rb'\{"run": "[0-9a-f]{,8}(", ?("[a-z": -]*)?|")?(\n|$)')


def written_kind(path: PathLike) -> str | None:
    """What ppdm wrote here, such as "model" or "ledger". None for any other file."""
    try:
        with open(path, "rb") as file:
            head = file.read(500)
    except OSError:
        return None
    if (mark := _JSON_MARK.match(head)) and mark[1] != b"schema":
        return mark[1].decode()
    if page := _PAGE_MARK.match(head):
        return "plan" if page[1] else "report"
    if _TORN_LEDGER.match(head):
        return "ledger"
    if head.startswith(b"\x89HDF"):
        return stored_kind(path)
    kinds = {digest: kind for digest, _, kind in (each.partition(" ") for each in _records(Path(path)))}
    digest = _digest(path) if kinds else None
    return kinds[digest] or "table" if digest in kinds else None


def mark_text(temporary: Path, path: PathLike, kind: str) -> None:
    """Mark a finished temporary file, which is about to become `path`, as ppdm's file of this kind."""
    digest = f"{_digest(temporary)} {kind}"
    try:
        os.setxattr(temporary, _ATTRIBUTE, digest.encode())
    except (OSError, AttributeError):
        # The last digest stays on the list, so that an interrupted run leaves no unknown file.
        digests = [*_records(Path(path))[-1:], digest]
        with replacing(_hidden_beside(Path(path))) as record:
            record.write_text(json.dumps({"format": "ppdm-digest", "version": VERSION, "sha256": digests}))


def _records(path: Path) -> list[str]:
    """Each is a digest and a kind. Without a kind it is a site's table."""
    with suppress(OSError, AttributeError, ValueError):
        return [os.getxattr(path, _ATTRIBUTE).decode()]
    with suppress(OSError, ValueError, KeyError, TypeError):
        return list(map(str, json.loads(_hidden_beside(path).read_bytes())["sha256"]))
    return []


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.ppdm")


def _digest(path: PathLike) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 16):
            digest.update(block)
    return digest.hexdigest()
