import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from ppdm_mpi.federation.releases import UNLIMITED
from ppdm_mpi.methods.kernel.tuning import gaussian_search, trials
from tests import reference
from tests.classifiers import EXACT, GAUSSIAN, all_rows, blobs, dealt, error, train
from tests.helpers import federate

METHODS = [GAUSSIAN, EXACT, {"method": "pooled", **GAUSSIAN}]


@pytest.mark.parametrize("kind", ["basis", "exact", "pooled"])
def test_trials_score_naive_leave_one_out_outputs(monkeypatch, kind):
    async def unsummed(fed, scores, rows):
        return scores[1]

    monkeypatch.setattr(trials, "summed_loss", unsummed)
    (X, y), Z = blobs(45), blobs(12, seed=1)[0]
    Y, parts, penalties = np.eye(3)[y], [slice(0, 8), slice(8, 25), slice(25, 45)], np.array([5, 0.2])

    def program(fed):
        part = parts[fed.site.index]
        rows = all_rows(X[part], y[part], [1, 1, 1])
        if kind == "pooled":
            return trials.PooledTrial(fed, rows, Z, penalties, UNLIMITED)(1.5)
        points, own = (X, part) if kind == "exact" else (Z, None)
        return trials.CommitteeTrial(
            fed, rows, penalties, Y[part].sum(axis=0) / 15, points, own, False, UNLIMITED
        )(1.5)

    def module(kept):
        if kind == "exact":
            return reference.exact_module(X[kept], Y[kept], 1.5, 0.2 / kept.sum())
        return reference.basis_module(X[kept], Y[kept], Z, 1.5, 0.2)

    owned = [np.isin(np.arange(45), np.arange(45)[part]) for part in parts]
    G = [Y[own & (module(own)(X).argmax(axis=1) == y)].sum(axis=0) / 15 for own in owned]

    def committee(kept):
        return lambda rows: sum(g * module(own & kept)(rows) for g, own in zip(G, owned, strict=True))

    naive = reference.left_out(X, module if kind == "pooled" else committee)
    np.testing.assert_allclose(np.concatenate(federate(3, program)), naive, atol=1e-8)


@pytest.mark.parametrize("chosen", METHODS)
@pytest.mark.parametrize("sampled", [False, True])
def test_tuning_finds_a_narrow_kernel_where_one_is_needed(monkeypatch, chosen, sampled):
    monkeypatch.setattr(gaussian_search, "SAMPLE_ROWS", 400 if sampled else 5000)
    monkeypatch.setattr(gaussian_search, "SITE_ROWS", 1)
    X = np.random.default_rng(0).uniform(0, 4, (1400, 2))
    y = X.astype(int).sum(axis=1) % 2
    sites, chosen = dealt(X[:900], y[:900], 3, "iid"), {"basis_size": 120, **chosen}
    tuned, wide = train(sites, **chosen), train(sites, sigma=3, **chosen)
    assert (tuned.settings.sigma < 1, wide.settings.sigma) == (True, 3)
    assert error(tuned, X[900:], y[900:]) < 0.12 < error(wide, X[900:], y[900:])


@pytest.mark.parametrize("chosen", METHODS)
def test_the_tuned_settings_give_the_same_model_again(chosen):
    X, y = blobs(120)
    tuned = train(dealt(X, y, 4), **chosen)
    again = train(dealt(X, y, 4), sigma=tuned.settings.sigma, ridge=tuned.settings.ridge, **chosen)
    np.testing.assert_array_equal(tuned.predictor.scores(X), again.predictor.scores(X))


@pytest.mark.parametrize(("noise", "scaling"), [(1e-3, "common"), (1e3, "standard")])
def test_the_scaling_can_be_tuned(noise, scaling):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 12)) * np.r_[1, 1, np.full(10, noise)]
    y = (np.hypot(X[:, 0], X[:, 1]) > 1.2).astype(int)
    trained = train(dealt(X, y, 3), method="pooled", scaling="tuned", allow_row_sharing=True)
    assert trained.settings.scaling == scaling
    assert error(trained, X, y) < 0.25


def test_a_large_run_changes_its_scaling_without_a_copy_of_the_rows():
    X, y = blobs(120_000, features=30)
    before, peaks = X.copy(), {}
    for scaling in ("standard", "common"):
        tracemalloc.start()
        trained = train([(X, y)], method="pooled", scaling=scaling, sigma=6, ridge=1e-4, basis_size=20)
        assert error(trained, X[:500], y[:500]) < 0.1
        peaks[scaling] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks["common"] < peaks["standard"] + X.nbytes / 10
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("chosen", METHODS)
def test_probabilities_are_calibrated_on_new_rows(chosen):
    X, y = blobs(6800, spread=0.8)
    classifier = train(dealt(X[:800], y[:800], 5), basis_size=60, **chosen).predictor
    p, hit = classifier.probabilities(classifier.scores(X[800:])).ravel(), np.eye(3)[y[800:]].ravel()
    bins = (p * 5).astype(int)
    assert np.abs(np.bincount(bins, p - hit)).sum() / len(p) < 0.03


def test_a_sample_keeps_class_shares_whatever_the_order():
    rows = all_rows(*blobs(900))
    order = np.random.default_rng(0).permutation(900)
    shuffled = replace(rows, X=rows.X[order, ::-1], y=rows.y[order])
    first, second = (r.resampled(0.1, np.random.default_rng(1)).sample for r in (rows, shuffled))
    assert np.bincount(rows.y[first]).tolist() == [30, 30, 30]
    assert set(first) == set(order[second])


@pytest.mark.parametrize("chosen", METHODS)
@pytest.mark.parametrize("features", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_validation_finds_no_skill_in_noise_with_many_features(chosen, features):
    X, y = blobs(300, features, classes=2, spread=0)
    assert train(dealt(X, y, 4), assess=features == 60, sigma=features**0.5, **chosen).assessment.error > 0.38
