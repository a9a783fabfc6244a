"""Reading the ledgers that `network/ledger.py` writes, in either version.

A full disk or a crash can cut a line short, and a later run then appends to it. Such a piece is a gap: it is
named, and the whole records around it are kept. A whole record that makes no sense is refused.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppdm_mpi.errors import InputError
from ppdm_mpi.network.ledger import FORMAT, VERSION
from ppdm_mpi.network.message import KINDS

Entry = dict[str, Any]

#: The fields of each sort of record, by the field that marks it.
_RECORDS: dict[str, dict[str, type]] = {
    "format": {"site": int, "sites": int, "started": str, "settings": dict},
    "release": {"release": str, "kind": str, "sentence": str},
    "warning": {"warning": str},
    "to": {"to": int, "kind": str, "topic": str, "bytes": int},
    "signal": {"signal": str, "bytes": int},
    "disclosure": {"disclosure": str},
    "end": {"end": int},
}
_RECORD_START = re.compile(rb'(?=\{"(?:run|format|to|signal|disclosure|end)": )')
_FIRST_BYTES = (b'{"run": "', b'{"format": "ppdm-ledger"')


@dataclass
class Run:
    """`status` is the exit status, or None if the run was killed or is still going."""

    started: str
    sites: int
    settings: dict[str, Any]
    status: int | None = None


@dataclass
class SiteLedger:
    """What one site sent, over all the runs in its file. The counters are by kind of message."""

    site: int
    runs: list[Run] = field(default_factory=list)
    messages: Counter[str] = field(default_factory=Counter)
    bytes: Counter[str] = field(default_factory=Counter)
    topics: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    recipients: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    signals: int = 0
    releases: list[Entry] = field(default_factory=list)
    warnings: list[Entry] = field(default_factory=list)
    #: The sentences of version 1, which has no releases.
    disclosure: list[str] = field(default_factory=list)
    #: The numbers of the lines that are cut short.
    gaps: list[int] = field(default_factory=list)

    @property
    def most_revealing(self) -> str | None:
        return max(self.messages, key=KINDS.index, default=None)

    @property
    def all_recipients(self) -> str:
        return spans(sorted(set().union(*self.recipients.values())))

    def to_json(self) -> dict[str, Any]:
        kinds = {
            kind: {
                "messages": self.messages[kind],
                "bytes": self.bytes[kind],
                "to": sorted(self.recipients[kind]),
                "topics": dict(self.topics[kind]),
            }
            for kind in KINDS
            if self.messages[kind]
        }
        runs = [vars(run) for run in self.runs]
        return {"site": self.site, "runs": runs, "kinds": kinds, "signals": self.signals, "gaps": self.gaps}


def spans(numbers: list[int]) -> str:
    """Ascending numbers in short: '0-3, 7'."""
    present = set(numbers)
    firsts = [number for number in numbers if number - 1 not in present]
    lasts = [number for number in numbers if number + 1 not in present]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def read_ledgers(folder: str | os.PathLike[str]) -> list[SiteLedger]:
    """The ledgers in a folder, in site order, or the one in a file."""
    root = Path(folder)
    if not root.exists():
        raise InputError("no such folder", file=root)
    paths = sorted(root.glob("site-*.jsonl")) if root.is_dir() else [root]
    if not paths:
        raise InputError("the folder holds no site-NNN.jsonl; a run with --ledger writes them", file=root)
    found = {path: _Reader(path).read() for path in paths}
    sites = max((run.sites for ledger in found.values() for run in ledger.runs), default=0)
    ledgers: dict[int, SiteLedger] = {}
    for path, ledger in found.items():
        if not ledger.runs and not 0 <= ledger.site < sites:
            raise InputError("the ledger is empty, or the record of its run's start is cut short", file=path)
        if ledgers.setdefault(ledger.site, ledger) is not ledger:
            raise InputError(f"the folder holds a second ledger of site {ledger.site}", file=path)
    return [ledgers[site] for site in sorted(ledgers)]


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        # The name counts only until a record says whose ledger this is.
        named = re.fullmatch(r"site-([0-9]{1,9})", path.stem)
        self._ledger = SiteLedger(int(named[1]) if named else -1)
        #: The runs that have not ended, by name. Those of version 1 are all under None.
        self._open: dict[str | None, list[Run]] = defaultdict(list)
        self._line = 0

    def read(self) -> SiteLedger:
        try:
            with self._path.open("rb") as file:
                for self._line, line in enumerate(file, 1):
                    for entry in self._whole_records(line):
                        self._enter(self._sort_of(entry), entry)
        except OSError as error:
            raise InputError(f"cannot read the ledger: {error.strerror}", file=self._path) from None
        if not self._line:
            self._ledger.gaps.append(1)
        return self._ledger

    def _whole_records(self, line: bytes) -> Iterator[Entry]:
        if (entry := _parsed(line)) is not None:
            yield entry
            return
        # After a crash, some file systems show the part that was never written as zeros.
        pieces = [piece for piece in _RECORD_START.split(line.strip()) if piece]
        first = b"".join(pieces[:1]).strip(b"\0")
        if self._line == 1 and not any(first[: len(b)] == b[: len(first)] for b in _FIRST_BYTES):
            raise self._error("this is not a ppdm ledger")
        if first and not first.startswith(b"{"):
            raise self._error("the ledger is damaged: the line is no record")
        records = [_parsed(piece) for piece in pieces]
        if None in records:
            self._ledger.gaps.append(self._line)
        yield from filter(None, records)

    def _sort_of(self, entry: Entry) -> str:
        sort = next((mark for mark in _RECORDS if mark in entry), None)
        if sort == "format" or not (self._ledger.runs or self._ledger.gaps):
            version = entry.get("version")
            if entry.get("format") != FORMAT or type(version) is not int:
                raise self._error("this is not a ppdm ledger")
            if version > VERSION:
                cause = f"the ledger has format {version}, and this ppdm reads up to {VERSION}; upgrade ppdm"
                raise self._error(cause)
        if sort is None or not isinstance(entry.get("run", ""), str):
            raise self._error("the ledger is damaged: the line is no record")
        for name, expected in _RECORDS[sort].items():
            value: Any = entry.get(name)
            if type(value) is not expected or (isinstance(value, int) and not 0 <= value < 1 << 63):
                raise self._error(f"the ledger is damaged: {name!r} is missing or wrong")
        return sort

    def _enter(self, sort: str, entry: Entry) -> None:
        ledger, running = self._ledger, self._open[entry.pop("run", None)]
        if sort == "format":
            ledger.site = ledger.site if ledger.runs else entry["site"]
            if entry["site"] != ledger.site or entry["site"] >= entry["sites"]:
                cause = f"a run of site {entry['site']} of {entry['sites']} in site {ledger.site}'s ledger"
                raise self._error(f"the ledger is damaged: {cause}")
            ledger.runs.append(Run(entry["started"], entry["sites"], entry["settings"]))
            running.append(ledger.runs[-1])
        elif sort == "to":
            kind, to = entry["kind"], entry["to"]
            if kind not in KINDS or (running and not ledger.gaps and all(to >= run.sites for run in running)):
                cause = f"there can be no message of kind {kind[:40]!r} to site {to}"
                raise self._error(f"the ledger is damaged: {cause}")
            ledger.messages[kind] += 1
            ledger.bytes[kind] += entry["bytes"]
            ledger.topics[kind][entry["topic"]] += 1
            ledger.recipients[kind].add(to)
        elif sort == "signal":
            ledger.signals += 1
        elif sort == "release":
            ledger.releases.append(entry)
        elif sort == "warning":
            ledger.warnings.append(entry)
        elif sort == "disclosure":
            ledger.disclosure.append(entry["disclosure"])
        elif running:
            running.pop().status = entry["end"]

    def _error(self, cause: str) -> InputError:
        return InputError(cause, file=self._path, line=self._line)


def _parsed(text: bytes) -> Entry | None:
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) else None
