"""The names and forms of the figures of `evaluate` and `validate`, for the page and for the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ppdm_mpi.outcomes.measures import Measure
from ppdm_mpi.registry import OUTCOMES

Figures = Mapping[str, Any]


def measures_of(found: Figures) -> dict[str, Measure]:
    """Those of a result's outcome, in the order in which they are shown."""
    return {measure.key: measure for measure in OUTCOMES[found["task"]].measures}


def within_sites(found: Figures) -> list[Measure]:
    """The figure that compares rows only with others of their site, if the result has one."""
    return [
        each
        for key, each in measures_of(found).items()
        if key.endswith("_within_sites") and each.value(found)
    ]


_NOISY = "To keep single labels from showing, each part's accuracy may be off by a row or two."
_WITHHELD = "A dash is a figure with too few rows behind it, or one that would give such a count away."


class Breakdown(NamedTuple):
    """The figures of each site, or of each subgroup."""

    title: str
    parts: list[tuple[str, Figures]]
    overall: Figures

    @property
    def rows(self) -> list[tuple[str, Figures]]:
        return [*self.parts, ("all", self.overall)]

    @property
    def measures(self) -> list[Measure]:
        """The columns of its table. The first comes with its interval."""
        return [
            each
            for each in measures_of(self.overall).values()
            if each.column and any(each.key in part for _, part in self.rows)
        ]

    @property
    def notes(self) -> list[str]:
        """How to read its table."""
        has_gaps = any(part.get("withheld") or part.get("confusion", []) is None for _, part in self.parts)
        return [_WITHHELD] * has_gaps + [_NOISY] * any("noisy_accuracy" in part for _, part in self.parts)


def decision_text(found: Figures) -> str:
    """Which of two classes the figures and the threshold are for."""
    if found.get("positive") is None:
        return ""
    return f"Class {found['positive']!r} is positive, from a probability of {found['threshold']:g} up."


def merged_text(merged: Sequence[str]) -> str:
    """What to know of a confusion matrix in which some rows stand in another column."""
    return bool(merged) * (
        f"Too few sites have hits among the rows predicted as {', '.join(map(repr, merged))}, whose labels "
        "would show. The confusion matrix counts some of them in another column, the rates that this would "
        "change are left out, and the accuracy may be off by a row or two."
    )


def by_site(found: Figures) -> Breakdown:
    names = found["site_names"] or range(found["sites"])
    sites = found.get("per_site", []) if found["sites"] > 1 else []
    return Breakdown("site", [(str(names[part["site"]]), part) for part in sites], found)


def by_subgroup(found: Figures) -> Breakdown:
    return Breakdown(
        found.get("by", ""), [(part["subgroup"], part) for part in found.get("subgroups", [])], found
    )
