"""`ppdm inspect`, and the summary that ends `ppdm train`: a model in JSON values."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Any

from ppdm_mpi.methods.kernel.predictor import KernelPredictor, Weighted
from ppdm_mpi.outcomes.confusion import measures
from ppdm_mpi.outcomes.targets import are_uneven
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.model import Model, load_model

_OF_COMMITTEES = ("modules", "combiner", "meta_ridge", "divisor", "keep_modules")


def summarise(model: Model) -> dict[str, Any]:
    """A predictor's own summary may add keys, a `title` of its own, and `notes`: lines for a person."""
    trained, classes, assessment = model.trained, model.schema.classes, model.trained.assessment
    settings, rows = asdict(trained.settings), int(trained.class_counts.sum())
    settings["kernel"] = trained.settings.family if isinstance(model.predictor, KernelPredictor) else None
    if trained.settings.method != "committee":
        settings |= dict.fromkeys(_OF_COMMITTEES)
    return {
        "title": _title(settings),
        "sites": trained.sites,
        "rows": rows,
        "label": model.schema.label,
        "classes": dict(zip(classes, trained.class_counts.tolist(), strict=bool(classes))),
        "uneven_classes": are_uneven(trained.class_counts),
        "features": list(model.schema.features),
        **settings,
        **trained.settings.named(classes),
        **model.run,
        **model.marks,
        "sums": trained.form,
        "kernel_features": _kernel_features(model),
        "validation_error": assessment and assessment.error,
        "validation_interval": assessment and assessment.interval and list(assessment.interval),
        "validation_method": _method(model),
        "vote_error": assessment and assessment.vote_error,
        "validation": _validation(model),
        "importance": _importance(model),
        **model.predictor.summary(model.schema.features, classes),
        "warnings": list(model.schema.warnings),
        "seconds": model.seconds,
        "disclosure": model.disclosure,
    }


def inspect(path: PathLike) -> dict[str, Any]:
    """The summary, with S, G and each site's accuracy alone and together."""
    model = load_model(path)
    rule, S, assessment = getattr(model.predictor, "rule", None), model.trained.S, model.trained.assessment
    rates = assessment and assessment.site_rates
    return summarise(model) | {
        "format_version": model.version,
        "S": None if S is None else S.tolist(),
        "G": rule.weights.tolist() if isinstance(rule, Weighted) else None,
        "site_accuracy": [{"alone": alone, "together": both} for alone, both in rates] if rates else None,
    }


def _kernel_features(model: Model) -> int | None:
    """The landmarks and ramps of the final fit, which has the most of any."""
    predictor = model.predictor
    if not isinstance(predictor, KernelPredictor) or model.trained.settings.exact:
        return None
    return len((predictor.network or predictor.modules[0]).weights)


def _title(settings: dict[str, Any]) -> str:
    if settings["method"] == "committee":
        return f"Committee ({settings['combiner']}) of {settings['modules']} modules"
    return "Pooled ridge" if settings["method"] == "pooled" else f"{settings['method'].capitalize()} model"


def _method(model: Model) -> str | None:
    """A sentence on the rows behind the validation figures."""
    if not (assessment := model.trained.assessment):
        return None
    rows = int(model.trained.class_counts.sum())
    which = f"all {rows:,}" if assessment.rows == rows else f"a sample of {assessment.rows:,} of the {rows:,}"
    if assessment.method == "leave-one-out":
        return f"By leave-one-out, on {which} training rows."
    together = f"those of its {model.schema.group}" if model.schema.group else "its copies"
    return f"On {which} training rows, each held out of tuning and fitting with {together}."


def _validation(model: Model) -> dict[str, Any] | None:
    if not (assessment := model.trained.assessment):
        return None
    if (confusion := assessment.confusion) is None:
        return {"rows": assessment.rows, **assessment.figures}
    found = (
        measures(confusion, model.schema.classes, assessment.figures.get("merged", ())) | assessment.figures
    )
    if "class_auc" in found:
        found["class_auc"] = dict(zip(model.schema.classes, found["class_auc"], strict=True))
    return found | {
        "majority_accuracy": float(confusion[model.trained.class_counts.argmax()].sum() / assessment.rows)
    }


def _importance(model: Model) -> dict[str, float] | None:
    """The share of each of the files' columns, the largest first."""
    if (shares := model.predictor.importance()) is None:
        return None
    totals: Counter[str] = Counter()
    for name, share in zip(model.schema.sources, shares.tolist(), strict=True):
        totals[name] += share
    return dict(totals.most_common())
