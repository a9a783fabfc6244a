import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge

from ppdm_mpi import CommitteeRegressor, InputError, PooledRidgeRegressor, load

FIXED = {"sigma": 2.0, "ridge": 1e-3}
METHODS = {"committee": CommitteeRegressor, "pooled": PooledRidgeRegressor}


def stays(rows=240, seed=0):
    """Numbers, a category and gaps, and a cost far from 0 whose noise has the deviation 20."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(20, 80, rows), "ward": rng.choice(["east", "west"], rows)})
    X["dose"] = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows))
    cost = 5000 + 100 * np.sin(X.age / 10) + 150 * (X.ward == "east") + rng.normal(0, 20, rows)
    return X.round(2), cost.round(2).rename("cost")


def test_a_lone_exact_module_is_kernel_ridge_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = 40 + 7 * np.sin(X[:, 0]) + X[:, 1]
    model = CommitteeRegressor(modules="exact", allow_row_sharing=True, combiner="average", **FIXED).fit(X, y)
    Z = (X - X.mean(0)) / X.std(0)
    reference = KernelRidge(alpha=60e-3, kernel="rbf", gamma=1 / 8).fit(Z, y - y.mean())
    assert_allclose(model.predict(X), reference.predict(Z) + y.mean(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_an_estimator_and_the_commands_give_one_model_that_holds_on_new_rows(method, ppdm, tmp_path):
    (X, y), (new, truth), data = stays(), stays(seed=1), tmp_path / "all.csv"
    X.assign(cost=y).to_csv(data, index=False)
    new.to_csv(tmp_path / "new.csv", index=False)
    model = METHODS[method]().fit(X, y, sites=3)
    model.save(tmp_path / "python.h5")
    flags = ["--task", "regress", "--method", method, "--sites", 3, "-o", tmp_path / "command.h5"]
    assert "RMSE" in ppdm("train", data, *flags).stdout

    expected = model.predict(new)
    assert expected.shape == (240,) and np.sqrt(np.mean((expected - truth) ** 2)) < 30
    assert abs(model.validation_error_ - (1 - model.score(new, truth))) < 0.05
    for name in ("python.h5", "command.h5"):
        loaded = load(tmp_path / name)
        assert type(loaded) is type(model)
        assert_allclose(loaded.predict(new), expected, rtol=1e-6)
        printed = pd.read_csv(io.StringIO(ppdm("predict", tmp_path / name, tmp_path / "new.csv").stdout))
        assert_allclose(printed["prediction"], expected, rtol=1e-6)
    assert clone(loaded).fit(X, y, sites=3).score(new, truth) > 0.9


def test_a_committee_s_scores_are_bounded_and_its_units_do_not_matter():
    X, y = stays(90)
    model = CommitteeRegressor(**FIXED).fit(X, y, sites=3)
    assert model.S_.shape == (3, 3) and ((model.S_ >= 0) & (model.S_ <= 1)).all() and model.G_.shape == (3,)
    tiny = clone(model).fit(X, (y - 5000) * 1e-9, sites=3)
    assert_allclose(tiny.predict(X) * 1e9 + 5000, model.predict(X), rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (None, "y is None"),
        (["low", "high"] * 10, "must hold numbers"),
        ([1.0, np.nan] * 10, "NaN or infinity"),
        ([1.0, 2.0], "20 rows, but y has 2"),
    ],
)
def test_bad_targets_are_refused(y, cause):
    with pytest.raises(InputError, match=cause):
        PooledRidgeRegressor().fit(stays(20)[0], y)


def test_a_committee_cannot_be_private():
    with pytest.raises(InputError, match=r"each would need all the noise\. Use PooledRidgeRegressor"):
        CommitteeRegressor(epsilon=1).fit(*stays(20))


def test_options_for_classes_are_no_parameters():
    assert not {"class_weight", "divisor", "task", "method"} & CommitteeRegressor().get_params().keys()
