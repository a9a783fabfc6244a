"""The methods of `ppdm train --task regress` as scikit-learn regressors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from ppdm_mpi.data.cells import clean
from ppdm_mpi.data.header import TARGET
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.supervised import SupervisedEstimator, with_method
from ppdm_mpi.methods.kernel.predictor import Weighted
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.model import Model


class FederatedRegressor(RegressorMixin, SupervisedEstimator):
    """What all regressors share."""

    _task: ClassVar[str] = "regress"

    def predict(self, X: Any) -> Floats:
        """The predicted number for each row, (n,), in the units of y."""
        scores, settings = self._scores(X), self._model.trained.settings
        return settings.outcome.predict(scores, np.asarray, (), settings)[0]

    def _labelled(self, table: Table, y: Any) -> tuple[Table, None]:
        numbers = _numbers(y)
        if len(numbers) != len(table):
            raise InputError(f"X has {len(table):,} rows, but y has {len(numbers):,} values")
        name = clean(y.name) if isinstance(getattr(y, "name", None), str) else ""
        header = table.header.with_target(name or TARGET)
        return replace(table, header=header, numbers=np.column_stack([table.numbers, numbers])), None


@with_method("committee")
class CommitteeRegressor(FederatedRegressor):
    """A committee of the sites' own regularization networks, for a number.

    Every site's module goes to every other site, and a small site's rows can be worked out from it. The
    parameters are the flags of `ppdm train --task regress`, and a number that is None is tuned. See
    docs/python.md.

    After `fit`, `S_` (L, L) holds each module's R² at each site, clipped to 0..1; under MPI, only at rank 0.
    `G_` (L,) holds each module's weight, and is None with nearest.
    """

    basis: PathLike | None = None

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        rule = getattr(model.predictor, "rule", None)
        self.S_ = model.trained.S
        self.G_ = rule.weights.reshape(-1) if isinstance(rule, Weighted) else None


@with_method("pooled")
class PooledRidgeRegressor(FederatedRegressor):
    """Kernel ridge regression on a shared basis from summed statistics, as if the rows had been pooled.

    No module leaves a site. The parameters are the flags of `ppdm train --task regress --method pooled`, and
    a number that is None is tuned. See docs/python.md.
    """

    basis: PathLike | None = None


def _numbers(y: Any) -> Floats:
    if y is None:
        raise InputError("a regressor requires y to be passed, but the target y is None")
    column = column_or_1d(y if np.ma.isMaskedArray(y) else np.asarray(y), warn=True)
    try:
        if column.dtype.kind not in "biufO":
            raise TypeError
        numbers = column.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError("y must hold numbers, with none missing; for classes, use a classifier") from None
    if np.ma.is_masked(y) or not np.isfinite(numbers).all():
        raise InputError("Input y contains NaN or infinity; leave out the rows that have no value")
    return numbers
