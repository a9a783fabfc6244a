"""What classifiers and regressors share: fitting by the program of `ppdm train`, and the model file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from ppdm_mpi.data.codes import spelling
from ppdm_mpi.data.filters import filtered
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.unfamiliar import Tally
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.base import FederatedEstimator
from ppdm_mpi.estimators.labels import typed_classes
from ppdm_mpi.estimators.messages import for_python, python_errors, warn
from ppdm_mpi.estimators.parameters import given_options, with_parameters
from ppdm_mpi.estimators.running import preparing
from ppdm_mpi.estimators.tables import table_of
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.inspect import summarise
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.predict import familiar_to
from ppdm_mpi.jobs.train import dictionary_gaussians, model_of
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.options import Option
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.privacy.refusals import COMMITTEE
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.agreement.label_types import LabelType
from ppdm_mpi.study.explaining import explain
from ppdm_mpi.study.model import Model, Trained, save_model
from ppdm_mpi.study.settings import Settings
from ppdm_mpi.study.training import train

Self = TypeVar("Self", bound="SupervisedEstimator")
Class = TypeVar("Class", bound="type[SupervisedEstimator]")

#: The options that only the estimators of some tasks have. A regressor's task may also be "count".
_FOR_TASKS = dict.fromkeys(("class_weight", "divisor", "threshold"), ("classify",)) | {
    "positive": ("classify", "survival"),
    "exposure": ("regress",),
}


class SupervisedEstimator(FederatedEstimator):
    """An estimator that is one method of `ppdm train`, for one task."""

    _method: ClassVar[str]
    _task: ClassVar[str]

    def fit(self: Self, X: Any, y: Any, sites: Any = None, comm: Any = None) -> Self:
        """Train on the rows X (n, d), an array or a DataFrame, and their labels y (n,).

        `sites` is a number of sites to deal the rows to at random, or each row's site (n,); all sites then
        run in this process. With `comm`, an mpi4py communicator, every rank is a site, calls this with its
        own rows, and gets the model. With neither there is one site.
        """
        basis = getattr(self, "basis", None)
        with preparing(comm):
            given = given_options(self, Settings)
            if given.get("positive") is not None:
                given["positive"] = spelling(given["positive"])
            if self._method in ("blend", "committee") and getattr(self, "epsilon", None) is not None:
                pooled = type(self).__name__.replace(self._method.capitalize(), "PooledRidge")
                raise InputError(f"a committee cannot be used with epsilon: {COMMITTEE}. Use {pooled}")
            if getattr(self, "task", "regress") not in ("regress", "count"):
                raise InputError("a regressor's task must be 'regress' or 'count'")
            settings = Settings(method=self._method, task=getattr(self, "task", self._task), **given)
            table = table_of(X, fewest=2 if comm is None else 1)
            header, (table, label_type) = table.header, self._labelled(table, y)
            place = self._place(len(table), sites, comm)
            columns = self._column_options(X, labelled=True)
            reading = replace(columns, guess_nothing=settings.epsilon is not None)

        async def program(fed: Federation) -> tuple[Schema, Trained]:
            return await train(
                fed,
                filtered(place.rows_of(table, fed.site.index), reading, may_be_empty=True, provisional=True),
                columns,
                settings,
                one_source=place.simulated,
                label_type=label_type,
                mixture_for=partial(dictionary_gaussians, basis) if basis else None,
                everywhere=not place.simulated,
            )

        if (outcome := self._run(place, program)) is None:
            return self
        self._adopt(model_of(outcome, place.options, columns.where))
        self._remember_columns(header)
        self.sites_ = place.names
        return self

    def unfamiliar(self, X: Any) -> NDArray[np.bool_]:
        """Whether each row lies far outside the training data or has no values, (n,)."""
        table = self._table(X)
        return Tally(self._familiar).mark(self._encode(table, self._model.schema, impute=False), table)

    def explain(self, X: Any) -> dict[str, Floats]:
        """Why each row gets its prediction: `base` and `effect_COL` for each column add up to `explained`.

        That is the number, the event's log-odds, or with more classes the predicted one's score. Each value
        is (n,), so `pandas.DataFrame` takes the result.
        """
        rows = self._rows(X)
        with use_threads(self.threads), python_errors():
            decision = self._decision().over(self._model.trained.settings, self._model.schema.classes)
            return explain(self._model, rows, decision)

    def save(self, path: PathLike) -> None:
        """Write the model file that `load` and the commands read. Under MPI, only rank 0's has S."""
        check_is_fitted(self)
        Guard().file(path, "model")
        save_model(path, self._model)

    @classmethod
    def _from_model(cls: type[Self], model: Model) -> Self:
        stored = {**model.run, **asdict(model.trained.settings), "random_state": model.run.get("seed", 0)}
        if stored["positive"] is not None:
            stored["positive"] = typed_classes(model.schema).tolist()[
                model.schema.classes.index(stored["positive"])
            ]
        estimator = cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
        estimator._adopt(model)
        estimator._remember_stored_columns(model.schema)
        estimator.sites_ = np.arange(model.trained.sites)
        return estimator

    def _decision(self) -> Decision:
        return Decision()

    def _labelled(self, table: Table, y: Any) -> tuple[Table, LabelType | None]:
        """A copy of the table with y as its last column, and the type of y if it holds classes."""
        raise NotImplementedError

    def _adopt(self, model: Model) -> None:
        self._model, self._familiar = model, familiar_to(model)
        self.summary_ = summarise(model)
        self.sigma_, self.ridge_ = self.summary_["sigma"], self.summary_["ridge"]
        self.validation_error_ = self.summary_["validation_error"]
        self.disclosure_ = list(map(for_python, model.disclosure))

    def _rows(self, X: Any) -> Floats:
        table = self._table(X)
        rows, tally = self._encode(table, self._model.schema, impute=False), Tally(self._familiar)
        if tally.mark(rows, table).any():
            warn(f"{tally.warning()}. The method unfamiliar(X) marks them")
        return rows

    def _scores(self, X: Any) -> Floats:
        rows = self._rows(X)
        with use_threads(self.threads):
            return self._model.scores(rows)


def with_method(method: str) -> Callable[[Class], Class]:
    """Make a class the estimator of this method, with the options that apply to it as its parameters."""

    def decorate(estimator: Class) -> Class:
        def applies(option: Option) -> bool:
            for_task = estimator._task in _FOR_TASKS.get(option.name, [estimator._task])
            return for_task and method in (option.only_for or [method])

        estimator._method = method
        return with_parameters(Settings, where=applies)(estimator)

    return decorate
