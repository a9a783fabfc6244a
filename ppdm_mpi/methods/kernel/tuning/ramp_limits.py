"""Which ramps the folds can bear.

Every fit has the same linear ramps, so totals with a fold and without it subtract to that fold's own sums
over the ramps, and to each class's in it. The limits on detail must therefore hold for each fold by itself.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.privacy import limits
from ppdm_mpi.privacy.limits import count_unusual
from ppdm_mpi.study.folds import Folds


class FoldLimits(NamedTuple):
    #: Whether every class has none or enough rows in every fold. For a number: its unusual values.
    by_label: bool
    #: The same for each column's unusual values.
    by_column: NDArray[np.bool_]
    #: The fewest rows of a fold that a site can isolate.
    isolable: int

    @property
    def most_ramps(self) -> int:
        return max(limits.most_features(self.isolable) - 1, 0) * self.by_label


async def fold_limits(fed: Federation, rows: Rows, folds: Folds) -> FoldLimits:
    columns, fewest = np.arange(rows.X.shape[1]), limits.fewest_rows(fed)
    if not fed.limited or len(folds) == 1:
        return FoldLimits(True, np.ones(len(columns), bool), fed.ceiling)
    counts = []
    for fold in range(len(folds)):
        members = np.flatnonzero(folds.index == fold)
        y = rows.y[members]
        labels = (
            count_unusual(y[:, None], columns[:1], fewest)[-1]
            if rows.target.numeric
            else rows.target.counts(y)
        )
        counts.append(np.r_[count_unusual(rows.X[members], columns, fewest)[-1], labels])
    enough = np.asarray((await limits.none_or_enough(fed, counts)).all(axis=0))
    own = np.bincount(folds.index, minlength=len(folds))
    isolable = await limits.isolable_rows(fed, own, folds.counts.sum(axis=1))
    return FoldLimits(
        bool(enough[len(columns) :].all()), enough[: len(columns)], min(int(isolable.min()), fed.ceiling)
    )
