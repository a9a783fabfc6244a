from collections import Counter

import numpy as np
import pytest

from ppdm_mpi.methods.kernel.committee import mutual_validation
from tests.classifiers import blobs, dealt, train

FIXED = {"sigma": 2, "ridge": 1e-3, "basis_size": 10, "keep_modules": True, "allow_row_sharing": True}


@pytest.mark.parametrize(("sites", "batch", "shuffle"), [(7, 2, 0), (13, 64, 1), (21, 3, 2)])
def test_groups_give_the_naive_rates_and_the_same_committee(monkeypatch, sites, batch, shuffle):
    X, y = blobs(40 * sites)
    parts, chosen = dealt(X, y, sites), {"combiner": "per-class", **FIXED}
    ungrouped = train(parts, **chosen)
    monkeypatch.setattr(mutual_validation, "MOST_UNGROUPED", 2)
    monkeypatch.setattr(mutual_validation, "BATCH", batch)
    grouped = train(parts, {"shuffle": shuffle}, **chosen)
    scaled, modules = grouped.predictor.scaler.apply, grouped.predictor.modules
    naive = [[np.mean(module.outputs(scaled(X)).argmax(axis=1) == y) for X, y in parts] for module in modules]
    np.testing.assert_allclose(grouped.S, naive)
    np.testing.assert_allclose(grouped.predictor.scores(X), ungrouped.predictor.scores(X), atol=1e-9)


def test_many_sites_send_few_messages_and_hold_few_modules(monkeypatch):
    monkeypatch.setattr(mutual_validation, "BATCH", 5)
    kinds, held, most = Counter(), np.zeros(40, int), np.zeros(40, int)

    def watch(message):
        if message.topic == mutual_validation.TOPIC:
            kinds[message.kind] += 1
            held[message.to] += message.kind == "module"
            held[message.sender] -= message.kind == "rate"
            np.maximum(most, held, out=most)

    train(dealt(*blobs(200), 40, "iid"), {"on_send": watch, "shuffle": 0}, **FIXED)
    # 8 leaders each serve 39 sites, and take a module from each of the other 32 and give it its rates.
    assert kinds == {"public": 8 * 39, "module": 8 * 39 + 32, "rate": 8 * 39 + 32}
    assert most[8:].max() == 2


@pytest.mark.parametrize("combiner", ["rn", "per-class"])
def test_a_sample_of_the_rows_gives_about_the_same_rates_and_committee(monkeypatch, combiner):
    monkeypatch.setattr("ppdm_mpi.methods.kernel.learner.MOST_SAMPLE_ROWS", 300)
    X, y = blobs(18_000, spread=2.5)
    parts, chosen = dealt(X, y, 3), {"combiner": combiner, **FIXED}
    whole = train(parts, **chosen)
    monkeypatch.setattr(mutual_validation, "MOST_RATINGS", 0)
    sampled = train(parts, **chosen)
    assert 0 < np.abs(sampled.S - whole.S).max() < 0.03
    np.testing.assert_allclose(sampled.predictor.rule.weights, whole.predictor.rule.weights, atol=2e-4)
