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
