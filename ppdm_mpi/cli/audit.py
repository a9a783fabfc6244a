"""`ppdm audit`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import json_option
from ppdm_mpi.cli.output import emit
from ppdm_mpi.report.formats import table

if TYPE_CHECKING:
    from ppdm_mpi.jobs.audit import Audit

LIMITS = (
    "Totals, models and names can themselves reveal something about people, above all about small groups. "
    "Without --epsilon no noise is added, and that is not differential privacy.",
    "A ledger records the recipient, subject and size of each message, and never its content. Sites also "
    "relay one another's messages, which then count for both, unless they have a roster.",
    "Each site writes its own ledger and nothing seals it, so it is as trustworthy as its keeper.",
)


@click.command()
@click.argument("folder", metavar="LEDGER_DIR")
@json_option
def audit(folder: str, as_json: bool) -> None:
    """Explain what left each site.

    LEDGER_DIR is a folder that a run with --ledger wrote, or one site's file from it.
    """
    found = api.audit(folder)
    emit(found.to_json(), _explanation(found), as_json)


def _explanation(found: Audit) -> str:
    warnings = set(found.warnings)
    sections = {
        "In short": _bullets([*found.findings(), _coverage(found)]),
        "What was sent, from the least to the most revealing": _kinds(found),
        "What the runs disclosed": _bullets(text for text in found.disclosure if text not in warnings),
        "Site by site": _sites(found),
        "Bear in mind": _bullets([LIMITS[0], *found.protection(), *LIMITS[1:]]),
    }
    return "\n\n".join(f"{title}\n{textwrap.indent(body, '  ')}" for title, body in sections.items() if body)


def _coverage(found: Audit) -> str:
    runs = max(len(ledger.runs) for ledger in found.ledgers)
    starts = sorted(run.started.replace("T", " ") for ledger in found.ledgers for run in ledger.runs)
    if runs == 1:
        return f"This covers one run, started {starts[0]}."
    return f"This covers {runs} runs together, started from {starts[0]} to {starts[-1]}."


def _kinds(found: Audit) -> str:
    parts = []
    for kind, sent in found.kinds().items():
        parts.append(
            f"{kind}: {sent['messages']:,} message{'s' * (sent['messages'] > 1)}, {_size(sent['bytes'])}"
        )
        parts += [
            _fill(text, "    ") for text in (sent["meaning"], f"Subjects: {'; '.join(sent['topics'])}.")
        ]
    signals = sum(ledger.signals for ledger in found.ledgers)
    if signals:
        parts.append(f"Also {signals:,} signs of life or notices of failure, which hold no data.")
    return "\n".join(parts)


def _sites(found: Audit) -> str:
    rows = [
        [
            ledger.site,
            f"{ledger.messages.total():,}",
            _size(ledger.bytes.total()),
            ledger.most_revealing,
            ledger.all_recipients or None,
        ]
        for ledger in found.ledgers
    ]
    return table(["site", "messages", "size", "most revealing kind", "sent to sites"], rows)


def _bullets(texts: Iterable[str]) -> str:
    return "\n".join(_fill(text, "- ") for text in texts)


def _fill(text: str, lead: str) -> str:
    return textwrap.fill(text, 98, initial_indent=lead, subsequent_indent=" " * len(lead))


def _size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"
