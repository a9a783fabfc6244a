"""`--method trees`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.methods.trees import boosting
from ppdm_mpi.methods.trees.forest import Trees
from ppdm_mpi.methods.trees.holding_out import with_small_first_fold
from ppdm_mpi.methods.trees.loops import TOP
from ppdm_mpi.methods.trees.veil import agree_on_veil
from ppdm_mpi.study.method import Learner, Method, Task
from ppdm_mpi.study.model import Model
from ppdm_mpi.study.settings import Settings

#: Five rows for each of these is what the other sites need, to be of use beside a large one.
ENOUGH_FEATURES = 200


class BoostedTrees(Method):
    predictor = Trees

    def releases(self, settings: Settings) -> tuple[Release, ...]:
        return boosting.RELEASES

    async def prepare(self, task: Task) -> Learner:
        task = await with_small_first_fold(task)
        return boosting.Booster(task, await agree_on_veil(task))

    def reads_gaps(self, settings: Settings) -> bool:
        return True

    def features_wanted(self, columns: int) -> int:
        return ENOUGH_FEATURES

    def summary(self, model: Model) -> dict[str, Any]:
        assert isinstance(model.predictor, Trees)
        forest = model.predictor.forest
        leaves = int(np.count_nonzero(forest.links[:, 1] == TOP))
        return {"title": "Boosted trees", "trees": len(forest.roots), "leaves": leaves}

    def facts(self, summary: Mapping[str, Any]) -> dict[str, str]:
        return {"trees": f"{summary['trees']:,}", "leaves": f"{summary['leaves']:,}"}


TREES = BoostedTrees()
