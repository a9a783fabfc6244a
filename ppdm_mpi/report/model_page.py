"""The page of a model that `ppdm train` wrote, with any results of `evaluate` and `validate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.methods.kernel.predictor import Weighted
from ppdm_mpi.methods.linear.coefficients import coefficient_table
from ppdm_mpi.outcomes.confusion import measures
from ppdm_mpi.report import charts
from ppdm_mpi.report.figures import MEASURES, Figures
from ppdm_mpi.report.formats import number, percent, signed
from ppdm_mpi.report.heatmap import MOST_CELLS, HeatMap, heat_map
from ppdm_mpi.report.page import render
from ppdm_mpi.report.results import confusion_map, shown
from ppdm_mpi.study.model import Model

MOST_CONFUSIONS = 8
MOST_VARIABLES = 15


class ClassRow(NamedTuple):
    name: str
    rows: int
    recall: float | None
    precision: float | None


class Headline(NamedTuple):
    value: str | None
    caption: str
    interval: str | None = None


def model_page(model: Model, summary: Mapping[str, Any], name: str, results: Sequence[Figures] = ()) -> str:
    """`summary` is the model's, from `api.summarise`. `name` is what the page calls its file."""
    trained, assessment = model.trained, model.trained.assessment
    sites, S = summary.get("site_names") or range(trained.sites), trained.S
    importance = list((summary["importance"] or {}).items())
    return render(
        "classifier.html",
        model.seconds,
        name=name,
        model=model,
        summary=summary,
        schema=model.schema,
        sites=trained.sites,
        rows=summary["rows"],
        disclosure=model.disclosure,
        results=list(map(shown, results)),
        headlines=_headlines(summary),
        coefficients=coefficient_table(summary) if "coefficients" in summary else None,
        importance=charts.bars(importance[:MOST_VARIABLES], percent),
        S=None if S is None else heat_map(100 * S, ("Module", sites), ("Site", sites), "{:.0f}".format),
        G=_weights(model, sites),
        errors=None
        if assessment is None or assessment.confusion is None
        else _errors(model, assessment.confusion, assessment.figures.get("merged", ())),
        **_gains(
            assessment.site_rates or [] if assessment else [], sites, "R²" if model.numeric else "Accuracy"
        ),
    )


def _headlines(summary: Mapping[str, Any]) -> list[Headline]:
    """The figures of training itself. With uneven classes, accuracy says little and does not lead."""
    if not (found := summary["validation"]):
        return []
    intervals = {key: found.get(f"{key}_interval") for key in ("auc", "rmse")}
    if summary["classes"] and (errors := summary["validation_interval"]):
        intervals["accuracy"] = [1 - error for error in reversed(errors)]
    found = found | {"intervals": intervals}

    def headlines(*keys: str) -> list[Headline]:
        known = [MEASURES[key] for key in keys if found.get(key) is not None]
        return [Headline(each.value(found), each.title, each.interval(found)) for each in known]

    if not summary["classes"]:
        return headlines("rmse", "mae", "r2")
    if not summary["uneven_classes"]:
        return (
            headlines("accuracy", "auc") if found.get("auc") else headlines("accuracy", "balanced_accuracy")
        )
    rarest = min(summary["classes"], key=summary["classes"].get)
    recall = Headline(percent(found["recall"][rarest]), f"recall of the rarest class, {rarest}")
    return [
        *headlines("auc"),
        *[recall] * (recall.value is not None),
        *headlines("accuracy", "majority_accuracy"),
    ]


def _weights(model: Model, sites: Sequence[object]) -> HeatMap | None:
    if not isinstance(rule := getattr(model.predictor, "rule", None), Weighted):
        return None
    G = rule.weights if rule.weights.ndim == 2 else np.linalg.norm(rule.weights, axis=1)
    G = 100 * G / (np.abs(G).max() or 1.0)
    span = (min(G.min(), 0.0), 100.0) if len(G) <= MOST_CELLS else None
    outputs = ("Label", [model.schema.label]) if model.numeric else ("Class", model.schema.classes)
    return heat_map(G, ("Module", sites), outputs, lambda g: number(round(g)), span=span)


def _gains(rates: list[list[float | None]], sites: Sequence[int | str], rate: str) -> dict[str, Any]:
    rated = [
        charts.Result(sites[i], alone, both) for i, (alone, both) in enumerate(rates) if both is not None
    ]
    gains = [result.gain for result in rated if result.gain is not None]
    chart: charts.Pairs | charts.Ranking | None = None
    if 0 < len(rated) <= charts.MOST_PAIRS:
        chart = charts.pairs(rated, f"{rate} on the site's own rows", lambda v: percent(v, 0), 0.05)
    elif gains:
        chart = charts.ranking([100 * gain for gain in gains], "Gain, points", lambda v: signed(v, 0), 5)
    elif rated:
        chart = charts.ranking([r.together for r in rated], rate, lambda v: percent(v, 0), 0.05)
    return {"rated": rated, "gains": gains, "gain_chart": chart}


def _errors(model: Model, counts: np.ndarray, merged: Sequence[int]) -> dict[str, Any]:
    classes, rows = model.schema.classes, model.trained.class_counts.tolist()
    recalls = measures(counts, classes, merged)["recall"]
    hits, predicted = counts.diagonal(), counts.sum(axis=0)
    wrong = counts - np.diag(hits)
    worst = zip(*np.divmod(np.argsort(-wrong, None, "stable")[:MOST_CONFUSIONS], len(classes)), strict=True)
    return {
        "confusion": confusion_map(counts, classes),
        "by_class": [
            ClassRow(
                name, rows[c], recalls[name], None if recalls[name] is None else _share(hits[c], predicted[c])
            )
            for c, name in enumerate(classes)
        ],
        "confusions": [(classes[i], classes[j], int(wrong[i, j])) for i, j in worst if wrong[i, j]],
    }


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
