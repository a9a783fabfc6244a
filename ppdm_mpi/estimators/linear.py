"""`ppdm train --method linear` as scikit-learn estimators."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.estimators.classifiers import FederatedClassifier
from ppdm_mpi.estimators.regressors import FederatedRegressor
from ppdm_mpi.estimators.supervised import with_method
from ppdm_mpi.methods.linear.predictor import LinearModel
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.study.model import Model


@with_method("linear")
class LinearClassifier(FederatedClassifier):
    """Logistic or multinomial regression from summed statistics, as if the rows had been pooled.

    The parameters are the flags of `ppdm train --method linear`. See docs/python.md.

    After `fit`, `coefficients_` holds each term's estimate, standard error, interval and odds ratio. `coef_`
    (C, T) and `intercept_` (C,) give `decision_function` from the encoded features `terms_`. With two classes
    they have one row, for the second class against the first, while `coefficients_` is for `positive`.
    """

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        estimates = by_term(model)[:, self._order]
        if len(self.classes_) == 2:
            estimates = estimates[:, 1:] - estimates[:, :1]
        self.intercept_, self.coef_ = estimates[0], estimates[1:].T
        self.terms_, self.coefficients_ = terms_of(model), self.summary_["coefficients"]


@with_method("linear")
class LinearRegressor(FederatedRegressor):
    """Least squares, or with `task="count"` Poisson regression, as if the rows had been pooled.

    The parameters are the flags of `ppdm train --task regress --method linear`. See docs/python.md.

    After `fit`, `coefficients_` holds each term's estimate, standard error and interval. `coef_` (T,) and
    `intercept_` give the prediction from `terms_`, or for a count the logarithm of its rate.
    """

    task: str = "regress"

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        estimates = by_term(model)[:, 0]
        self.intercept_, self.coef_ = float(estimates[0]), estimates[1:]
        self.terms_, self.coefficients_ = terms_of(model), self.summary_["coefficients"]


def terms_of(model: Model) -> list[str]:
    """The encoded features, or the columns of the formula."""
    assert isinstance(model.predictor, LinearModel)
    return model.predictor.names(model.schema.features)


def by_term(model: Model) -> Floats:
    """The intercepts and then each term's weights, (1 + T, outputs). A reference has zeros."""
    fit = model.predictor
    assert isinstance(fit, LinearModel)
    estimates = np.zeros((1 + len(fit.deviations), fit.estimates.shape[1]))
    estimates[[0, *(1 + fit.terms)]] = fit.estimates
    return estimates if fit.reference is None else np.insert(estimates, fit.reference, 0.0, axis=1)
