"""The part of a page that shows a result of `evaluate` or `validate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdm_mpi.outcomes.measures import Measure
from ppdm_mpi.report import charts
from ppdm_mpi.report.charts import Line
from ppdm_mpi.report.figures import (
    Breakdown,
    Figures,
    by_site,
    by_subgroup,
    measures_of,
    merged_text,
    within_sites,
)
from ppdm_mpi.report.formats import percent
from ppdm_mpi.report.heatmap import MOST_CELLS, HeatMap, heat_map
from ppdm_mpi.report.page import fill, render_findings

#: Of more classes than this, the commonest are drawn.
MOST_LINES = 6

#: A class is rare, and accuracy says little, if it has under half of an even share of the rows.
_RARE = 0.5


@dataclass(frozen=True)
class Shown:
    """One result, with its charts. templates/results.html draws it."""

    found: Figures
    leading: list[Measure]
    measures: list[Measure]
    #: By site and by subgroup: the section's name, the figures, and their forest plot.
    breakdowns: list[tuple[str, Breakdown, charts.Forest | None]]
    curves: dict[str, charts.Lines]
    confusion: HeatMap | None
    merged: str


def results_page(results: Sequence[Figures], name: str) -> str:
    """A page of results alone. `name` is what it calls their file."""
    return render_findings("Results", results_sections(results), results[0], name=name)


def results_title(found: Figures) -> str:
    if "folds" not in found:
        return "Evaluation"
    return "Validation on sites left out" if found["folds"] == "sites" else "Cross-validation"


def results_sections(results: Sequence[Figures], titled: bool = True) -> str:
    titles = [titled and results_title(found) for found in results]
    return fill(__package__, "results.html", results=list(map(shown, results)), titles=titles)


def shown(found: Figures) -> Shown:
    measures = measures_of(found)
    parts = {"sites": by_site(found), "subgroups": by_subgroup(found)}
    return Shown(
        found,
        [*within_sites(found), *(measures[key] for key in _leading(found) if measures[key].value(found))][:4],
        [measure for measure in measures.values() if measure.value(found)],
        [(name, breakdown, _forest(breakdown)) for name, breakdown in parts.items() if breakdown.parts],
        _curves(found),
        confusion_map(np.array(found["confusion"]), found["classes"]) if found["classes"] else None,
        merged_text(found.get("merged", ())),
    )


def confusion_map(counts: np.ndarray, classes: Sequence[str]) -> HeatMap:
    return heat_map(
        counts / np.maximum(counts.sum(axis=1), 1)[:, None],
        ("True class", classes),
        ("Predicted class", classes),
        lambda share: percent(share, 0),
        span=(0, 1) if len(classes) <= MOST_CELLS else None,
        text=lambda i, j: f"{counts[i, j]:,}",
    )


def _leading(found: Figures) -> tuple[str, ...]:
    if not found["classes"]:
        return tuple(key for key, each in measures_of(found).items() if each.column)
    rows = np.sum(found["confusion"], axis=1)
    if rows.min() < _RARE * rows.mean():
        return (
            "auc",
            "sensitivity" if "positive" in found else "balanced_accuracy",
            "accuracy",
            "majority_accuracy",
        )
    return "auc", "accuracy", "brier", "calibration_slope"


def _forest(breakdown: Breakdown) -> charts.Forest | None:
    """The plot of the first figure that some part has, and all rows too."""
    for measure in breakdown.measures:
        estimates = [
            charts.Estimate(name, part[measure.key], *part["intervals"][measure.key])
            for name, part in breakdown.rows
            if measure.interval(part)
        ]
        if len(estimates) > 1 and measure.interval(breakdown.overall):
            return charts.forest(estimates, f"{measure.title}, with its 95% interval", measure.form, 1e-12)
    return None


def _curves(found: Figures) -> dict[str, charts.Lines]:
    if "calibration" in found:
        return {
            "calibration": charts.lines([_calibration("", found["calibration"])], "Predicted", "Observed")
        }
    if not found["classes"]:
        return {}
    rows = dict(zip(found["classes"], np.sum(found["confusion"], axis=1).tolist(), strict=True))
    names = sorted(found["curves"], key=lambda name: -rows[name])[:MOST_LINES]
    drawn: dict[str, Any] = {name: curves for name, curves in found["curves"].items() if name in names}
    if not drawn:
        return {}
    roc = [
        Line(name, [0, *curves["roc"]["false_positive_rate"]], [0, *curves["roc"]["true_positive_rate"]])
        for name, curves in drawn.items()
    ]
    precision = [_precision_recall(name, curves["precision_recall"]) for name, curves in drawn.items()]
    calibration = [_calibration(name, curves["calibration"]) for name, curves in drawn.items()]
    if len(drawn) > 1:
        calibration = [line._replace(intervals=[(y, y) for y in line.y]) for line in calibration]
    # Guessing has the class's share as its precision, which is where each curve ends.
    guessing = Line("", (0, 1), [precision[0].y[-1]] * 2) if len(drawn) == 1 else Line("", (), ())
    return {
        "roc": charts.lines(roc, "1 − specificity", "Sensitivity"),
        "precision": charts.lines(precision, "Recall", "Precision", guessing),
        "calibration": charts.lines(calibration, "Predicted probability", "Observed rate"),
    }


def _precision_recall(name: str, curve: Figures) -> Line:
    return Line(name, [0, *curve["recall"]], [curve["precision"][0], *curve["precision"]])


def _calibration(name: str, curve: Figures) -> Line:
    return Line(name, curve["predicted"], curve["observed"], curve["interval"])
