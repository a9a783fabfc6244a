import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ppdm_mpi
from ppdm_mpi import (
    CollaborativeDictionary,
    CommitteeClassifier,
    CommitteeRegressor,
    LinearClassifier,
    LinearRegressor,
    PooledRidgeClassifier,
    PooledRidgeRegressor,
    api,
)


def checked_estimators():
    """Each with its defaults, and the supervised ones also with fixed numbers, which is far quicker."""
    yield pytest.param(CollaborativeDictionary(), id="CollaborativeDictionary")
    for kind in (CommitteeClassifier, PooledRidgeClassifier, CommitteeRegressor, PooledRidgeRegressor):
        yield pytest.param(kind(), id=kind.__name__, marks=pytest.mark.slow)
    # The checks' classes can be separated, and then logistic regression has no solution without a penalty.
    for kind in (LinearClassifier, LinearRegressor):
        yield pytest.param(kind(ridge=0.01), id=kind.__name__, marks=pytest.mark.slow)
    for kind in (PooledRidgeClassifier, PooledRidgeRegressor):
        yield pytest.param(kind(sigma=3, ridge=1e-3), id=f"fixed {kind.__name__}")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", list(checked_estimators()))
@pytest.mark.slow
def test_scikit_learns_checks_pass_but_for_a_dict_of_class_weights(estimator):
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    if "class_weight" in estimator.get_params():
        assert "class_weight must be one of" in str(failed.pop("check_class_weight_classifiers"))
    assert not failed
    assert sum(r["status"] == "passed" for r in results) > 30


def test_a_search_over_a_pipeline_passes_each_fold_its_rows_sites():
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), PooledRidgeClassifier(ridge=1e-3))
    search = GridSearchCV(pipeline, {"pooledridgeclassifier__sigma": [0.05, 4.0]}, cv=3, error_score="raise")
    search.fit(X, y, pooledridgeclassifier__sites=np.array(["a", "b", "c"])[np.arange(len(y)) % 3])
    assert search.best_score_ > 0.9
    assert search.best_estimator_[-1].sigma_ == 4.0
    assert search.best_estimator_[-1].sites_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("module", [ppdm_mpi, api])
def test_every_listed_name_exists(module):
    assert [getattr(module, name).__name__ for name in module.__all__] == module.__all__
    assert set(dir(module)) == set(module.__all__) > set()
    assert not hasattr(module, "nothing")


def test_only_the_estimators_import_scikit_learn():
    code = """
import sys, ppdm_mpi
assert "numpy" not in sys.modules
from ppdm_mpi import api, masked_sum
from ppdm_mpi.cli.main import run
run(["--help"]), api.train, api.predict, api.report
assert not {"sklearn", "pandas", "mpi4py"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, timeout=60)
