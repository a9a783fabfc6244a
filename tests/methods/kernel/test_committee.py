import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

from ppdm_mpi.errors import FederationError
from ppdm_mpi.methods.kernel import learner
from ppdm_mpi.methods.kernel.committee import mutual_validation
from tests import reference
from tests.classifiers import EXACT, blobs, bundled, dealt, error, train, train_all

FIXED = {"sigma": 3.0, "ridge": 1e-3, "meta_ridge": 6.0}


def standardised(sites):
    scale = reference.standardiser(np.concatenate([X for X, _ in sites]))
    return scale, [(scale(X), y) for X, y in sites]


def test_exact_modules_equal_kernel_ridge():
    sites = dealt(*bundled("vehicle"), 6)
    modules = train(sites, **EXACT, **FIXED).predictor.modules
    for module, (X, y) in zip(modules, standardised(sites)[1], strict=True):
        peer = KernelRidge(alpha=len(X) * 1e-3, kernel="rbf", gamma=1 / 18).fit(X, np.eye(4)[y])
        np.testing.assert_allclose(module.weights, peer.dual_coef_, atol=1e-9)
        np.testing.assert_allclose(module.centres, X, atol=1e-12)


@pytest.mark.parametrize("divisor", ["class", "total"])
@pytest.mark.parametrize("modules", ["exact", "basis"])
def test_s_g_and_scores_equal_the_papers_equations(modules, divisor):
    X, y = bundled("glass")
    trained = train(dealt(X, y, 7), modules=modules, allow_row_sharing=True, divisor=divisor, **FIXED)
    (scale, sites), Z = standardised(dealt(X, y, 7)), trained.predictor.network.centres
    if modules == "exact":
        naive = [reference.exact_module(X, np.eye(6)[y], 3, 1e-3) for X, y in sites]
    else:
        naive = [reference.basis_module(X, np.eye(6)[y], Z, 3, 1e-3 * len(X)) for X, y in sites]
    S, G, committee = reference.committee(sites, naive, 6, 6.0, divisor)
    assert not np.allclose(S, S.T)
    np.testing.assert_allclose(trained.S, S, atol=1e-15)
    np.testing.assert_allclose(trained.predictor.rule.weights, G, atol=1e-14)
    np.testing.assert_allclose(trained.predictor.scores(X), committee(scale(X)), atol=1e-9)


@pytest.mark.parametrize("chosen", [EXACT, {"basis_size": 500}])
def test_s_counts_the_rows_beyond_the_sample_too(monkeypatch, chosen):
    monkeypatch.setattr(learner, "MOST_SAMPLE_ROWS", 100)
    raw = dealt(*blobs(4500), 2, "iid")
    trained, (scale, _) = train(raw, **chosen, **FIXED, keep_modules=True), standardised(raw)
    S = [
        [np.mean((reference.kernel(scale(X), f.centres, 3) @ f.weights).argmax(axis=1) == y) for X, y in raw]
        for f in trained.predictor.modules
    ]
    np.testing.assert_allclose(trained.S, S, atol=1e-15)
    X = raw[0][0]
    np.testing.assert_array_equal(
        trained.predictor.predictions(X), trained.predictor.scores(X).argmax(axis=1)
    )


def test_validation_errors_leave_each_row_out_of_its_own_module():
    raw = dealt(*blobs(90), 4)
    trained, sites = train(raw, **EXACT, **FIXED), standardised(raw)[1]
    modules = [reference.exact_module(X, np.eye(3)[y], 3, 1e-3) for X, y in sites]
    wrong = np.zeros(2)
    for i, (X, y) in enumerate(sites):
        outputs, ridge = np.array([f(X) for f in modules]), 1e-3 * len(X) / (len(X) - 1)
        outputs[i] = reference.left_out(X, lambda k: reference.exact_module(X[k], np.eye(3)[y[k]], 3, ridge))  # noqa: B023
        scores = np.einsum("inc,ic->nc", outputs, trained.predictor.rule.weights)
        votes = np.eye(3)[outputs.argmax(axis=2)].sum(axis=0)
        wrong += [np.sum(found.argmax(axis=1) != y) for found in (scores, votes)]
    assert [trained.assessment.error, trained.assessment.vote_error] == pytest.approx(wrong / 90)


@settings(max_examples=12)
@given(st.integers(1, 14), st.integers(0, 1000), st.sampled_from(["basis", "exact"]))
def test_the_order_of_arrival_changes_nothing(count, shuffle, modules):
    X, y = blobs(120)
    chosen = {"modules": modules, "allow_row_sharing": True, "basis_size": 20, **FIXED}
    first, second = (train(dealt(X, y, count), {"shuffle": seed}, **chosen) for seed in (None, shuffle))
    np.testing.assert_array_equal(first.S, second.S)
    np.testing.assert_array_equal(first.predictor.scores(X), second.predictor.scores(X))


@pytest.mark.parametrize("shuffle", range(3))
def test_a_site_is_sent_few_modules_before_it_rates_them(monkeypatch, shuffle):
    monkeypatch.setattr(mutual_validation, "BATCH", 3)
    held, most = np.zeros(30, int), np.zeros(30, int)

    def watch(message):
        if message.topic == mutual_validation.RATE.topic:
            held[message.to] += message.kind == "module"
            held[message.sender] -= message.kind == "rate"
            np.maximum(most, held, out=most)

    train(dealt(*blobs(200), 30), {"on_send": watch, "shuffle": shuffle}, basis_size=10, **FIXED)
    assert 3 <= most.max() <= 6
    assert not held.any()


@pytest.mark.parametrize("chosen", [{}, EXACT, {"method": "pooled"}])
def test_awkward_sites_and_columns_work(chosen):
    X, y = blobs(200, spread=3)
    X = np.c_[X, np.full(200, 7.0), X[:, 0]]
    picks = [np.arange(5), np.flatnonzero(y == 0), np.flatnonzero(y != 1), [9], [4] * 8, np.arange(100)]
    assert error(train([(X[pick], y[pick]) for pick in picks], **chosen), X, y) < 0.05


@pytest.mark.parametrize("chosen", [{}, EXACT, {"method": "pooled"}])
def test_constant_features_alone_give_the_larger_class(chosen):
    y = (np.arange(40) % 4 > 0).astype(int)
    assert error(train(dealt(np.ones((40, 2)), y, 3, "iid"), **chosen), np.ones((40, 2)), y) == 0.25


def test_every_site_can_get_a_classifier_of_modules():
    X, y = blobs(60)
    assert train_all(dealt(X, y, 3), **EXACT, **FIXED)[2].predictor is None
    first, _, last = train_all(dealt(X, y, 3), everywhere=True, **EXACT, **FIXED)
    np.testing.assert_array_equal(first.predictor.scores(X), last.predictor.scores(X))


def test_a_singular_meta_system_names_the_remedy():
    with pytest.raises(FederationError, match="Raise --meta-ridge to about 4"):
        train(dealt(*blobs(80, spread=30), 4, "iid"), sigma=1, ridge=1e-3, meta_ridge=1e-20)


@pytest.mark.slow
def test_defaults_beat_the_paper_and_voting_on_vehicle():
    (X, y), errors = bundled("vehicle"), []
    for seed in range(4):
        test = np.random.default_rng(seed).random(len(y)) < 0.3
        trained = train(dealt(X[~test], y[~test], 10, seed=seed), keep_modules=True)
        vote = 1 - trained.predictor.module_hits(X[test], y[test])[-1] / test.sum()
        errors.append([error(trained, X[test], y[test]), vote])
    committee, vote = np.mean(errors, axis=0)
    assert committee < min(0.254, vote)
