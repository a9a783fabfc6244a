"""`ppdm train`, with its default method, as scikit-learn estimators."""

from __future__ import annotations

from ppdm_mpi.estimators.classifiers import FederatedClassifier
from ppdm_mpi.estimators.regressors import FederatedRegressor
from ppdm_mpi.estimators.supervised import with_method
from ppdm_mpi.study.model import Model


@with_method("blend")
class BlendClassifier(FederatedClassifier):
    """A committee of the sites' own networks and boosted trees, weighed on held-out rows.

    The parameters are the flags of `ppdm train`. See docs/python.md. After `fit`, `blend_` holds the two
    parts' weights by name, and `S_` and `G_` are as in `CommitteeClassifier`.
    """

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        G = model.predictor.site_weights
        self.blend_, self.S_ = self.summary_["blend"], model.trained.S
        self.G_ = None if G is None else G[:, self._order]


@with_method("blend")
class BlendRegressor(FederatedRegressor):
    """A committee of the sites' own networks and boosted trees for a number, weighed on held-out rows.

    The parameters are the flags of `ppdm train --task regress`. See docs/python.md. After `fit`, `blend_`
    holds the two parts' weights by name, and `S_` and `G_` are as in `CommitteeRegressor`.
    """

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        G = model.predictor.site_weights
        self.blend_, self.S_ = self.summary_["blend"], model.trained.S
        self.G_ = None if G is None else G.reshape(-1)
