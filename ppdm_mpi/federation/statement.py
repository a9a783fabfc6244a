"""The statement of what a run disclosed, generated from a site's log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any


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
