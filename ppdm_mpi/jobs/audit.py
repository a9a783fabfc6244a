"""Adds up a folder of ledgers, and explains it to a reader who is not a programmer."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppdm_mpi.errors import InputError
from ppdm_mpi.network.ledger import FORMAT, VERSION
from ppdm_mpi.network.message import KINDS

MEANINGS = {
    "masked": "Numbers hidden under random masks. One such message says nothing about the sender. The masks "
    "cancel only in the total over all sites, which every site then learns.",
    "public": "Readable by other sites and on the network: names of columns, classes and categories, public "
    "keys, settings, and finished totals or results.",
    "rate": "Readable success rates: how often a model was right on a site's records. They can show roughly "
    "how many records of each class a site has.",
    "chunk": "Random pieces of a site's statistics. One piece says nothing, but a curious site or a reader "
    "of the network can put the pieces together. Treat these statistics as disclosed.",
    "unmasked": "A site's own counts and statistics, unprotected. A statistic of one record is that record.",
    "module": "A model fitted to one site's records. It holds no record as such, but the records of a small "
    "site can be worked out from it.",
    "rows": "Individual records, readable by those who received them.",
}

# The fields of each sort of line, by the field that marks it.
_LINES: dict[str, dict[str, type]] = {
    "format": {"site": int, "sites": int, "started": str, "settings": dict},
    "release": {"release": str, "kind": str, "sentence": str},
    "warning": {"warning": str},
    "to": {"to": int, "kind": str, "topic": str, "bytes": int},
    "signal": {"signal": str, "bytes": int},
    "disclosure": {"disclosure": str},
    "end": {"end": int},
}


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
    disclosure: list[str] = field(default_factory=list)

    @property
    def most_revealing(self) -> str | None:
        return max(self.messages, key=KINDS.index, default=None)

    @property
    def all_recipients(self) -> str:
        return _spans(sorted(set().union(*self.recipients.values())))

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
        return {"site": self.site, "runs": runs, "kinds": kinds, "signals": self.signals}


@dataclass(frozen=True)
class Audit:
    """The ledgers of a folder, in site order."""

    ledgers: list[SiteLedger]

    @property
    def sites(self) -> int:
        """The number of sites in the largest run, whether or not their ledgers are here."""
        return max(run.sites for ledger in self.ledgers for run in ledger.runs)

    @property
    def disclosure(self) -> list[str]:
        return list(dict.fromkeys(text for ledger in self.ledgers for text in ledger.disclosure))

    def senders(self, kind: str) -> list[int]:
        return [ledger.site for ledger in self.ledgers if ledger.messages[kind]]

    def kinds(self) -> dict[str, dict[str, Any]]:
        """The totals for each kind of message that was sent, from the least to the most revealing."""
        return {
            kind: {
                "messages": sum(ledger.messages[kind] for ledger in self.ledgers),
                "bytes": sum(ledger.bytes[kind] for ledger in self.ledgers),
                "topics": list(dict.fromkeys(t for ledger in self.ledgers for t in ledger.topics[kind])),
                "meaning": MEANINGS[kind],
            }
            for kind in KINDS
            if self.senders(kind)
        }

    def findings(self) -> list[str]:
        """The answers to an officer's first questions, and the gaps in the evidence."""
        found = [
            f"{text} {_name_sites(self.senders(kind))}."
            for kind, text in (
                ("rows", "INDIVIDUAL RECORDS WERE SENT by"),
                ("unmasked", "Unprotected statistics were sent by"),
                ("chunk", "Statistics that a curious site could reassemble were sent by"),
                ("module", "Models fitted to a single site's records were sent by"),
            )
            if self.senders(kind)
        ]
        if not self.kinds():
            found.append("These sites sent no data at all.")
        elif not self.senders("rows"):
            found.insert(0, "None of these sites sent individual records as such.")
        if len(self.ledgers) < self.sites:
            found.append(
                f"The folder holds the ledgers of {len(self.ledgers)} of the {self.sites} sites, and says "
                "nothing of what the others sent."
            )
        for text, ended_so in (
            ("failed or was stopped", lambda status: status not in (0, None)),
            ("has no recorded end (it was killed, or is still going)", lambda status: status is None),
        ):
            sites = [each.site for each in self.ledgers if any(ended_so(run.status) for run in each.runs)]
            if sites:
                found.append(f"A run {text} at {_name_sites(sites)}. What it sent until then is counted.")
        return found

    def to_json(self) -> dict[str, Any]:
        return {
            "sites": self.sites,
            "rows_sent": bool(self.senders("rows")),
            "findings": self.findings(),
            "kinds": self.kinds(),
            "disclosure": self.disclosure,
            "ledgers": [ledger.to_json() for ledger in self.ledgers],
        }


def audit(folder: str | os.PathLike[str]) -> Audit:
    """Read the ledgers that `--ledger` wrote to `folder`, or one site's ledger file."""
    root = Path(folder)
    if not root.exists():
        raise InputError("no such folder", file=root)
    paths = sorted(root.glob("site-*.jsonl")) if root.is_dir() else [root]
    if not paths:
        raise InputError("the folder holds no site-NNN.jsonl; a run with --ledger writes them", file=root)
    ledgers: dict[int, SiteLedger] = {}
    for path in paths:
        ledger = _read_ledger(path)
        if ledgers.setdefault(ledger.site, ledger) is not ledger:
            raise InputError(f"the folder holds a second ledger of site {ledger.site}", file=path)
    return Audit([ledgers[site] for site in sorted(ledgers)])


def _spans(sites: list[int]) -> str:
    """Ascending numbers in short: '0-3, 7'."""
    present = set(sites)
    firsts = [site for site in sites if site - 1 not in present]
    lasts = [site for site in sites if site + 1 not in present]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def _name_sites(sites: list[int]) -> str:
    return f"site{'s' * (len(sites) > 1)} {_spans(sites)}"


def _read_ledger(path: Path) -> SiteLedger:
    ledger = None
    for number, sort, entry in _entries(path):
        ledger = ledger or SiteLedger(entry["site"])
        fault = _enter(ledger, sort, entry)
        if fault:
            raise InputError(f"the ledger is damaged: {fault}", file=path, line=number)
    if ledger is None:
        raise InputError("the ledger is empty", file=path)
    return ledger


def _enter(ledger: SiteLedger, sort: str, entry: dict[str, Any]) -> str | None:
    """Add one line to the totals, or say what is wrong with it."""
    if sort == "format":
        if entry["site"] != ledger.site or entry["site"] >= entry["sites"]:
            return f"a run of site {entry['site']} of {entry['sites']} in the ledger of site {ledger.site}"
        ledger.runs.append(Run(entry["started"], entry["sites"], entry["settings"]))
    elif sort == "to":
        kind = entry["kind"]
        if kind not in KINDS or entry["to"] >= ledger.runs[-1].sites:
            return f"there can be no message of kind {kind[:40]!r} to site {entry['to']}"
        ledger.messages[kind] += 1
        ledger.bytes[kind] += entry["bytes"]
        ledger.topics[kind][entry["topic"]] += 1
        ledger.recipients[kind].add(entry["to"])
    elif sort == "signal":
        ledger.signals += 1
    elif sort in ("disclosure", "warning", "release"):
        ledger.disclosure.append(entry["sentence" if sort == "release" else sort])
    else:
        ledger.runs[-1].status = entry["end"]
    return None


def _entries(path: Path) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each line's number, sort and checked fields. The first is the start of a run."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                yield number, *_parse(line, path, number)
    except OSError as error:
        raise InputError(f"cannot read the ledger: {error.strerror}", file=path) from None


def _parse(line: bytes, path: Path, number: int) -> tuple[str, dict[str, Any]]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        entry = None
    entry = entry if isinstance(entry, dict) else {}
    sort = next((mark for mark in _LINES if mark in entry), None)
    if number == 1 or sort == "format":
        version = entry.get("version")
        if entry.get("format") != FORMAT or type(version) is not int:
            raise InputError("this is not a ppdm ledger", file=path, line=number)
        if version > VERSION:
            cause = f"the ledger has format {version}, and this ppdm reads up to {VERSION}; upgrade ppdm"
            raise InputError(cause, file=path, line=number)
    if sort is None:
        raise InputError("the ledger is damaged: the line is cut short or altered", file=path, line=number)
    for name, expected in _LINES[sort].items():
        value: Any = entry.get(name)
        if type(value) is not expected or (isinstance(value, int) and not 0 <= value < 1 << 63):
            raise InputError(f"the ledger is damaged: {name!r} is missing or wrong", file=path, line=number)
    return sort, entry
