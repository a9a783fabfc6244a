"""The sums of `--method trees`: the cells of every node, in the fit of all rows and in those without a fold.

A known record can be followed down every tree, so it is known which cells it would be in, and with what
gradient. A cell with one row of others gives that row's gradient and a box around it, and the boxes that
share a gradient in one round close in on the row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict

from benchmarks.disclosure import studies
from benchmarks.disclosure.findings import Finding, judged, table
from benchmarks.disclosure.studies import Study, dealt
from benchmarks.disclosure.watching import Seen, watch_training
from ppdm_mpi.methods.trees import boosting
from ppdm_mpi.methods.trees.coding import Coding
from ppdm_mpi.methods.trees.forest import Forest
from ppdm_mpi.methods.trees.growing import ABREAST, Level
from ppdm_mpi.methods.trees.loops import TRIES
from ppdm_mpi.methods.trees.veil import GRADIENT_NOISE, UNIT, in_units
from ppdm_mpi.numerics.arrays import Floats, Ints

#: Cells are told apart by their rows of others, up to these numbers.
SIZES = np.array([-3, -1.5, -0.5, 0.5, 1.5, 3, 5, 8, 15, 30])
#: The most members, and outsiders, that are tested.
MOST_TESTED = 1000


class Step(NamedTuple):
    """What is public of one sum: the level before it and after it, and the terms' units."""

    before: Level
    after: Level
    units: Floats
    #: At a round's last level, each fit's new trees.
    forests: list[Forest]


def measure(limited: bool, quick: bool) -> list[dict[str, Any]]:
    found = defaultdict(list)
    for seed in range(2 if limited and not quick else 1):
        for case, study in _cases(seed, quick):
            found["the trees' sums", case].append(cell_sums(study, limited))
    return table(found)


def _cases(seed: int, quick: bool) -> Iterator[tuple[str, Study]]:
    yield "vehicle, regression at 2 sites", studies.for_regression(dealt("vehicle", 2, seed))
    if quick:
        return
    vehicle = dealt("vehicle", 4, seed)
    yield "vehicle, 4 sites", vehicle
    yield "vehicle, 12 sites", dealt("vehicle", 12, seed)
    yield "vehicle, regression", studies.for_regression(vehicle)
    yield "vehicle, a 10-row site", studies.with_small_site(vehicle)
    if "hospitals" in studies.TABLES:
        yield "hospitals, 4 sites", dealt("hospitals", 4, seed)
    if studies.PHONEME.exists():
        yield "phoneme, 6 sites", dealt("phoneme", 6, seed)
        yield "phoneme, regression at 2 sites", studies.for_regression(dealt("phoneme", 2, seed))


def cell_sums(study: Study, limited: bool) -> Finding:
    seen, booster, steps = _watch(study, limited)
    random = np.random.default_rng(0)
    members, outsiders = (random.permutation(rows)[:MOST_TESTED] for rows in (study.members, study.outsiders))
    records = np.vstack([members, outsiders])
    labels = records[:, -1]
    if not study.numeric:
        labels = (labels[:, None] == np.array(seen.model.schema.classes, float)).argmax(axis=1)
    outputs, fits = len(booster.start), booster.fits
    codes = np.array([fit.coding.codes(seen.read(records)) for fit in fits])
    scores = np.tile(booster.start, (len(fits), len(records), 1))

    # For each record and size of cell: how many such cells it is in, and how well they agree with it.
    visits, agreement = np.zeros((2, len(records), len(SIZES) + 1))
    guesses, leaf_sums = [], iter(seen.sums[boosting.LEAF_SUMS.topic])
    # The same for the leaves, in which a record weighs the more, the fewer rows of others they have.
    in_leaves = np.zeros((3, len(records)))
    for (level, after, units, forests), sums in zip(steps, seen.sums[boosting.CELL_SUMS.topic], strict=True):
        cells, tried = sums.others.transpose(2, 3, 1, 0), np.arange(level.columns.shape[1])
        if level.depth == 0:
            terms = [in_units(booster.target.derivatives(each, labels), UNIT * units[:-1]) for each in scores]
            places, rows = np.indices((len(level.nodes), len(records))).reshape(2, -1)
            own_codes = codes[places[:, None] // ABREAST, rows[:, None], level.columns[places]]
            gradients, boxes, ended = np.array(terms)[places // ABREAST, :outputs, rows] / UNIT, {}, []
        part = sum(own_codes > level.cuts[places, each, : len(tried)] for each in range(TRIES))
        own = cells[places[:, None], tried, part] / UNIT
        slots = (rows[:, None] * visits.shape[1] + SIZES.searchsorted(own[..., -1])).ravel()
        products = np.einsum("rjk,rk->rj", own[..., :outputs], gradients).ravel()
        visits += np.bincount(slots, minlength=visits.size).reshape(visits.shape)
        agreement += np.bincount(slots, products, visits.size).reshape(visits.shape)
        _narrow(boxes, level, cells, fits[0].coding)
        column, cut, left, right = after.turns[places].T
        places = np.where(own_codes[np.arange(len(rows)), column] > cut, right, left)
        ended.append((~places[places < 0], rows[places < 0], gradients[places < 0]))
        places, rows, own_codes, gradients = (a[places >= 0] for a in (places, rows, own_codes, gradients))
        if forests:
            nodes, rows, gradients = map(np.concatenate, zip(*ended, strict=True))
            own = next(leaf_sums).others.T[after.leaves.searchsorted(nodes)] / UNIT
            weight = 1 / (own[:, -1].clip(0) + 3)
            clues = weight, weight * (own[:, :outputs] * gradients).sum(axis=1), own[:, -1] < 0.5
            in_leaves += [np.bincount(rows, each, len(records)) for each in clues]
            for forest, own_scores, coded in zip(forests, scores, codes, strict=True):
                forest.add_to(own_scores, coded)
            guesses += _centres(boxes, fits[0].coding)

    weights = 1 / (GRADIENT_NOISE**2 * limited + np.r_[SIZES, 100].clip(0.5))
    small, agreeing = visits.cumsum(axis=1), agreement.cumsum(axis=1)
    predicted = seen.model.scores(seen.read(records))
    if study.numeric:
        loss = np.square(predicted[:, 0] - labels)
    else:
        loss = 1 - seen.model.predictor.probabilities(predicted)[np.arange(len(labels)), labels]
    clues = np.c_[
        np.log1p(small),
        small / small[:, -1:],
        agreeing / (small + 1),
        in_leaves.T,
        in_leaves[1] / in_leaves[0],
        loss,
    ]
    # This test is stronger than the watched site could make it, since it learns from known members.
    learned = cross_val_predict(
        HistGradientBoostingClassifier(learning_rate=0.05, max_leaf_nodes=8, random_state=0),
        clues,
        np.arange(len(records)) < len(members),
        cv=4,
        method="predict_proba",
    )
    tests = {
        "agreement": agreement @ weights / (visits @ weights),
        "agreement in the leaves": in_leaves[1] / in_leaves[0],
        "empty cells": -small[:, 3] / small[:, -1],
        "the model's loss": -loss,
        "learned": learned[:, 1],
    }
    recovered = sum(
        judged(study, guesses, {}, some).recovered or 0 for some in np.array_split(study.members, 50)
    )
    return judged(study, None, tests, members)._replace(rows=len(study.members), recovered=recovered)


def _watch(study: Study, limited: bool) -> tuple[Seen, boosting.Booster, list[Step]]:
    """A run in one process, where each level is split once for all sites."""
    steps, boosters, split, finish, fit = [], [], Level.split, Level.forests, boosting.Booster.fit

    def splitting(level: Level, totals: Ints, units: Floats, *more: Any) -> Level:
        steps.append(Step(level, split(level, totals, units, *more), units, []))
        return steps[-1].after

    def finishing(*given: Any) -> list[Forest]:
        steps[-1].forests.extend(finish(*given))
        return steps[-1].forests

    def fitting(booster: boosting.Booster) -> Any:
        boosters.append(booster)
        return fit(booster)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(Level, "split", splitting))
        stack.enter_context(mock.patch.object(boosting.Booster, "fit", fitting))
        stack.enter_context(mock.patch.object(Level, "forests", finishing))
        seen = watch_training(study, limited, method="trees")
    return seen, boosters[0], steps


def _narrow(boxes: dict[bytes, Ints], level: Level, cells: Ints, coding: Coding) -> None:
    """Narrow the box of codes of each gradient of the model's fit that seems to be alone in a cell."""
    whole, trees = coding.ranges, level.owners[level.nodes]
    alone = (np.abs(cells[..., -1] - UNIT) < UNIT / 8) & (trees < ABREAST)[:, None, None]
    for node, j, part in np.argwhere(alone):
        box = boxes.setdefault(cells[node, j, part, :-1].tobytes(), whole.copy())
        ranges = level.ranges[:, node].T.copy()
        bounds = np.r_[ranges[j, 0] - 1, level.cuts[node, :, j], ranges[j, 1]]
        ranges[j] = bounds[part] + 1, min(bounds[part + 1], ranges[j, 1])
        columns = level.columns[trees[node]]
        box[columns, 0] = np.maximum(box[columns, 0], ranges[:, 0])
        box[columns, 1] = np.minimum(box[columns, 1], ranges[:, 1])


def _centres(boxes: dict[bytes, Ints], coding: Coding) -> list[Floats]:
    """The middles of the boxes that are narrow in every column. Wider ones would hit rows by chance alone."""
    found = []
    for box in boxes.values():
        widths = np.diff(box)[:, 0]
        if (widths >= 0).all() and (widths <= np.diff(coding.ranges)[:, 0] / 8).all():
            found.append(np.zeros(coding.features))
            for column, (low, high) in zip(coding.columns, box, strict=True):
                if len(column.edges):
                    found[-1][column.feature] = column.edges.take([low - 2, high - 1], mode="clip").mean()
    return found
