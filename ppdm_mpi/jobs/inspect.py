"""`ppdm inspect`, and the summary that ends `ppdm train`: a model in JSON values."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ppdm_mpi.maths.classifier import Weighted
from ppdm_mpi.maths.metrics import measures
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.model import VERSION, Model, load_model

_OF_COMMITTEES = ("modules", "combiner", "meta_ridge", "divisor", "keep_modules")


def summarise(model: Model) -> dict[str, Any]:
    trained, classes = model.trained, model.schema.classes
    settings = asdict(trained.settings)
    if trained.settings.method == "pooled":
        settings |= dict.fromkeys(_OF_COMMITTEES)
    return {
        "sites": trained.sites,
        "rows": int(trained.class_counts.sum()),
        "label": model.schema.label,
        "classes": dict(zip(classes, trained.class_counts.tolist(), strict=True)),
        "features": list(model.schema.features),
        **settings,
        **model.run,
        **model.marks,
        "sums": trained.form,
        "validation_error": trained.assessment.error,
        "vote_error": trained.assessment.vote_error,
        "validation": measures(trained.assessment.confusion, classes),
        "seconds": model.seconds,
        "disclosure": model.disclosure,
    }


def inspect(path: PathLike) -> dict[str, Any]:
    """The summary, with S, G and each site's accuracy alone and together."""
    model = load_model(path)
    rule, S, rates = model.classifier.rule, model.trained.S, model.trained.assessment.site_rates
    return summarise(model) | {
        "format_version": VERSION,
        "S": None if S is None else S.tolist(),
        "G": rule.weights.tolist() if isinstance(rule, Weighted) else None,
        "site_accuracy": [{"alone": alone, "together": both} for alone, both in rates] if rates else None,
    }
