"""The statement of what a run disclosed, generated from a site's log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

#: What each kind of message means to a lay reader.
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


def statement(log: Iterable[Mapping[str, Any]]) -> list[str]:
    """The warnings, and then each release's sentence, with how often it was made if more than once."""
    warnings: dict[str, None] = {}
    times: dict[str, Counter[str]] = {}
    for entry in log:
        if "warning" in entry:
            warnings[entry["warning"]] = None
        else:
            counter = times.setdefault(entry["sentence"], Counter())
            if entry.get("rows") != "none":
                counter[entry["release"]] += 1
    return [
        *warnings,
        *(_counted(sentence, max(made.values(), default=1)) for sentence, made in times.items()),
    ]


def gist(sentences: Iterable[str]) -> list[str]:
    """Several runs' statements as one, without their counts."""
    return list(dict.fromkeys(text.partition(" (Released ")[0] for text in sentences))


def _counted(sentence: str, times: int) -> str:
    return sentence if times == 1 else f"{sentence} (Released {times:,} times.)"


def summary(log: Iterable[Mapping[str, Any]]) -> str:
    """What kinds of thing left the site, in a sentence, after any warnings."""
    entries = list(log)
    releases = [entry for entry in entries if "release" in entry and entry.get("rows") != "none"]
    kinds, noisy = {entry["kind"] for entry in releases}, any("rho" in entry for entry in releases)
    limited = any("features" in entry for entry in releases)
    shared = [
        "masked totals" + (" with noise" if noisy else " of limited detail" * limited)
        if kinds & {"masked", "chunk"}
        else "",
        "the names of columns and common values" * ("public" in kinds),
        ("small modules" if limited else "the sites' modules") * ("module" in kinds),
        "each site's rates" * ("rate" in kinds),
        "single sites' own totals" * ("unmasked" in kinds),
        "TRAINING ROWS" * ("rows" in kinds),
    ]
    warnings = dict.fromkeys(entry["warning"] for entry in entries if "warning" in entry)
    return " ".join([f"Shared: {'; '.join(filter(None, shared)) or 'nothing'}.", *warnings])
