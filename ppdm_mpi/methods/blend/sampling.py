"""The committee's part in a large blend. Its basis cannot use more rows than a sample holds.

The sample has no row of a fold that is held out, so one fit serves for the model and for those folds.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.hashing import scrambled
from ppdm_mpi.study.census import Census
from ppdm_mpi.study.folds import deal_rows
from ppdm_mpi.study.method import Learner, Method, Task
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.selection import select

#: The sample has about so many rows, but so many for each site, and so many of each class that has them.
ROWS, SITE_ROWS, CLASS_ROWS = 100_000, 10_000, 2000


class OnSample(Learner):
    #: What `fit` makes.
    _learner: Learner
    _predictor: Predictor

    def __init__(self, task: Task, method: Method) -> None:
        super().__init__(task)
        self._method = method

    async def fit(self) -> Predictor:
        self._learner = await self._method.prepare(await self._sampled())
        self._predictor = await self._learner.fit()
        return self._predictor

    def without(self, fold: int) -> Predictor:
        return self._predictor

    async def held_out(self, fold: int) -> tuple[Floats, None]:
        X = self.task.data.X[self.task.folds.among([fold])]
        return self.task.census.target.outputs_for(self._predictor.scores(X)), None

    async def recorded(self, trained: Trained) -> Trained:
        return replace(
            await self._learner.recorded(replace(trained, assessment=None)), assessment=trained.assessment
        )

    async def _sampled(self) -> Task:
        fed, data, census, folds = self.task.fed, self.task.data, self.task.census, self.task.folds
        assert data.y is not None
        share = max(ROWS, SITE_ROWS * fed.site.count) / census.rows
        shares = np.maximum(share, CLASS_ROWS / np.maximum(census.class_counts, 1))
        drawn = scrambled(np.arange(len(data.y)), fed.seed + fed.site.index) / 2.0**64 < shares[data.strata]
        rows, counts, isolable = await select(
            fed, census.target, data.y, drawn & ~folds.among(self.folds_to_hold_out)
        )
        sample = SiteData(
            data.schema, data.X[rows], data.y[rows], None if data.groups is None else data.groups[rows]
        )
        # The sample's own moments could show a lone value, so those of all rows stand for them.
        present = census.moments.count * int(counts.sum()) // census.rows
        own = Census(counts, replace(census.moments, count=present), census.target, isolable)
        dealt, order = await deal_rows(fed, sample, own.scaler("standard"))
        return replace(self.task, data=sample, census=own, folds=dealt, column_order=order)
