"""Trees for survival and for counts, where a linear model can find nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppdm_mpi import CoxTreesRegressor, TreesRegressor, load
from ppdm_mpi.outcomes.number.count import Count
from ppdm_mpi.outcomes.survival.outcome import Hazard
from ppdm_mpi.outcomes.targets import Number

pytestmark = pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")
RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 3000, 4))


def risk(X):
    return 1.5 * (np.abs(X[:, 0]) > 0.8) + 0.8 * (X[:, 1] ** 2 > 0.5) - 1


@pytest.mark.parametrize("target", [Hazard(share=0.5), Count(label=Number(2.0, 1.0))])
def test_the_gradients_are_those_of_the_loss(target):
    scores, y = X[:30, :1], np.rint(3 * X[:30, 1])
    y = np.abs(y) if isinstance(target, Count) else y
    slopes = [
        (target.loss(scores + d, y) - target.loss(scores - d, y)) / 2e-5 for d in 1e-5 * np.eye(30)[..., None]
    ]
    assert_allclose(target.derivatives(scores, y)[0], slopes, atol=1e-5)


@pytest.mark.slow
def test_survival_comes_near_the_truth(tmp_path):
    event, end = np.random.default_rng(1).exponential(np.exp(-risk(X))), np.linspace(0.1, 3, len(X))
    y = np.column_stack([np.minimum(event, end), event < end])
    CoxTreesRegressor().fit(X, y, sites=3).save(tmp_path / "m.h5")
    model = load(tmp_path / "m.h5")
    truth = np.exp(-np.outer(np.exp(risk(NEW)), [0.5, 1]))
    assert np.abs(model.predict_survival(NEW, [0.5, 1]) - truth).mean() < 0.07
    assert 0.68 < model.summary_["validation"]["concordance"] < 0.75


@pytest.mark.slow
@pytest.mark.parametrize("mean", [0.3, 20])
def test_expected_counts_come_near_the_truth(mean):
    y = np.random.default_rng(1).poisson(mean * np.exp(risk(X)))
    found, truth = TreesRegressor(task="count").fit(X, y, sites=3).predict(NEW), mean * np.exp(risk(NEW))
    assert np.square(found - truth).mean() < 0.25 * truth.var()
    assert found.mean() == pytest.approx(truth.mean(), rel=0.06)
