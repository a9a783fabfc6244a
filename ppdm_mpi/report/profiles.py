"""How a model's prediction changes with each important column, while the others stay at their average."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ppdm_mpi.data.column import Calendar, Column, LevelMeans, indicators
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.shapley import Question
from ppdm_mpi.report.axes import Axis, Scale
from ppdm_mpi.study.model import Model

MOST_CHARTS, MOST_LEVELS, MOST_CLASSES, POINTS = 6, 24, 3, 60
#: Where a model has no importances, the charts are the steepest of so many columns'.
MOST_TRIED = 40


@dataclass(frozen=True)
class Profile:
    x: Axis
    y: Axis
    #: Each line's name, and its points: across and down.
    lines: list[tuple[str, list[tuple[float, float]]]]
    #: The points stand for levels, and are not joined.
    levels: bool


def profiles(model: Model, important: Sequence[str]) -> list[Profile]:
    """`important` names the files' columns, the most important first. All charts have one upright scale."""
    schema, found = model.schema, []
    chosen = [j for name in important for j, column in enumerate(schema.columns) if column.source == name]
    for j in chosen[:MOST_CHARTS] or range(min(len(schema.columns), MOST_TRIED)):
        with suppress(InputError):  # a formula need not be defined all along
            places, features = _values(schema.columns[j])
            title, lines = _predictions(model, j, features)
            found.append((schema.columns[j].name, places, lines))
    found = [each for each in found if _rise(each[2]) > 0]
    if not found:
        return []
    found = found if chosen else sorted(found, key=lambda each: -_rise(each[2]))[:MOST_CHARTS]
    up = Scale.around([value for _, _, lines in found for line in lines.values() for value in line], 1e-9)
    charts = []
    for name, places, lines in found:
        if levels := isinstance(places[0], str):
            x, across = (
                Axis.of_names(name, places, MOST_LEVELS),
                (np.arange(len(places)) + 0.5) * 100 / len(places),
            )
        else:
            scale = Scale.around(places, 1e-9)
            x, across = (
                scale.axis(name, lambda value: f"{value:.6g}"),
                np.array(list(map(scale.across, places))),
            )
        points = [(key, list(zip(across, map(up.down, line), strict=True))) for key, line in lines.items()]
        charts.append(Profile(x, up.axis(title, up.label, upright=True), points, levels))
    return charts


def _rise(lines: dict[str, Floats]) -> float:
    return max(float(np.ptp(line)) for line in lines.values())


def _values(column: Column) -> tuple[list, Floats]:
    """The levels or numbers to show, and their encoded features."""
    if column.categories:
        levels = column.categories.levels
        shares = np.ones(len(levels))
        shares[indicators(len(levels))] = column.fill
        shown = np.sort(np.argsort(-shares, kind="stable")[:MOST_LEVELS])
        return [levels[code] for code in shown], np.eye(len(levels))[shown, indicators(len(levels))]
    mean, spread = column.fill[0], column.spread or 0.0
    low, high = mean - 2 * spread, mean + 2 * spread
    if isinstance(column.derived, Calendar) and column.derived.part:
        low, high = column.derived.period
    elif isinstance(column.derived, LevelMeans):
        low, high = min(column.derived.means), max(column.derived.means)
    elif 0 < mean < 1 and np.isclose(spread**2, mean * (1 - mean)):
        return ["0", "1"], np.array([[0.0], [1.0]])
    elif low <= 0 < mean - spread / 10:  # as for a skewed amount
        low = high / 1000
    values = np.linspace(low, high, POINTS)
    return values.tolist(), values[:, None]


def _predictions(model: Model, j: int, features: Floats) -> tuple[str, dict[str, Floats]]:
    """What is predicted, and its values where column j has these features. Many classes get several lines."""
    schema, predictor, settings = model.schema, model.predictor, model.trained.settings
    X, own = np.tile(schema.means, (len(features), 1)), schema.variables == j
    X[:, own], units = features, np.eye(len(schema.classes) or 1)

    def along(direction: Floats) -> Floats:
        base, effects = predictor.effects(X, Question(direction, np.where(own, 0, -1), schema.means))
        return base + effects[:, 0]

    if (event := settings.positive_among(schema.classes)) is not None:
        odds = along(predictor.inverse_temperature * (units[event] - units[1 - event]))
        return f"Probability of {schema.classes[event]}", {"": expit(odds)}
    if schema.classes:
        commonest = np.argsort(-model.trained.class_counts, kind="stable")[:MOST_CLASSES]
        return "Score", {schema.classes[code]: along(units[code]) for code in commonest}
    predicted = settings.outcome.predict(along(units[0])[:, None], np.asarray, (), settings)[0]
    return settings.outcome.column_names(())[0].capitalize(), {"": predicted}
