"""The whole graph: the encoding, the predictor's scores, and the decision."""

from __future__ import annotations

import json

import numpy as np

from ppdm_mpi.errors import InputError
from ppdm_mpi.outcomes.number.count import HIGHEST_SCORE, CountOutcome
from ppdm_mpi.storage.onnx_graph import DOUBLE, STRING, serialised
from ppdm_mpi.study.exporting.columns import encoded_columns
from ppdm_mpi.study.model import Model


def as_onnx(model: Model) -> bytes:
    """A file that gives the `prediction` of `ppdm predict`, or its `risk`, and any `probabilities`."""
    schema, predictor, settings = model.schema, model.predictor, model.trained.settings
    if model.marks["holds_rows"]:
        raise InputError(
            "a model of --modules exact holds the sites' training rows, and is not exported; train without it"
        )
    inputs, X = encoded_columns(schema)
    scores = predictor.onnx(X if predictor.reads_gaps else X.filled(schema.means))
    notes = {"label": str(schema.label), "method": settings.method, "task": settings.task}
    if not (classes := schema.classes):
        if isinstance(settings.outcome, CountOutcome):
            scores = scores.to("Min", HIGHEST_SCORE).to("Exp")
        return serialised(inputs, {"prediction": (scores.take(0), DOUBLE, [])}, notes)

    probabilities = (scores * float(predictor.inverse_temperature)).to("Softmax", axis=1)
    chosen = scores.to("ArgMax", axis=1, keepdims=0)
    if settings.threshold is not None and (event := settings.positive_among(classes)) is not None:
        reached = probabilities.take(event).to("GreaterOrEqual", float(settings.threshold))
        chosen = reached.to("Where", event, 1 - event)
    # Where a formula is undefined, as log(-1) is, no class may seem to have won.
    chosen = probabilities.sum(1).to("IsNaN").to("Where", len(classes), chosen)
    outputs = {
        "prediction": (chosen.index(np.array([*classes, ""])), STRING, []),
        "probabilities": (probabilities, DOUBLE, [len(classes)]),
    }
    notes |= {key: str(value) for key, value in settings.named(classes).items()}
    return serialised(inputs, outputs, notes | {"classes": json.dumps(classes)})
