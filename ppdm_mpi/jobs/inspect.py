"""`ppdm inspect`, and the summary that ends `ppdm train`: a model in JSON values."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Any

from ppdm_mpi.options import declared
from ppdm_mpi.outcomes.targets import are_uneven
from ppdm_mpi.registry import METHODS
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.model import Model, load_model


def summarise(model: Model) -> dict[str, Any]:
    """The keys of every model, and those of its method. An option of another method is None."""
    trained, classes, assessment = model.trained, model.schema.classes, model.trained.assessment
    settings, rows = asdict(trained.settings), int(trained.class_counts.sum())
    for name, option in declared(trained.settings).items():
        if option.only_for and trained.settings.method not in option.only_for:
            settings[name] = None
    return {
        "sites": trained.sites,
        "rows": rows,
        "label": model.schema.label,
        "classes": dict(zip(classes, trained.class_counts.tolist(), strict=bool(classes))),
        "uneven_classes": are_uneven(trained.class_counts),
        "features": list(model.schema.features),
        **settings,
        **trained.settings.named(classes),
        **trained.settings.outcome.summary(model.schema),
        **model.run,
        **model.marks,
        "sums": trained.sum_form,
        "kernel_features": None,
        "validation_error": assessment and assessment.error,
        "validation_interval": assessment and assessment.interval and list(assessment.interval),
        "validation_method": _method(model),
        "vote_error": assessment and assessment.vote_error,
        "validation": assessment
        and trained.settings.outcome.validation(assessment, classes, trained.class_counts),
        "importance": _importance(model),
        **METHODS[trained.settings.method].summary(model),
        "warnings": list(model.schema.warnings),
        "seconds": model.seconds,
        "disclosure": model.disclosure,
    }


def inspect(path: PathLike) -> dict[str, Any]:
    """The summary, with S, G and each site's accuracy alone and together."""
    model = load_model(path)
    G, S, assessment = model.predictor.site_weights, model.trained.S, model.trained.assessment
    rates = assessment and assessment.site_rates
    return summarise(model) | {
        "format_version": model.version,
        "S": None if S is None else S.tolist(),
        "G": None if G is None else G.tolist(),
        "site_accuracy": [{"alone": alone, "together": both} for alone, both in rates] if rates else None,
    }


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


def _importance(model: Model) -> dict[str, float] | None:
    """The share of each of the files' columns, the largest first."""
    if (shares := model.predictor.importance()) is None:
        return None
    totals: Counter[str] = Counter()
    for name, share in zip(model.schema.sources, shares.tolist(), strict=True):
        totals[name] += share
    return dict(totals.most_common())
