"""The default model: a Laplace kernel on learned columns, in a learned metric, with an additive part."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ppdm_mpi.errors import FederationError
from ppdm_mpi.methods.kernel.tuning import laplace
from tests import reference
from tests.classifiers import EXACT, blobs, curved, dealt, error, train, train_all

SMALL = {"basis_size": 40}


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_pooled_is_ridge_on_the_pooled_rows_up_to_its_calibration(task):
    X, y = curved(300, task)
    X[::7, 1] = np.nan
    trained = train(dealt(X, y, 3, "iid"), method="pooled", task=task, **SMALL)
    model, network = trained.predictor, trained.predictor.network
    Y = np.eye(2)[y] if task == "classify" else ((y - y.mean()) / y.std())[:, None]
    wanted = reference.learned_ridge(model.scaler.apply(X), Y, network, 300 * trained.settings.ridge)
    found = model.scores(X)
    if task == "classify":
        np.testing.assert_allclose(found - found.mean(axis=0), wanted - wanted.mean(axis=0), atol=1e-6)
    else:
        slope = np.vdot(found - y.mean(), wanted) / np.vdot(wanted, wanted) / y.std()
        np.testing.assert_allclose(found, y.mean() + slope * y.std() * wanted, atol=1e-6)
        assert slope == pytest.approx(1, abs=0.15)


def test_a_committee_for_a_number_follows_the_papers_equations_with_clipped_r2():
    X, y = curved(150, "regress")
    y[:30] = -y[:30]
    sites = [(X[part], y[part]) for part in (slice(30), slice(30, 80), slice(80, 150))]
    trained = train(sites, task="regress", sigma=2, ridge=1e-2, meta_ridge=3, **EXACT)
    scale = reference.standardiser(X)
    parts = [(scale(rows), ((labels - y.mean()) / y.std())[:, None]) for rows, labels in sites]
    modules = [reference.exact_module(rows, Y, 2, 1e-2) for rows, Y in parts]
    S = np.array([[max(0, 1 - np.square(f(rows) - Y).mean()) for rows, Y in parts] for f in modules])
    G = np.linalg.solve(S + 3 * np.eye(3), S.diagonal() * [30, 50, 70])
    wanted = y.mean() + y.std() * sum(g * f(scale(X)) for g, f in zip(G / G.sum(), modules, strict=True))
    assert S[0, 1] == 0
    np.testing.assert_allclose(trained.S, S, atol=1e-9)
    np.testing.assert_allclose(trained.predictor.scores(X), wanted, atol=1e-8)


@pytest.mark.parametrize("method", ["committee", "pooled"])
def test_the_model_does_not_depend_on_column_order_units_graph_or_arrival(method):
    X, y = curved(150)
    X = np.c_[X, X[:, 0] > 0.5]
    X[::9, 2] = np.nan
    order, units = [4, 2, 6, 0, 5, 1, 3], 10.0 ** np.arange(-3, 4)
    wanted = train(dealt(X, y, 4, "iid"), method=method, basis_size=20).predictor.scores(X)
    other = X[:, order] * units + 50
    found = train(dealt(other, y, 4, "iid"), {"graph": "cycle", "shuffle": 1}, method=method, basis_size=20)
    np.testing.assert_allclose(found.predictor.scores(other), wanted, atol=1e-6)


def test_pooled_does_not_depend_on_where_the_rows_lie_and_every_site_gets_it():
    X, y = curved(150)
    wanted = train([(X, y)], method="pooled", basis_size=20).predictor.scores(X)
    for trained in train_all(dealt(X, y, 3), method="pooled", basis_size=20, allow_row_sharing=True):
        np.testing.assert_allclose(trained.predictor.scores(X), wanted, atol=1e-7)


def spoiled(X, fault):
    X, rng = X.copy(), np.random.default_rng(1)
    if fault == "skewed":
        X[:, 0] = np.exp(10 + 2 * X[:, 0])
    if fault == "bad cell":
        X[5, 0] = 1e30
    if fault == "idle columns":
        X = np.c_[X, rng.normal(size=(len(X), 50))]
    if fault == "rare levels":
        X = np.c_[X, np.eye(90)[rng.integers(0, 90, len(X))]]
    return X


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["skewed", "bad cell", "idle columns", "rare levels"])
def test_faults_of_real_tables_cost_little(fault):
    X, y = curved(3000)
    X = spoiled(X, fault)
    trained = train(dealt(X[:1000], y[:1000], 3, "iid"), basis_size=150)
    assert error(trained, X[1000:], y[1000:]) < 0.13
    assert set(trained.predictor.importance().argsort()[-3:]) <= {0, 1, 2, 3}


def test_a_gap_that_tells_the_class_is_used():
    X, y = blobs(400, classes=2, spread=0)
    X[y == 1, 0] = np.nan
    assert error(train(dealt(X[:200], y[:200], 2, "iid"), **SMALL), X[200:], y[200:]) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("method", ["committee", "pooled"])
def test_risks_of_a_rare_outcome_rank_well_and_have_the_right_mean(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(23_000, 5))
    risk = 1 / (1 + np.exp(4.5 - X[:, 0] - 0.7 * X[:, 1]))
    y = (rng.random(len(X)) < risk).astype(int)
    sites = dealt(X[:3000], y[:3000], 3, "iid")
    model = train(sites, method=method, basis_size=100).predictor
    found = model.probabilities(model.scores(X[3000:]))[:, 1]
    assert roc_auc_score(y[3000:], found) > roc_auc_score(y[3000:], risk[3000:]) - 0.05
    assert found.mean() == pytest.approx(y[:3000].mean(), rel=0.15)


@pytest.mark.parametrize(("telling", "shift"), [(300, 0.5), (6, 2.0)])
@pytest.mark.slow
def test_wide_data_gets_a_few_directions(telling, shift):
    X, y = blobs(400, 1500, classes=2, spread=0)
    X[:, :telling] += shift * y[:, None]
    trained = train(dealt(X[:100], y[:100], 2, "iid"), **SMALL)
    assert error(trained, X[100:], y[100:]) < 0.05 and trained.predictor.network.centres.shape[1] < 8
    assert trained.predictor.importance()[:telling].sum() > 0.4


@pytest.mark.slow
def test_a_number_is_predicted_from_wide_data_at_its_own_scale():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 300))
    y = 50 + 10 * X[:, 0] + rng.normal(size=400)
    found = train(dealt(X[:100], y[:100], 2, "iid"), task="regress", **SMALL).predictor.scores(X[100:])
    assert np.std(found[:, 0] - y[100:]) < np.std(y) / 2


@pytest.mark.parametrize("chosen", [{"combiner": "nearest", "keep_modules": True}, EXACT])
@pytest.mark.slow
def test_the_laplace_kernel_serves_models_that_consist_of_modules(chosen):
    X, y = blobs(300, spread=3)
    trained = train(dealt(X[:120], y[:120], 2, "iid"), kernel="laplace", basis_size=20, **chosen)
    assert max(error(trained, X[120:], y[120:]), trained.assessment.error) < 0.05


def test_a_large_run_assesses_a_sample_of_the_fold_that_its_design_left_out(monkeypatch):
    monkeypatch.setattr("ppdm_mpi.study.census.LARGE_ROWS", 500)
    monkeypatch.setattr(laplace, "TRAINING_ROWS", 300)
    X, y = curved(4000)
    trained = train(dealt(X[:2000], y[:2000], 3, "iid"), method="pooled", **SMALL)
    found = trained.assessment
    assert found.method == "leave-one-out" and found.rows == pytest.approx(400, abs=50)
    assert found.interval[0] < error(trained, X[2000:], y[2000:]) < found.interval[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_any_small_odd_table_gives_finite_scores_and_a_figure(seed):
    rng = np.random.default_rng(seed)
    n, d, task = rng.choice([9, 17, 26, 45, 90]), rng.choice([1, 3, 40]), rng.choice(["classify", "regress"])
    X = rng.choice([-1e12, 1e-9, 1.0], d) * rng.lognormal(size=(n, d)).round(rng.choice([-1, 0, 6]))
    y = (
        X[:, 0] + np.arange(n)
        if task == "regress"
        else np.r_[0, 3, rng.choice(4, n - 2, p=[0.85, 0, 0.1, 0.05])]
    )
    methods = [{}, {"method": "pooled"}, EXACT, {"combiner": "stacking"}, {"combiner": "constrained"}]
    chosen = methods[seed % 5] | {"task": task, "kernel": "gaussian" if seed % 3 == 0 else "laplace"}
    if chosen["kernel"] == "laplace":
        X[rng.random(X.shape) < rng.choice([0, 0.1, 0.8])] = np.nan
    parts = np.split(np.arange(n), [1, 3][: seed % 4])
    groups = [part // 2 for part in parts] if n > 30 and seed % 2 else None
    chosen["allow_row_sharing"] = True  # sites of one and two rows
    trained = train([(X[part], y[part]) for part in parts], groups=groups, assess=True, **chosen)
    low, high = trained.assessment.interval
    assert (
        np.isfinite(trained.predictor.scores(X)).all() and 0 <= low <= trained.assessment.error <= high <= 1
    )


def test_a_handful_of_rows_trains_without_folds():
    X, y = blobs(24, classes=2, spread=5)
    trained = train(dealt(X, y, 2, "iid"))
    # Twelve isolable rows allow two features.
    assert trained.assessment.method == "leave-one-out" and error(trained, X, y) < 0.2


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"task": "regress"}, "the same label"),
        ({"task": "regress", "class_weight": "balanced"}, "--class-weight needs classes"),
        ({"task": "regress", "combiner": "per-class"}, "--combiner per-class needs classes"),
        ({"kernel": "laplace", "scaling": "common"}, "--scaling does not apply"),
    ],
)
def test_what_cannot_be_learned_is_refused(chosen, message):
    with pytest.raises(FederationError, match=message):
        train([(blobs(30)[0], np.ones(30))], **chosen)
