"""Why a model predicts what it does: each input column's effect on each row, as a Shapley value."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.numerics.arrays import Floats, row_chunks
from ppdm_mpi.numerics.shapley import Question
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.study.model import Model


def explanation_names(schema: Schema) -> list[str]:
    return ["base", *(f"effect_{name}" for name in schema.inputs), "explained"]


def explain(model: Model, X: Floats, decision: Decision) -> dict[str, Floats]:
    """The columns of `explanation_names`, for encoded rows in which a gap is NaN.

    What is explained is the one score, the log-odds of the decision's event, or the predicted class's score.
    """
    schema, predictor, X = model.schema, model.predictor, model.inputs(X)
    scores, places = predictor.scores(X), {name: j for j, name in enumerate(schema.inputs)}
    owners, directions = np.array([places[name] for name in schema.sources]), np.eye(scores.shape[1])
    if (event := decision.positive_among(schema.classes)) is not None:
        directions[:] = predictor.inverse_temperature * (directions[event] - directions[1 - event])
    chosen = scores.argmax(axis=1) * (event is None)
    found = np.empty((len(X), len(places) + 2))
    for code in np.unique(chosen):
        rows, question = np.flatnonzero(chosen == code), Question(directions[code], owners, schema.means)
        for part in row_chunks(len(rows), 8 * X.shape[1]):
            found[rows[part], 0], found[rows[part], 1:-1] = predictor.effects(X[rows[part]], question)
        found[rows, -1] = scores[rows] @ question.direction
    return dict(zip(explanation_names(schema), found.T + 0.0, strict=True))
