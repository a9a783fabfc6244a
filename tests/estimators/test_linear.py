import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression

from ppdm_mpi import InputError, LinearClassifier, LinearRegressor, load

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3)) * [1, 10, 0.1] + [0, 50, 0]
SIGNAL = X @ [1, 0.05, -4] + RNG.logistic(size=300)


def test_the_regressor_is_least_squares_on_the_pooled_rows(tmp_path):
    LinearRegressor().fit(X, SIGNAL, sites=3).save(tmp_path / "model.h5")
    model, reference = load(tmp_path / "model.h5"), LinearRegression().fit(X, SIGNAL)
    assert type(model) is LinearRegressor
    assert_allclose([model.intercept_, *model.coef_], [reference.intercept_, *reference.coef_], rtol=1e-6)
    assert_allclose([model.coefficients_[term]["estimate"] for term in model.terms_], model.coef_)


@pytest.mark.parametrize("labels", [[2, 10], ["b", "C"], ["10", "2"], [30, 4, 100]])
def test_the_classifier_is_logistic_regression_in_the_order_of_its_classes(labels):
    y = np.array(labels)[np.digitize(SIGNAL, [2.5, 4][: len(labels) - 1])]
    model = LinearClassifier().fit(X, y, sites=3)
    reference = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10).fit(X, y)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)
    assert_allclose((X @ model.coef_.T + model.intercept_).squeeze(), model.decision_function(X), atol=1e-9)


def test_a_threshold_moves_the_decision_for_the_positive_class():
    model = LinearClassifier(threshold=0.2).fit(X, SIGNAL > 2.5, sites=3)
    risk = model.predict_proba(X)[:, 1]
    assert_array_equal(model.predict(X), risk >= 0.2)
    assert_array_equal(model.set_params(positive=False).predict(X), 1 - risk < 0.2)
    with pytest.raises(InputError, match="positive must be one of the classes"):
        model.set_params(positive="ill").predict(X)
