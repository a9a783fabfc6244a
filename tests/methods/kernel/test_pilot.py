"""The modules of sites that are unlike, or many and small, start from pooled ridge."""

import numpy as np
import pytest

from ppdm_mpi.methods.kernel.committee import pilot
from ppdm_mpi.study import census
from ppdm_mpi.study.model import load_model
from tests import reference
from tests.classifiers import blobs, curved, dealt, error, train, write_csv


@pytest.fixture
def few_sites_count_as_many(monkeypatch):
    monkeypatch.setattr(census, "MANY_SITES", 2)


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_a_module_is_pooled_ridge_plus_ridge_on_its_residuals(few_sites_count_as_many, task):
    X, y = curved(150, task)
    # One site has more rows than landmarks, and the others fewer.
    parts = [slice(0, 90), slice(90, 115), slice(115, 149), slice(149, 150)]
    chosen = {"basis_size": 40, "keep_modules": True, "allow_row_sharing": True}
    trained = train([(X[p], y[p]) for p in parts], task=task, **chosen)
    modules, Z = trained.predictor.modules, trained.predictor.scaler.apply(X)
    Y = np.eye(2)[y] if task == "classify" else ((y - y.mean()) / y.std())[:, None]

    def ridge(part, targets, factor):
        penalty = factor * len(Z) * trained.settings.ridge
        return reference.learned_ridge(Z[part], targets[part], modules[0], penalty, at=Z)

    pooled = ridge(slice(None), Y, 1)
    wanted = [pooled + ridge(part, Y - pooled, pilot.DAMPING) for part in parts]
    np.testing.assert_allclose([module.outputs(Z) for module in modules], wanted, atol=1e-5)
    np.testing.assert_allclose(trained.predictor.rule.weights.sum(axis=0), 1)
    if task == "classify":
        S = [[np.mean(outputs[part].argmax(axis=1) == y[part]) for part in parts] for outputs in wanted]
        np.testing.assert_allclose(trained.S, S)


def test_sites_with_one_class_each_do_as_well_as_pooled_ridge():
    X, y = blobs(3600, classes=4, spread=1.5)
    sites = [(X[:600][y[:600] == c], y[:600][y[:600] == c]) for c in range(4)]
    committee, pooled = (error(train(sites, method=m), X[600:], y[600:]) for m in ("committee", "pooled"))
    assert committee < pooled + 0.01 < 0.25


def test_sites_that_are_alike_get_no_pilot():
    topics = set()
    train(dealt(*blobs(300), 3, "iid", seed=1), {"on_send": lambda message: topics.add(message.topic)})
    assert "committee" in topics and "normal equations" not in topics


@pytest.mark.parametrize("allow_row_sharing", [False, True])
def test_leave_one_out_takes_a_row_out_of_the_pilot_that_all_modules_share(
    few_sites_count_as_many, allow_row_sharing
):
    X, y = curved(760, noise=1e3)
    sites = [(X[site::8], y[site::8]) for site in range(8)]
    chosen = {"basis_size": 300, "ridge": 1e-8, "allow_row_sharing": allow_row_sharing}
    found, pooled = (train(sites, method=name, **chosen).assessment for name in ("committee", "pooled"))
    assert found.error == pytest.approx(pooled.error, abs=0.02)
    assert found.method == "leave-one-out"
    assert found.interval[0] < 0.5 < found.interval[1]


@pytest.mark.slow
def test_coin_flips_get_about_half_wrong_though_one_site_has_most_rows(few_sites_count_as_many, monkeypatch):
    monkeypatch.setattr("ppdm_mpi.study.census.LARGE_ROWS", 100)
    X, y = curved(450, noise=1e3)
    parts = np.split(np.arange(450), [370, 390, 410, 430])
    found = train([(X[part], y[part]) for part in parts], basis_size=200, ridge=1e-8).assessment
    assert found.interval[0] < 0.5 < found.interval[1]


@pytest.mark.mpi
@pytest.mark.slow
def test_ranks_and_a_resumed_run_give_the_model_of_one_process(ppdm, tmp_path):
    X, y = curved(400)
    words = ["train", write_csv(tmp_path / "rows.csv", X, y), "--sites", 34, "--basis-size", 20]
    ppdm(*words, "-o", tmp_path / "one.h5")
    one = load_model(tmp_path / "one.h5")
    for name in ("ranks.h5", "resumed.h5"):
        ppdm(*words, "-o", tmp_path / name, "--checkpoint", tmp_path / "state", ranks=2)
        model = load_model(tmp_path / name)
        np.testing.assert_allclose(model.scores(X), one.scores(X), atol=1e-9)
        assert model.trained.assessment.error == one.trained.assessment.error
