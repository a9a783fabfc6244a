"""The names and forms of the figures of `evaluate` and `validate`, for the page and for the terminal."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Figures = Mapping[str, Any]


class Measure(NamedTuple):
    key: str
    title: str
    #: The title in a narrow column.
    short: str
    form: Callable[[float], str]

    def value(self, found: Figures) -> str | None:
        return None if found.get(self.key) is None else self.form(found[self.key])

    def interval(self, found: Figures) -> str | None:
        ends = found.get("intervals", {}).get(self.key)
        return ends and " to ".join(map(self.form, ends))


def _significant(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}"


_decimal, _percent = "{:.3f}".format, "{:.1%}".format

#: In the order in which they are shown.
MEASURES = {
    measure.key: measure
    for measure in (
        Measure("auc_within_sites", "AUC within sites", "within", _decimal),
        Measure("r2_within_sites", "R² within sites", "within", _decimal),
        Measure("auc", "AUC", "AUC", _decimal),
        Measure("average_precision", "average precision", "AP", _decimal),
        Measure("accuracy", "accuracy", "accuracy", _percent),
        Measure("majority_accuracy", "share of the commonest class", "commonest", _percent),
        Measure("balanced_accuracy", "balanced accuracy", "balanced", _percent),
        Measure("vote_accuracy", "accuracy of majority voting", "voting", _percent),
        Measure("alone_accuracy", "accuracy of the site's own module", "alone", _percent),
        Measure("sensitivity", "sensitivity", "sensitivity", _percent),
        Measure("specificity", "specificity", "specificity", _percent),
        Measure("positive_predictive_value", "positive predictive value", "PPV", _percent),
        Measure("negative_predictive_value", "negative predictive value", "NPV", _percent),
        Measure("brier", "Brier score", "Brier", _decimal),
        Measure("rmse", "RMSE", "RMSE", _significant),
        Measure("mae", "MAE", "MAE", _significant),
        Measure("r2", "R²", "R²", _decimal),
        Measure("calibration_slope", "calibration slope", "slope", _decimal),
        Measure("calibration_intercept", "calibration intercept", "intercept", _significant),
    )
}

_OF_PARTS = (
    *("auc", "accuracy", "balanced_accuracy", "vote_accuracy", "alone_accuracy", "brier"),
    *("rmse", "mae", "r2", "calibration_slope"),
)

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
        return [MEASURES[key] for key in _OF_PARTS if any(key in part for _, part in self.rows)]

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
