"""The page of a model that `ppdm train` wrote, with any results of `evaluate` and `validate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.outcomes.confusion import measures
from ppdm_mpi.registry import METHODS
from ppdm_mpi.report import charts
from ppdm_mpi.report.figures import Figures
from ppdm_mpi.report.formats import percent, signed
from ppdm_mpi.report.page import fill, render
from ppdm_mpi.report.profiles import profiles
from ppdm_mpi.report.results import confusion_map, results_sections
from ppdm_mpi.study.model import Model

MOST_CONFUSIONS = 8
MOST_VARIABLES = 15


class ClassRow(NamedTuple):
    name: str
    rows: int
    recall: float | None
    precision: float | None


def model_page(model: Model, summary: Mapping[str, Any], name: str, results: Sequence[Figures] = ()) -> str:
    """`summary` is the model's, from `api.summarise`. `name` is what the page calls its file."""
    findings, details = model_sections(model, summary, results)
    return render(
        __package__,
        "model.html",
        model.seconds,
        title=model_title(summary),
        name=name,
        model=model,
        summary=summary,
        schema=model.schema,
        sites=model.trained.sites,
        site_names=summary.get("site_names"),
        rows=summary["rows"],
        where=summary.get("where", ()),
        disclosure=model.disclosure,
        outcome=model.trained.settings.outcome,
        facts=METHODS[summary["method"]].facts(summary),
        findings=findings,
        details=details,
    )


def model_title(summary: Mapping[str, Any]) -> str:
    return f"{summary['title']}, predicting {summary['label']}"


def model_sections(
    model: Model, summary: Mapping[str, Any], results: Sequence[Figures] = ()
) -> tuple[str, str]:
    """The findings, and the details of the method. A method's coefficients are among the findings."""
    trained, assessment = model.trained, model.trained.assessment
    outcome, own = trained.settings.outcome, METHODS[trained.settings.method].report_sections(model, summary)
    estimates, details = (own, "") if summary.get("coefficients") else ("", own)
    findings = fill(
        __package__,
        "model-findings.html",
        model=model,
        summary=summary,
        outcome=outcome,
        headlines=outcome.headlines(summary) if assessment else [],
        estimates=estimates,
        results=results_sections(results).strip(),
        profiles=profiles(
            model, [name for name, share in (summary["importance"] or {}).items() if share > 0]
        ),
        importance=charts.bars(list((summary["importance"] or {}).items())[:MOST_VARIABLES], percent),
        errors=None
        if assessment is None or assessment.confusion is None
        else _errors(model, assessment.confusion, assessment.figures.get("merged", ())),
        **_gains(
            assessment.site_rates or [] if assessment else [],
            summary.get("site_names") or range(trained.sites),
            outcome.rate[0].upper() + outcome.rate[1:],
        ),
    )
    return findings, details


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
