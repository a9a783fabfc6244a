import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdm_mpi.methods.kernel.networks.basis import SumForm
from ppdm_mpi.methods.kernel.pooled import solvers
from ppdm_mpi.methods.kernel.sizes import default_basis_size
from ppdm_mpi.study.settings import Settings
from tests import reference
from tests.classifiers import blobs, bundled, dealt, train, train_all


def centralised(trained, X, y, weights=None):
    chosen, scaled = trained.settings, reference.standardiser(X)(X)
    Z, Y = trained.predictor.network.centres, np.eye(y.max() + 1)[y]
    return reference.basis_module(scaled, Y, Z, chosen.sigma, len(X) * chosen.ridge, weights)(scaled)


@settings(max_examples=12)
@given(st.integers(2, 20), st.sampled_from(["paper", "iid", "dirichlet", "clusters"]), st.integers(0, 9))
@pytest.mark.slow
def test_any_split_gives_the_centralised_model_and_the_same_tuning(count, scheme, seed):
    X, y = bundled("glass")
    whole, split = (
        train([(X, y)], method="pooled", kernel="gaussian"),
        train_all(
            dealt(X, y, count, scheme, seed), method="pooled", kernel="gaussian", allow_row_sharing=True
        ),
    )
    assert split[-1].settings == whole.settings
    np.testing.assert_allclose(split[-1].predictor.scores(X), centralised(whole, X, y), atol=1e-6)


@pytest.mark.parametrize("graph", ["cycle", "inverse-chord", "random-regular"])
@pytest.mark.parametrize("method", ["pooled", "committee"])
@pytest.mark.slow
def test_a_model_is_the_same_on_every_graph(graph, method):
    X, y = blobs(100)
    # Tuning takes hundreds of sums, and each takes many rounds on these graphs.
    chosen = {} if (graph, method) == ("random-regular", "committee") else {"sigma": 3, "ridge": 1e-3}
    first, second = (
        train(dealt(X, y, 7), run, method=method, basis_size=12, **chosen) for run in ({}, {"graph": graph})
    )
    np.testing.assert_array_equal(first.predictor.scores(X), second.predictor.scores(X))


@pytest.mark.parametrize(("sigma", "form"), [(1, "single"), (2.2, "single"), (5, "double"), (60, "whitened")])
def test_sites_refine_or_fall_back_together(monkeypatch, sigma, form):
    monkeypatch.setattr(solvers, "forms_for", lambda *given: list(SumForm))
    (X, y), topics = blobs(2000, features=6), set()
    run = {"on_send": lambda message: topics.add(message.topic)}
    trained = train(dealt(X, y, 3), run, method="pooled", sigma=sigma, ridge=1e-12, basis_size=120)
    assert trained.sum_form == form
    assert ("residuals" in topics) == (sigma in (2.2, 5))
    assert np.std(trained.predictor.scores(X) - centralised(trained, X, y)) < (
        1e-3 if form == "single" else 1e-5
    )


def test_balanced_weights_equal_the_reference_and_raise_the_rare_recall():
    rng = np.random.default_rng(0)
    y = (rng.random(600) < 0.08).astype(int)
    X = rng.normal(size=(600, 3)) + 0.7 * y[:, None]
    plain, balanced = (
        train(dealt(X, y, 4), method="pooled", class_weight=w, kernel="gaussian") for w in (None, "balanced")
    )
    np.testing.assert_allclose(
        balanced.predictor.scores(X), centralised(balanced, X, y, 300 / np.bincount(y)[y]), atol=1e-6
    )
    recall = [trained.predictor.scores(X[y == 1]).argmax(axis=1).mean() for trained in (plain, balanced)]
    assert recall[0] < 0.4 < 0.65 < recall[1]


@given(st.integers(2, 10**7), st.integers(1, 5000))
def test_the_default_basis_is_at_most_half_the_rows(rows, sites):
    assert 1 <= default_basis_size(Settings("pooled"), rows, 900, sites) <= rows / 2


def test_a_large_basis_is_lowered_with_a_warning():
    sites, warnings = dealt(*blobs(96), 3, "iid"), []
    run, fixed = {"on_warning": warnings.append}, {"method": "pooled", "sigma": 2, "ridge": 1e-3}
    assert train(sites, run, basis_size=12, **fixed).settings.basis_size == 12 and not warnings
    assert train(sites, run, basis_size=60, **fixed).settings.basis_size == 64 // 5
    assert "lowered from 60 to 12" in warnings[0]
    assert train(sites, basis_size=60, allow_row_sharing=True, **fixed).settings.basis_size == 60
