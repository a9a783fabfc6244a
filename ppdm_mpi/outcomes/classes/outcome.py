"""The outcome of `--task classify`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import intervals
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes import assessment, confusion
from ppdm_mpi.outcomes.assessment import Assessment, design_effect
from ppdm_mpi.outcomes.bins import sum_histograms
from ppdm_mpi.outcomes.classes import figures
from ppdm_mpi.outcomes.classes.hits import count_hits
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.outcomes.measures import CALIBRATION, Headline, Measure, decimal, percent
from ppdm_mpi.outcomes.outcome import Calibration, Outcome
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals
from ppdm_mpi.outcomes.targets import Classes, Labels, Target

#: `train` gives an AUC for up to so many classes, and the recall of at most so many.
MOST_AREAS, MOST_RECALLS = 32, 5

CLASS_TOTALS = Release(
    "confusion counts and histograms",
    "All sites learned the federation's confusion matrix on rows that were left out, and each class's "
    "histogram of probabilities on them.",
)

AUC = Measure("auc", "AUC", decimal, "AUC")
ACCURACY = Measure("accuracy", "accuracy", percent, "accuracy")
MAJORITY = Measure("majority_accuracy", "share of the commonest class", percent)
BALANCED = Measure("balanced_accuracy", "balanced accuracy", percent, "balanced")


class ClassesOutcome(Outcome):
    numeric, noun, rate = False, "classifier", "accuracy"
    measures = (
        Measure("auc_within_sites", "AUC within sites"),
        AUC,
        Measure("average_precision", "average precision"),
        ACCURACY,
        MAJORITY,
        BALANCED,
        Measure("vote_accuracy", "accuracy of majority voting", percent, "voting"),
        Measure("alone_accuracy", "accuracy of the site's own module", percent, "alone"),
        Measure("sensitivity", "sensitivity", percent),
        Measure("specificity", "specificity", percent),
        Measure("positive_predictive_value", "positive predictive value", percent),
        Measure("negative_predictive_value", "negative predictive value", percent),
        Measure("brier", "Brier score", decimal, "Brier"),
        *CALIBRATION,
    )
    figure_releases = figures.RELEASES
    training_releases = (CLASS_TOTALS, *assessment.RELEASES)

    def describe(self, classes: Sequence[str]) -> str:
        return f"{len(classes):,} classes"

    async def target(self, fed: Federation, y: Labels, counts: Ints) -> Target:
        if np.count_nonzero(counts) < 2:
            raise FederationError(
                "all rows at all sites have one class, and a classifier needs at least two"
                + ". Classes too small to be hidden in a total do not count" * fed.limited
            )
        return Classes(np.ones(len(counts)))

    def predict(
        self, scores: Floats, calibration: Calibration, classes: Sequence[str], decision: Decision
    ) -> tuple[Labels, Floats]:
        probabilities = calibration(scores)
        return decision.predictions(classes, scores, probabilities), probabilities

    def column_names(self, classes: Sequence[str]) -> list[str]:
        return ["prediction", *(f"{what}_{name}" for what in ("score", "probability") for name in classes)]

    def columns(
        self, scores: Floats, predicted: Labels, probabilities: Floats, classes: Sequence[str]
    ) -> list[Any]:
        return [np.array(classes, dtype=object)[predicted].tolist(), *scores.T, *probabilities.T]

    async def measure(
        self, totals: Totals, own: Predictions, detail: Detail, curve_rows: int | None
    ) -> Figures:
        return await figures.measure_classifier(totals, own, detail, curve_rows)

    async def assess(self, fed: Federation, target: Target, own: Predictions, method: str) -> Assessment:
        totals = replace(Totals.of(fed, own), declared_as=CLASS_TOTALS)
        counted = await count_hits(totals, own)
        assert counted.matrix is not None
        matrix, n, error = counted.matrix[:-1], counted.rows, 1 - counted.right / counted.rows
        wrong = counted.predicted != own.y
        widening = await design_effect(fed, own.groups, wrong - error, n * error * (1 - error))
        found: Figures = {"accuracy": 1 - error, "merged": counted.merged} if counted.merged else {}
        found |= await _areas(totals, own, matrix.sum(axis=1), widening)
        return Assessment(method, n, error, intervals.wilson(error, n / widening), matrix, found)

    def validation(self, assessment: Assessment, classes: Sequence[str], counts: Ints) -> Figures:
        assert assessment.confusion is not None
        found = confusion.measures(assessment.confusion, classes, assessment.figures.get("merged", ()))
        found |= assessment.figures
        if "class_auc" in found:
            found["class_auc"] = dict(zip(classes, found["class_auc"], strict=True))
        return found | {MAJORITY.key: float(assessment.confusion[counts.argmax()].sum() / assessment.rows)}

    def lines(self, summary: Mapping[str, Any]) -> list[str]:
        found, lines = summary["validation"], []
        if summary["uneven_classes"]:
            # Accuracy says little here: always naming the largest class would score nearly as well.
            rarest = sorted(summary["classes"], key=summary["classes"].get)[:MOST_RECALLS]
            recalls = ", ".join(
                f"{name} {_recall(found, name) or 'unknown (too few rows)'}" for name in rarest
            )
            lines += [
                f"Validation: {f'{AUC.text(found)}; ' if AUC.value(found) else ''}recall {recalls}",
                f"  Accuracy is {ACCURACY.value(found)}, where always naming the largest class gives "
                f"{MAJORITY.value(found)}."
                + " Use --threshold to find more of the rare class."
                * (summary["threshold"] == 0.5),
            ]
        error = Measure("validation_error", "Validation error:", percent)
        text = error.text({**summary, "validation_error_interval": summary["validation_interval"]})
        voting = (
            "" if summary["vote_error"] is None else f", majority voting {percent(summary['vote_error'])}"
        )
        return [*lines, text + voting]

    def headlines(self, summary: Mapping[str, Any]) -> list[Headline]:
        """With uneven classes, accuracy says little and does not lead."""
        errors = summary["validation_interval"] or ()
        found = summary["validation"] | {"accuracy_interval": [1 - error for error in reversed(errors)]}
        if summary["uneven_classes"]:
            rarest = min(summary["classes"], key=summary["classes"].get)
            recall = Headline(_recall(found, rarest), f"recall of the rarest class, {rarest}")
            leading = [AUC.headline(found), recall, ACCURACY.headline(found), MAJORITY.headline(found)]
        else:
            leading = [ACCURACY.headline(found), (AUC if AUC.value(found) else BALANCED).headline(found)]
        return [each for each in leading if each.value]


async def _areas(totals: Totals, own: Predictions, rows: Ints, widening: float) -> Figures:
    """The AUC of the classes that have enough of these `rows`, and with two classes its interval."""
    classes, large = len(rows), np.minimum(rows, rows.sum() - rows) >= confusion.FEWEST_EVENTS
    if classes > MOST_AREAS or not large.any():
        return {}
    histograms = await sum_histograms(totals, own, large)
    shown = np.flatnonzero(large).tolist() if own.positive is None else [own.positive]
    areas = [area.value for area in await figures.areas_under_curve(totals, [histograms[c] for c in shown])]
    if own.positive is None:
        by_class = dict(zip(shown, areas, strict=True))
        return {"auc": float(np.mean(areas)), "class_auc": list(map(by_class.get, range(classes)))}
    counts = histograms[own.positive].spread(histograms[own.positive].counts)
    variance = float(widening * (counts * intervals.area_influences(counts) ** 2).sum())
    interval = intervals.for_area(areas[0], variance, rows.min() / widening)
    return {"auc": areas[0], "class_auc": areas * 2, "auc_interval": list(interval)}


def _recall(found: Figures, name: str) -> str | None:
    return None if found["recall"][name] is None else percent(found["recall"][name])


CLASSES = ClassesOutcome()
