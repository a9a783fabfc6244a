"""Permutation importance: how much a model's loss on held-out rows grows when a column is shuffled.

Each site shuffles within its own rows, so a column that differs only between sites gets no share.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.targets import Labels
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.method import Task
from ppdm_mpi.study.predictor import Predictor

#: Every column is shuffled on so many rows at most. Wide tables take fewer, to about so many values in all.
MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 2000, 200, 1 << 24
#: With more columns than this, shuffling each would take longer than training.
MOST_COLUMNS = 1000

SHUFFLED_LOSSES = Release(
    "shuffled losses",
    "All sites learned how much the held-out loss grows when each column is shuffled.",
    rows="min-rows",
    detailed=True,
)


class Rows(NamedTuple):
    X: Floats
    y: Labels


def held_out_rows(task: Task, folds: Sequence[int]) -> dict[int, Rows]:
    """A copy of some of each fold's rows, in random order. Take it before a method overwrites them."""
    schema, X, y = task.data
    wanted = np.clip(MOST_VALUES / (X.shape[1] * len(set(schema.sources))), FEWEST_ROWS, MOST_ROWS)
    share, found = wanted / max(task.folds.counts[list(folds)].sum(), 1), {}
    for fold in folds:
        random = np.random.default_rng([task.fed.seed, 9, task.fed.site.index, fold])
        rows = random.permutation(np.flatnonzero(task.folds.among([fold])))
        rows = rows[: max(2, round(share * len(rows)))]
        found[fold] = Rows(X[rows], y[rows])
    return found


async def by_shuffling(
    task: Task, rows: Mapping[int, Rows], models: Mapping[int, Predictor]
) -> Floats | None:
    """Each encoded feature's share, from the model without each fold. A column's features share equally."""
    fed, target, sources = task.fed, task.census.target, task.data.schema.sources
    places = {name: place for place, name in enumerate(dict.fromkeys(sources))}
    columns = np.array([places[name] for name in sources])
    isolable = int(await limits.isolable_rows(fed, sum(len(each.y) for each in rows.values())))
    if len(places) > min(MOST_COLUMNS, limits.most_features(isolable)):
        return None
    # The last of these shuffles no column.
    shuffled, losses = columns == np.arange(len(places) + 1)[:, None], np.zeros(len(places) + 1)
    for fold, (X, y) in rows.items():
        others, step = np.roll(X, 1, axis=0), max(1, (1 << 20) // max(X.size, 1))
        for first in range(0, len(shuffled) if len(X) > 1 else 0, step):
            changed = np.where(shuffled[first : first + step, None], others, X)
            outputs = target.outputs_for(models[fold].scores(changed.reshape(-1, X.shape[1])))
            losses[first : first + step] += [target.loss(each, y) for each in np.split(outputs, len(changed))]
    growth = await fed.sum(SHUFFLED_LOSSES.at(len(places), isolable), losses[:-1] - losses[-1])
    shares = (np.maximum(growth, 0) / np.bincount(columns))[columns]
    return shares / shares.sum() if shares.any() else None
