"""Adds up a folder of ledgers, and explains it to a reader who is not a programmer."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ppdm_mpi.federation.statement import MEANINGS, statement
from ppdm_mpi.jobs.spending import budget_findings, budget_json
from ppdm_mpi.network.message import KINDS
from ppdm_mpi.storage.ledgers import Entry, SiteLedger, read_ledgers, spans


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
        """The runs' closing statements as one, generated from the logged releases and warnings."""
        warnings = [entry for each in self.ledgers for entry in each.warnings if entry.get("shared", True)]
        releases = [entry for made in self._releases().values() for entry in max(made.values(), key=len)]
        older = (text for ledger in self.ledgers for text in ledger.disclosure)
        return list(dict.fromkeys([*statement(warnings + releases), *older]))

    @property
    def warnings(self) -> list[str]:
        """The risks that the runs went ahead with, also those that only the site at risk was told of."""
        return list(dict.fromkeys(entry["warning"] for ledger in self.ledgers for entry in ledger.warnings))

    def releases(self) -> list[dict[str, Any]]:
        """Each release, the sites that logged it, and the most times that any of them did."""
        return [
            {
                "topic": topic,
                "kind": kind,
                **{key: next(iter(made.values()))[0].get(key) for key in ("audience", "rows")},
                "sentence": sentence,
                "sites": list(made),
                "times": max(map(len, made.values())),
            }
            for (topic, kind, sentence), made in self._releases().items()
        ]

    def _releases(self) -> dict[tuple[str, str, str], dict[int, list[Entry]]]:
        made: dict[tuple[str, str, str], dict[int, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for ledger in self.ledgers:
            for entry in ledger.releases:
                made[entry["release"], entry["kind"], entry["sentence"]][ledger.site].append(entry)
        return made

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

    def protection(self) -> list[str]:
        """Who else could read the messages, for each roster that a run had."""
        rosters = (run.settings.get("roster") for ledger in self.ledgers for run in ledger.runs)
        return [
            f"Under the roster {roster}, messages were encrypted and authenticated from site to site. "
            "A broker or the network saw only their times and sizes, whatever their kind."
            if roster
            else "Without a roster, messages are not encrypted or authenticated. Whoever can read the "
            "network sees what the sites see."
            for roster in dict.fromkeys(str(roster or "") for roster in rosters)
        ]

    def findings(self) -> list[str]:
        """The runs' own warnings, answers to an officer's first questions, and the gaps in the evidence."""
        return [*self.warnings, *self._gravest_kinds(), *budget_findings(self.ledgers), *self._gaps()]

    def _gravest_kinds(self) -> list[str]:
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
            found.append("None of these sites sent individual records as such.")
        return found

    def _gaps(self) -> list[str]:
        found = [
            f"Site {ledger.site}'s ledger has a gap: a record is cut short at line "
            f"{spans(ledger.gaps)}. The whole records before and after it are counted."
            for ledger in self.ledgers
            if ledger.gaps
        ]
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
            "warnings": self.warnings,
            "protection": self.protection(),
            **budget_json(self.ledgers),
            "kinds": self.kinds(),
            "releases": self.releases(),
            "disclosure": self.disclosure,
            "ledgers": [ledger.to_json() for ledger in self.ledgers],
        }


def audit(folder: str | os.PathLike[str]) -> Audit:
    """Read the ledgers that `--ledger` wrote to `folder`, or one site's ledger file."""
    return Audit(read_ledgers(folder))


def _name_sites(sites: list[int]) -> str:
    return f"site{'s' * (len(sites) > 1)} {spans(sites)}"
