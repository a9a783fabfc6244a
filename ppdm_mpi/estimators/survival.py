"""`ppdm train --task survival` as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ppdm_mpi.data.header import Header
from ppdm_mpi.data.labels import events_in
from ppdm_mpi.data.matching import find_column, no_such_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.labels import Labels
from ppdm_mpi.estimators.linear import by_term, terms_of
from ppdm_mpi.estimators.messages import python_errors, warn
from ppdm_mpi.estimators.parameters import with_parameters
from ppdm_mpi.estimators.supervised import SupervisedEstimator, with_method
from ppdm_mpi.estimators.tables import table_of
from ppdm_mpi.jobs.predict import checked_times
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.survival.concordance import pair_counts
from ppdm_mpi.study.model import Model


@with_parameters()
class SurvivalEstimator(RegressorMixin, SupervisedEstimator):
    """What the models of survival share."""

    _task: ClassVar[str] = "survival"

    time: str | int | None = None

    def predict(self, X: Any) -> Floats:
        """Each row's risk, (n,): its log hazard ratio against the average row."""
        return self._scores(X)[:, 0]

    def predict_survival(self, X: Any, at: Any) -> Floats:
        """The probability of no event up to each time, (n, times)."""
        risks, baseline = self.predict(X), self._model.predictor.baseline
        assert baseline
        return baseline.survival(risks, checked_times(self._model, np.ravel(at).tolist(), warn))

    def score(self, X: Any, y: Any) -> float:
        """Harrell's concordance, over all pairs of these rows."""
        check_is_fitted(self)
        with python_errors():
            table, _ = self._labelled(table_of(X), y)
            column = self._column_options(X, labelled=True).time
            if (name := find_column(table.header, column)) is None:  # type: ignore[arg-type]
                raise InputError(no_such_column("time", str(self.time), table.header))
            times = table.numbers[:, table.header.names.index(name)]
            happened = events_in(table, len(table.header.names) - 1, self._model.schema.events)
        if not (times >= 0).all():
            raise InputError("the times must be numbers from 0 up, with none missing")
        pairs, net = pair_counts(np.where(happened, abs(times), -abs(times)), self.predict(X)).sum(axis=1)
        if not pairs:
            raise InputError("concordance needs an event, and a row that outlives it")
        return float((1 + net / pairs) / 2)

    def _labelled(self, table: Table, y: Any) -> tuple[Table, None]:
        if self.time is None:
            times, y = _times_and_events(y)
            if len(times) != len(table):
                raise InputError(f"X has {len(table):,} rows, but y has {len(times):,}")
            header = table.header.with_target("time")._replace(has_target=False)
            table = replace(table, header=header, numbers=np.column_stack([table.numbers, times]))
        return Labels.of(y).appended_to(table), None

    def _column_options(self, X: Any, labelled: bool, appended: int = 0) -> ColumnOptions:
        if self.time is None:
            return replace(super()._column_options(X, labelled, appended=1), time=-2)
        from_end = isinstance(self.time, int) and self.time < 0
        return replace(
            super()._column_options(X, labelled), time=int(self.time) - 1 if from_end else self.time
        )

    def _remember_stored_columns(self, schema: Schema) -> None:
        names = tuple(name for name in schema.layout.names if name not in (schema.label, schema.time))
        self._remember_columns(Header(names, schema.layout.named))
        self.positive = schema.events.levels[-1]


@with_method("linear")
class CoxRegressor(SurvivalEstimator):
    """Cox's model, stratified by site, as if the rows had been pooled.

    y has two columns: each row's time, and whether it ended in the event. A column of booleans may also come
    first, as in scikit-survival. If `time` names a column of X, y holds the events alone. The other
    parameters are the flags of `ppdm train --task survival`. See docs/regression.md.

    After `fit`, `coefficients_` holds each term's estimate, standard error and hazard ratio, and `coef_` (T,)
    the estimates for `terms_`.
    """

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.coef_, self.terms_ = by_term(model)[1:, 0], terms_of(model)
        self.coefficients_ = self.summary_["coefficients"]


@with_method("trees")
class CoxTreesRegressor(SurvivalEstimator):
    """Boosted trees on the partial likelihood of Cox's model. It takes y as `CoxRegressor` does."""


def _times_and_events(y: Any) -> tuple[Floats, Any]:
    if hasattr(y, "columns"):
        columns = [y[name] for name in y.columns]
    else:
        y = np.asarray(y)
        columns = [y[name] for name in y.dtype.names] if y.dtype.names else list(y.T) if y.ndim == 2 else []
    if len(columns) != 2:
        raise InputError("y must have two columns, the time and the event, unless `time` names a column of X")
    times, events = columns[::-1] if np.asarray(columns[0]).dtype.kind == "b" else columns
    try:
        return np.asarray(times, np.float64), events
    except (TypeError, ValueError):
        raise InputError("the first column of y must hold the times, as numbers") from None
