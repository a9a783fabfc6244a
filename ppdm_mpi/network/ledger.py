"""The record of what left each site.

Totals are always kept. Given a folder, each site also appends to `site-NNN.jsonl`, one JSON object a line.
A line is written before its message is sent, and a later run adds to the file:

    {"format": "ppdm-ledger", "version": 2, "site", "sites", "started", "settings"}   a run begins
    {"release", "kind", "audience", "sentence", ...}    information is about to leave; its messages follow
    {"warning", "shared"}               a grave risk that the run went ahead with, and whether all sites know
    {"to", "kind", "topic", "phase", "bytes"}           a message
    {"signal", "to_rank", "bytes"}      a sign of life or a notice of failure: site number, phase and status
    {"end"}                             the run's exit status; a killed run has no such line

Every line starts with "run", a random name that tells apart jobs that write to one file at the same time.
Version 1 has no such names, and {"disclosure"} sentences in place of releases and warnings.
"""

from __future__ import annotations

import json
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Protocol

from ppdm_mpi.errors import InputError
from ppdm_mpi.network.message import Message

FORMAT = "ppdm-ledger"
VERSION = 2


def ledger_path(folder: str | os.PathLike[str], site: int) -> Path:
    return Path(folder, f"site-{site:03d}.jsonl")


class SpendingRecord(Protocol):
    """What a site has spent of its policy's `max_epsilon`, whatever ledgers its runs had."""

    def spent(self, without: str | None) -> float: ...
    def charge(self, account: str, number: int, rho: float) -> None: ...


class Ledger:
    """The ledgers of the sites that one rank hosts."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.messages: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()
        #: Each site's releases and warnings, in order and as they are written.
        self.entries: dict[int, list[Mapping[str, Any]]] = defaultdict(list)
        #: By site. Each is told of a noisy sum before that is sent, and may refuse it.
        self.spending_records: dict[int, SpendingRecord] = {}
        self._run = secrets.token_hex(4)
        self.folder = None if folder is None else Path(folder)
        self._begun: list[int] = []

    def begin(self, sites: Sequence[int], count: int, settings: Mapping[str, Any]) -> None:
        if self.folder is None:
            return
        started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        for site in sites:
            head = {"format": FORMAT, "version": VERSION, "site": site, "sites": count}
            self._write(site, {**head, "started": started, "settings": settings})
            self._begun.append(site)

    def record(self, message: Message, size: int, phase: str) -> None:
        sender, to, topic, kind = message[:4]
        self.messages[kind] += 1
        self.bytes[kind] += size
        if self.folder is not None:
            self._write(sender, {"to": to, "kind": kind, "topic": topic, "phase": phase, "bytes": size})

    def signal(self, name: str, to_rank: int, size: int) -> None:
        """Note a message between ranks, under the rank's first site. An idle rank holds no data."""
        for site in self._begun[:1]:
            self._write_if_possible(site, {"signal": name, "to_rank": to_rank, "bytes": size})

    def release(self, site: int, entry: Mapping[str, Any]) -> None:
        """Log a release before any of it is sent. `entry` has the fields of a release line."""
        if "rho" in entry and site in self.spending_records:
            self.spending_records[site].charge(entry["account"], entry["number"], entry["rho"])
        self._write(site, entry)
        self.entries[site].append(entry)

    def warning(self, site: int, text: str, shared: bool = True) -> None:
        """A warning that is not `shared` is for the site's own officer, and stays out of the statement."""
        entry = {"warning": text}
        self._write(site, {**entry, "shared": shared})
        if shared:
            self.entries[site].append(entry)

    def end(self, status: int) -> None:
        for site in self._begun:
            self._write_if_possible(site, {"end": status})

    def _write_if_possible(self, site: int, entry: Mapping[str, Any]) -> None:
        # A full disk stops data from leaving, but must not stop the ranks from ending the job together.
        try:
            self._write(site, entry)
        except InputError:
            return

    def _write(self, site: int, entry: Mapping[str, Any]) -> None:
        if self.folder is None:
            return
        path = ledger_path(self.folder, site)
        try:
            line = json.dumps({"run": self._run, **entry}) + "\n"
            if "format" in entry:
                self.folder.mkdir(parents=True, exist_ok=True)
                line = "\n" * _ends_in_mid_line(path) + line
            # Opened for each line, since a rank may host more sites than it may keep files open.
            with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(line)
        except OSError as error:
            raise InputError(f"cannot write the ledger: {error.strerror}", file=path, site=site) from error


def _ends_in_mid_line(path: Path) -> bool:
    """Whether an earlier write was cut short."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
    return False
