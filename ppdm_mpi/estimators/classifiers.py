"""The methods of `ppdm train` as scikit-learn classifiers."""

from __future__ import annotations

from typing import Any, ClassVar

from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.labels import Labels, typed_classes
from ppdm_mpi.estimators.messages import python_errors
from ppdm_mpi.estimators.parameters import with_parameters
from ppdm_mpi.estimators.supervised import SupervisedEstimator, with_method
from ppdm_mpi.methods.kernel.predictor import Weighted
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import use_threads
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.agreement.label_types import LabelType
from ppdm_mpi.study.model import Model


@with_parameters(Decision)
class FederatedClassifier(ClassifierMixin, SupervisedEstimator):
    """What all classifiers share."""

    _task: ClassVar[str] = "classify"

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each row, (n,), in the type that the labels had."""
        rows = self._rows(X)
        with use_threads(self.threads), python_errors():
            chosen = self._model.predictions(rows, self._decision())
        return self.classes_[self._order.argsort()[chosen]]

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities (n, C), in the order of `classes_`."""
        scores = self._scores(X)
        return self._model.predictor.probabilities(scores[:, self._order])

    def decision_function(self, X: Any) -> Floats:
        """Scores (n, C) in the order of `classes_`; for two classes, the second's lead (n,)."""
        scores = self._scores(X)[:, self._order]
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _decision(self) -> Decision:
        """`positive` is a label of the caller's type. It and `threshold` may be set anew after `fit`."""
        if self.positive is None:
            return Decision(threshold=self.threshold)
        labels = self.classes_.tolist()
        if self.positive not in labels:
            raise InputError(f"positive must be one of the classes {labels}, not {self.positive!r}")
        positive = self._model.schema.classes[self._order[labels.index(self.positive)]]
        return Decision(threshold=self.threshold, positive=positive)

    def _labelled(self, table: Table, y: Any) -> tuple[Table, LabelType]:
        labels = Labels.of(y)
        return labels.appended_to(table), LabelType(labels.type, labels.irregular)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        classes = typed_classes(model.schema)
        #: For each of `classes_`, its place among the model's classes, which are sorted as text.
        self._order = classes.argsort()
        self.classes_ = classes[self._order]


@with_method("committee")
class CommitteeClassifier(FederatedClassifier):
    """A committee of the sites' own regularization networks, weighted by how they do at each other's sites.

    Every site's module goes to every other site, and a small site's rows can be worked out from it. The
    parameters are the flags of `ppdm train`, and a number that is None is tuned. See docs/python.md.

    After `fit`, `S_` (L, L) holds each module's hit rate at each site; under MPI, only at rank 0. `G_` (L, C)
    holds each module's weight for each class, is (L, C, C) with stacking, and None with vote and nearest.
    """

    basis: PathLike | None = None

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        rule, order = getattr(model.predictor, "rule", None), self._order
        G = rule.weights[:, order] if isinstance(rule, Weighted) else None
        self.S_ = model.trained.S
        self.G_ = G[:, :, order] if G is not None and G.ndim == 3 else G


@with_method("pooled")
class PooledRidgeClassifier(FederatedClassifier):
    """Kernel ridge on a shared basis from summed statistics: the model that pooling the rows would give.

    No module leaves a site. The parameters are the flags of `ppdm train --method pooled`, and a number that
    is None is tuned. See docs/python.md.
    """

    basis: PathLike | None = None
