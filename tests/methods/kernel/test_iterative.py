import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdm_mpi.errors import Stopped
from ppdm_mpi.methods.kernel.networks import conjugate_gradients, costs
from ppdm_mpi.methods.kernel.networks.basis import Basis, SumForm
from ppdm_mpi.methods.kernel.pooled import iterative as protocol
from ppdm_mpi.study.model import load_model
from tests import reference
from tests.classifiers import blobs, dealt, train, train_all, write_sites

FIXED = {"sigma": 2, "ridge": 1e-4, "basis_size": 30}
POOLED = {"method": "pooled", "solver": "iterative", **FIXED}


def scores(trained, X):
    return trained.predictor.scores(X)


def centralised(trained, X, y, weights=None):
    chosen, scaled = trained.settings, reference.standardiser(X)(X)
    Z, Y = trained.predictor.network.centres, np.eye(y.max() + 1)[y]
    return reference.basis_module(scaled, Y, Z, chosen.sigma, len(X) * chosen.ridge, weights)(scaled)


@pytest.fixture
def passes(monkeypatch):
    """The form of every pass over a site's rows."""
    forms, sums = [], protocol.residual_sums
    monkeypatch.setattr(protocol, "residual_sums", lambda *given: forms.append(given[2]) or sums(*given))
    return forms


@settings(max_examples=4)
@given(st.integers(1, 5), st.sampled_from(["paper", "dirichlet", "clusters"]), st.booleans())
def test_any_split_gives_the_centralised_model(count, scheme, balanced):
    X, y = blobs(3000, classes=5)
    y = np.minimum(y, 2)
    trained = train_all(dealt(X, y, count, scheme), class_weight="balanced" if balanced else None, **POOLED)
    wanted = centralised(trained[0], X, y, (1000 / np.bincount(y))[y] if balanced else None)
    assert trained[0].sum_form == "iterative"
    assert np.std(scores(trained[0], X) - wanted) < 1e-7
    np.testing.assert_array_equal(scores(trained[0], X), scores(trained[-1], X))


@pytest.mark.parametrize(("sigma", "ridge", "last"), [(2, 1e-4, "SINGLE"), (9, 1e-13, "DOUBLE")])
def test_large_runs_pass_in_float32_until_that_stalls(monkeypatch, passes, sigma, ridge, last):
    monkeypatch.setattr(costs, "SINGLE_WORK", 0)
    X, y = blobs(6000)
    trained = train(dealt(X, y, 3), **{**POOLED, "sigma": sigma, "ridge": ridge})
    assert (trained.sum_form, passes[0].name, passes[-1].name) == ("iterative", "SINGLE", last)
    assert np.std(scores(trained, X) - centralised(trained, X, y)) < 1e-3


def test_double_precision_never_passes_in_float32(monkeypatch, passes):
    monkeypatch.setattr(costs, "SINGLE_WORK", 0)
    train(dealt(*blobs(2000), 3), precision="double", **POOLED)
    assert set(passes) == {SumForm.DOUBLE}


def test_the_direct_solver_takes_over_from_one_that_does_not_converge(monkeypatch, passes):
    monkeypatch.setattr(conjugate_gradients, "MOST_PASSES", 2)
    X, y = blobs(2000)
    trained = train(dealt(X, y, 3), **POOLED)
    assert passes
    assert trained.sum_form == "whitened"
    np.testing.assert_allclose(scores(trained, X), centralised(trained, X, y), atol=1e-7)


@pytest.mark.parametrize("rare", [40, 1000])
def test_the_sample_keeps_to_the_limits_and_the_solution_is_the_same(rare):
    X, y = blobs(3000, classes=2)
    y[:rare] = 2
    trained = train(dealt(X, y, 3, "iid"), **POOLED)
    assert trained.sum_form == "iterative"
    assert np.std(scores(trained, X) - centralised(trained, X, y)) < 1e-7


def test_large_modules_iterate_without_a_message(passes):
    (X, y), topics = blobs(3000), set()
    run = {"on_send": lambda message: topics.add(message.topic)}
    direct = train(dealt(X, y, 3), solver="direct", meta_ridge=1, **FIXED)
    assert not passes
    iterated = train(dealt(X, y, 3), run, solver="iterative", meta_ridge=1, **FIXED)
    assert passes
    assert not topics & {release.topic for release in protocol.RELEASES}
    np.testing.assert_allclose(scores(iterated, X), scores(direct, X), atol=1e-5)


def test_the_solver_is_chosen_by_cost():
    narrow, wide = (Basis(np.random.default_rng(0).normal(size=(1000, d)), d**0.5) for d in (8, 800))

    def share(basis, rows, outputs=2, solver="auto"):
        return costs.sample_share(basis, rows, outputs, 1e-6, True, solver)

    assert 0 < share(narrow, 10**7) < share(narrow, 10**6) < 0.2
    assert share(narrow, 50_000, solver="iterative")
    assert not share(narrow, 50_000)
    assert not share(narrow, 5000, solver="iterative")
    assert not share(narrow, 10**6, solver="direct")
    assert not share(narrow, 10**6, outputs=200)
    assert not share(wide, 10**6)


@pytest.mark.mpi
@pytest.mark.slow
def test_a_stopped_run_resumes_its_steps_on_two_ranks(ppdm, monkeypatch, tmp_path, passes):
    X, y = blobs(3000)
    files = write_sites(tmp_path, dealt(X, y, 3))
    command = ["train", *files, *(f"--{key.replace('_', '-')}={value}" for key, value in POOLED.items())]
    ppdm(*command, "-o", tmp_path / "whole.h5")
    steps, stepped = len(passes) // 3, conjugate_gradients.Iterate.stepped

    def stop_at_the_fourth(iterate, *given):
        if iterate.passes == 3:
            raise Stopped()
        return stepped(iterate, *given)

    monkeypatch.setattr(conjugate_gradients.Iterate, "stepped", stop_at_the_fourth)
    command += ["--checkpoint", tmp_path / "saved", "-o", tmp_path / "resumed.h5"]
    assert ppdm(*command, check=False).returncode == 75
    ppdm(*command, "--ledger", tmp_path / "ledger", ranks=2)
    lines = map(json.loads, (tmp_path / "ledger" / "site-001.jsonl").read_text().splitlines())
    assert sum(line.get("release") == "residuals" for line in lines) == steps - 3
    whole, resumed = (load_model(tmp_path / name).trained for name in ("whole.h5", "resumed.h5"))
    np.testing.assert_allclose(scores(resumed, X), scores(whole, X), atol=1e-9)
    assert np.std(scores(resumed, X) - centralised(resumed, X, y)) < 1e-7
