import numpy as np
import pytest

from ppdm_mpi.errors import FederationError
from ppdm_mpi.methods.kernel.committee.combiners import COMBINERS, check_combiner
from ppdm_mpi.methods.kernel.predictor import module_outputs
from ppdm_mpi.options import declared
from ppdm_mpi.study.settings import Settings
from tests import reference
from tests.classifiers import EXACT, blobs, dealt, error, train

FIXED = {"sigma": 2.0, "ridge": 1e-2}


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("combiner", COMBINERS)
def test_the_classifier_is_its_rule_applied_to_its_modules(combiner, count):
    X, y = blobs(200, spread=2)
    trained = train(
        dealt(X, y, count),
        combiner=combiner,
        keep_modules=True,
        allow_row_sharing=True,
        basis_size=30,
        **FIXED,
    )
    classifier, scaled = trained.predictor, trained.predictor.scaler.apply(X)
    outputs = np.stack(
        [reference.kernel(scaled, f.centres, 2) @ f.weights for f in classifier.modules], axis=1
    )
    np.testing.assert_allclose(classifier.scores(X), classifier.rule.scores(scaled, outputs), atol=1e-9)
    assert error(trained, X, y) < 0.15
    assert set(COMBINERS) == set(declared(Settings)["combiner"].values.words)


def left_out_outputs(trained, sites):
    """All modules' outputs at all rows, with each row left out of its own site's module."""
    parts = []
    for i, (X, y) in enumerate(sites):
        X, Y, ridge = trained.predictor.scaler.apply(X), np.eye(3)[y], 1e-2 * len(X) / (len(X) - 1)
        parts.append(module_outputs(trained.predictor.modules, X))
        parts[i][:, i] = reference.left_out(X, lambda k: reference.exact_module(X[k], Y[k], 2, ridge))  # noqa: B023
    return np.concatenate(parts), np.eye(3)[np.concatenate([y for _, y in sites])]


def test_stacking_is_ridge_regression_on_left_out_outputs():
    sites = dealt(*blobs(90), 4)
    trained = train(sites, combiner="stacking", **EXACT, **FIXED)
    outputs, Y = left_out_outputs(trained, sites)
    F, G = outputs.reshape(90, 12), trained.predictor.rule.weights.reshape(12, 3)
    # At a ridge solution the gradient of the squared error is a positive multiple of the weights.
    gradient = F.T @ (Y - F @ G)
    penalty = np.vdot(gradient, G) / np.vdot(G, G)
    assert penalty > 0.01
    np.testing.assert_allclose(gradient, penalty * G, atol=1e-8)


def test_constrained_weights_are_convex_and_beat_the_average():
    sites = dealt(*blobs(150), 6)
    trained = train(sites, combiner="constrained", **EXACT, **FIXED)
    (outputs, Y), w = left_out_outputs(trained, sites), trained.predictor.rule.weights[:, 0]
    assert w.min() >= 0 and w.sum() == pytest.approx(1)
    assert np.square(outputs.transpose(0, 2, 1) @ w - Y).sum() < np.square(outputs.mean(axis=1) - Y).sum()


def test_per_class_solves_one_system_for_each_class():
    sites = dealt(*blobs(240), 4, "iid")
    classifier = train(sites, combiner="per-class", meta_ridge=4, **EXACT, **FIXED).predictor
    hits = np.array([[classifier.module_hits(X[y == c], y[y == c])[:-1] for X, y in sites] for c in range(3)])
    counts = np.array([np.bincount(y) for _, y in sites])
    for c in range(3):
        wanted = np.linalg.solve(hits[c].T / counts[:, c] + 4 * np.eye(4), hits[c].diagonal() / 80)
        np.testing.assert_allclose(classifier.rule.weights[:, c], wanted)


def test_nearness_rescues_sites_that_are_clusters():
    X = np.random.default_rng(0).uniform(0, 4, (1600, 2))
    y = X.astype(int).sum(axis=1) % 2
    sites = dealt(X[:1000], y[:1000], 6, "clusters")
    near, even = (train(sites, combiner=name, sigma=0.7, ridge=1e-6, **EXACT) for name in ("nearest", "rn"))
    assert error(near, X[1000:], y[1000:]) < 0.1 < 0.2 < error(even, X[1000:], y[1000:])


def test_no_centroid_of_a_few_rows_is_released():
    X, y = blobs(44)
    sites = [(X[:20], y[:20]), (X[20:24], y[20:24]), (X[24:], y[24:])]
    assert train(sites, combiner="nearest", **EXACT, **FIXED).predictor.rule.members.tolist() == [0, 2]
    with pytest.raises(FederationError, match="at least 30 rows"):
        train(sites, {"min_rows": 30}, combiner="nearest", **EXACT, **FIXED)


def test_combiners_with_huge_sums_are_refused():
    check_combiner("stacking", 75, 6)
    with pytest.raises(FederationError, match="--combiner rn"):
        check_combiner("stacking", 1000, 2)


@pytest.mark.parametrize("combiner", COMBINERS)
def test_no_combiner_finds_skill_in_noise(combiner):
    sites = dealt(*blobs(160, classes=2, spread=0), 8, "iid")
    assert train(sites, combiner=combiner, sigma=100, ridge=1e-2, **EXACT).assessment.error > 0.35
