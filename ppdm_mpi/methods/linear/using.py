"""A linear model's exact Shapley values, and its scores in ONNX."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppdm_mpi.methods.linear.design import defined, evaluate, features_of
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.shapley import Effects, Question, shapley_values
from ppdm_mpi.storage.onnx_graph import Tensor, side_by_side

if TYPE_CHECKING:
    from ppdm_mpi.methods.linear.predictor import LinearModel

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "max": "Max"}
_OPERATORS |= {"abs": "Abs", "sqrt": "Sqrt", "log": "Log"}
_TESTS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}


def _weights(model: LinearModel) -> Floats:
    """The intercepts and then each term's weights, with zeros for the reference class."""
    return model.estimates if model.reference is None else np.insert(model.estimates, model.reference, 0, 1)


def effects(model: LinearModel, X: Floats, question: Question) -> Effects:
    """Against the row of means. The terms add up, so each can be shared out among its own few columns."""
    (direction, owners, means), players = question, question.players
    weights, found = _weights(model) @ direction, np.zeros((len(X), players + 1))
    base, terms, sites = float(weights[0]), [], np.empty(0)
    if model.design is None:
        base += float(means[model.terms] @ weights[1:])
        np.add.at(found.T, owners[model.terms], ((X - means)[:, model.terms] * weights[1:]).T)
    else:
        columns, sites = [model.design.columns[j] for j in model.terms], np.array(model.design.site_shares)
        terms = [(c.term, ["*", float(w), c.expression]) for c, w in zip(columns, weights[1:], strict=True)]
    if model.exposure is not None:
        terms.append(("exposure", ["*", float(direction[0]), ["log", ["feature", model.exposure]]]))
    for name, expression in terms:
        own = np.where(np.isin(np.arange(len(owners)), list(features_of(expression))), owners, -1)
        part = shapley_values(partial(_term, name, expression, sites), X, own, players, means)
        base, found[:, :-1] = base + part.base, found[:, :-1] + part.effects
    return Effects(base, found[:, :-1])


def _term(name: str, expression: Any, sites: Floats, X: Floats) -> Floats:
    return defined(name, evaluate(expression, X, sites))


def onnx_scores(model: LinearModel, X: Tensor) -> Tensor:
    weights, zeros = _weights(model), X.zeros()

    def value(expression: Any) -> Tensor:
        if isinstance(expression, float):
            return zeros + expression
        name, *parts = expression
        if name == "feature":
            return X.take(parts)
        if name == "site":
            assert model.design
            return zeros + model.design.site_shares[parts[0]]
        first, *others = map(value, parts)
        if name in _OPERATORS:
            return first.to(_OPERATORS[name], *others)
        if name in _TESTS:
            return first.to(_TESTS[name], *others).cast()
        if name == "!=":
            return first.to("Equal", *others).to("Not").cast()
        return (first + 1.0).to("Log") if name == "log1p" else first.to("Log") / np.log(float(name[3:]))

    if model.design:
        columns = [value(model.design.columns[j].expression) for j in model.terms]
    else:
        columns = [X.take(model.terms)] * bool(len(model.terms))
    scores = side_by_side([zeros + 1.0, *columns]) @ weights
    return scores if model.exposure is None else scores + X.take([model.exposure]).to("Log")
