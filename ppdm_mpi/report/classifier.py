"""The page of a committee or a pooled model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.maths.classifier import Weighted
from ppdm_mpi.report import charts
from ppdm_mpi.report.formats import number, percent, signed
from ppdm_mpi.report.heatmap import MOST_CELLS, HeatMap, heat_map
from ppdm_mpi.report.page import render
from ppdm_mpi.storage.model import Model

MOST_CONFUSIONS = 8


class ClassRow(NamedTuple):
    name: str
    rows: int
    recall: float | None
    precision: float | None


def classifier_page(model: Model, name: str) -> str:
    """`name` is what the page calls the model's file."""
    trained, sites = model.trained, range(model.trained.sites)
    S = trained.S
    return render(
        "classifier.html",
        model.seconds,
        name=name,
        model=model,
        schema=model.schema,
        sites=trained.sites,
        rows=int(trained.class_counts.sum()),
        disclosure=model.disclosure,
        S=None if S is None else heat_map(100 * S, ("Module", sites), ("Site", sites), "{:.0f}".format),
        G=_weights(model),
        **_gains(trained.assessment.site_rates or []),
        **_errors(model),
    )


def _weights(model: Model) -> HeatMap | None:
    if not isinstance(rule := model.classifier.rule, Weighted):
        return None
    G = rule.weights if rule.weights.ndim == 2 else np.linalg.norm(rule.weights, axis=1)
    G = 100 * G / (np.abs(G).max() or 1.0)
    span = (min(G.min(), 0.0), 100.0) if len(G) <= MOST_CELLS else None
    modules, classes = ("Module", range(len(G))), ("Class", model.schema.classes)
    return heat_map(G, modules, classes, lambda g: number(round(g)), span=span)


def _gains(rates: list[list[float | None]]) -> dict[str, Any]:
    results = [charts.Result(i, alone, both) for i, (alone, both) in enumerate(rates) if both is not None]
    gains = [result.gain for result in results if result.gain is not None]
    chart: charts.Pairs | charts.Ranking | None = None
    if 0 < len(results) <= charts.MOST_PAIRS:
        chart = charts.pairs(results, "Accuracy on the site's own rows", lambda v: percent(v, 0), 0.05)
    elif gains:
        chart = charts.ranking([100 * gain for gain in gains], "Gain, points", lambda v: signed(v, 0), 5)
    elif results:
        chart = charts.ranking([r.together for r in results], "Accuracy", lambda v: percent(v, 0), 0.05)
    return {"results": results, "gains": gains, "gain_chart": chart}


def _errors(model: Model) -> dict[str, Any]:
    counts, classes = model.trained.assessment.confusion, model.schema.classes
    hits, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    shares = counts / np.maximum(true, 1)[:, None]
    wrong = counts - np.diag(hits)
    worst = zip(*np.divmod(np.argsort(-wrong, None, "stable")[:MOST_CONFUSIONS], len(classes)), strict=True)
    return {
        "assessed": int(true.sum()),
        "confusion": heat_map(
            shares,
            ("True class", classes),
            ("Predicted class", classes),
            lambda share: percent(share, 0),
            span=(0, 1) if len(classes) <= MOST_CELLS else None,
            text=lambda i, j: f"{counts[i, j]:,}",
        ),
        "by_class": [
            ClassRow(
                name,
                int(model.trained.class_counts[c]),
                _share(hits[c], true[c]),
                _share(hits[c], predicted[c]),
            )
            for c, name in enumerate(classes)
        ],
        "confusions": [(classes[i], classes[j], int(wrong[i, j])) for i, j in worst if wrong[i, j]],
    }


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
