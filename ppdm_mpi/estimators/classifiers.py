"""The committee and pooled ridge as scikit-learn classifiers."""

from __future__ import annotations

from dataclasses import asdict, fields
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.base import FederatedEstimator
from ppdm_mpi.estimators.labels import Labels, typed_classes
from ppdm_mpi.estimators.messages import for_python
from ppdm_mpi.estimators.parameters import given_options, with_parameters
from ppdm_mpi.estimators.running import preparing
from ppdm_mpi.estimators.tables import table_of
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.inspect import summarise
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.train import dictionary_gaussians, model_of
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.classifier import Weighted
from ppdm_mpi.maths.threads import use_threads
from ppdm_mpi.programs.train import train
from ppdm_mpi.protocols.label_types import LabelType
from ppdm_mpi.protocols.supervised.results import Trained
from ppdm_mpi.protocols.supervised.settings import Settings
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.model import Model, save_model

Self = TypeVar("Self", bound="KernelClassifier")


@with_parameters(Settings, where=lambda option: not option.only_for)
class KernelClassifier(ClassifierMixin, FederatedEstimator):
    """What the two methods share."""

    _method: ClassVar[str]

    basis: PathLike | None = None

    def fit(self: Self, X: Any, y: Any, sites: Any = None, comm: Any = None) -> Self:
        """Train on the rows X (n, d), an array or a DataFrame, and their labels y (n,).

        `sites` is a number of sites to deal the rows to at random, or each row's site (n,); all sites then
        run in this process. With `comm`, an mpi4py communicator, every rank is a site, calls this with its
        own rows, and gets the model. With neither there is one site.
        """
        with preparing(comm):
            settings, labels = self._settings(), Labels.of(y)
            table = table_of(X, fewest=2 if comm is None else 1)
            header, table = table.header, labels.appended_to(table)
            place, columns = self._place(len(table), sites, comm), self._column_options(X, labelled=True)

        async def program(fed: Federation) -> tuple[Schema, Trained]:
            return await train(
                fed,
                place.rows_of(table, fed.site.index),
                columns,
                settings,
                one_source=place.simulated,
                label_type=LabelType(labels.type, labels.irregular),
                mixture_for=partial(dictionary_gaussians, self.basis) if self.basis else None,
                everywhere=not place.simulated,
            )

        if (outcome := self._run(place, program)) is None:
            return self
        self._adopt(model_of(outcome, place.options))
        self._remember_columns(header)
        self.sites_ = place.names
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each row, (n,), in the type that the labels had."""
        rows = self._rows(X)
        with use_threads(self.threads):
            chosen = self._model.classifier.predictions(rows, self._model.trained.settings.mixed)
        return self.classes_[self._order.argsort()[chosen]]

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities (n, C), in the order of `classes_`."""
        scores = self._scores(X)
        return self._model.classifier.probabilities(scores[:, self._order])

    def decision_function(self, X: Any) -> Floats:
        """Scores (n, C) in the order of `classes_`; for two classes, the second's lead (n,)."""
        scores = self._scores(X)[:, self._order]
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def save(self, path: PathLike) -> None:
        """Write the model file that `load` and the commands read. Under MPI, only rank 0's has S."""
        check_is_fitted(self)
        Guard().file(path, "model")
        save_model(path, self._model)

    @classmethod
    def _from_model(cls: type[Self], model: Model) -> Self:
        stored = {**model.run, **asdict(model.trained.settings), "random_state": model.run.get("seed", 0)}
        estimator = cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
        estimator._adopt(model)
        estimator._remember_stored_columns(model.schema)
        estimator.sites_ = np.arange(model.trained.sites)
        return estimator

    def _settings(self) -> Settings:
        settings = Settings(method=self._method, **given_options(self, Settings))
        if self.basis is not None and settings.exact:
            raise InputError("basis does not apply to modules='exact', whose centres are the rows")
        return settings

    def _adopt(self, model: Model) -> None:
        classes = typed_classes(model.schema)
        self._model = model
        #: For each of `classes_`, its place among the model's classes, which are sorted as text.
        self._order = classes.argsort()
        self.classes_ = classes[self._order]
        self.sigma_, self.ridge_ = model.trained.settings.sigma, model.trained.settings.ridge
        self.validation_error_ = model.trained.assessment.error
        self.disclosure_ = list(map(for_python, model.disclosure))
        self.summary_ = summarise(model)

    def _rows(self, X: Any) -> Floats:
        return self._encode(self._table(X), self._model.schema, impute=True)

    def _scores(self, X: Any) -> Floats:
        rows = self._rows(X)
        with use_threads(self.threads):
            return self._model.classifier.scores(rows)


@with_parameters(Settings, where=lambda option: "committee" in option.only_for)
class CommitteeClassifier(KernelClassifier):
    """A committee of the sites' own regularization networks, weighted by how they do at each other's sites.

    Every site's module goes to every other site, and a small site's rows can be worked out from it. The
    parameters are the flags of `ppdm train`, and a number that is None is tuned. See docs/python.md.

    After `fit`, `S_` (L, L) holds each module's hit rate at each site; under MPI, only at rank 0. `G_` (L, C)
    holds each module's weight for each class, is (L, C, C) with stacking, and None with vote and nearest.
    """

    _method: ClassVar[str] = "committee"

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        rule, order = model.classifier.rule, self._order
        G = rule.weights[:, order] if isinstance(rule, Weighted) else None
        self.S_ = model.trained.S
        self.G_ = G[:, :, order] if G is not None and G.ndim == 3 else G


@with_parameters(Settings, where=lambda option: "pooled" in option.only_for)
class PooledRidgeClassifier(KernelClassifier):
    """Kernel ridge on a shared basis from summed statistics: the model that pooling the rows would give.

    No module leaves a site. The parameters are the flags of `ppdm train --method pooled`, and a number that
    is None is tuned. See docs/python.md.
    """

    _method: ClassVar[str] = "pooled"
