"""A large table needs far less than a fifth of its rows to be held out, and can then do without a refit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.numerics.hashing import scrambled
from ppdm_mpi.study.folds import FOLD_SIZES
from ppdm_mpi.study.method import Task

#: The first fold keeps this share of all rows, but at least so many, and so many outside the largest class.
SHARE, FEWEST_ROWS, FEWEST_RARE_ROWS = 0.02, 5000, 500


async def with_small_first_fold(task: Task) -> Task:
    """The task, in which the first fold's surplus is a further fold. Copies and groups stay together."""
    folds, first = task.folds, task.folds.counts[0]
    rare = first.sum() - first.max() if len(first) > 1 else first.sum()
    share = max(max(SHARE * task.census.rows, FEWEST_ROWS) / first.sum(), FEWEST_RARE_ROWS / max(rare, 1))
    if not task.census.large or len(folds) == 1 or share > 0.8:
        return task
    surplus = (folds.index == 0) & (scrambled(folds.keys, -11) / 2.0**64 > share)
    moved = await task.fed.sum_counts(
        FOLD_SIZES, np.bincount(task.data.strata[surplus], minlength=len(first))
    )
    if first.sum() - moved.sum() < FEWEST_ROWS // 2:  # a few large groups
        return task
    counts = np.vstack([first - moved, folds.counts[1:], moved])
    return replace(
        task, folds=replace(folds, index=np.where(surplus, len(folds), folds.index), counts=counts)
    )
