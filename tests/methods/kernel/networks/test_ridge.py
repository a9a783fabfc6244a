import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from ppdm_mpi.methods.kernel.networks import ridge
from ppdm_mpi.methods.kernel.networks.basis import Basis, SumForm, normal_sums
from ppdm_mpi.methods.kernel.networks.kernel import KernelSpec
from ppdm_mpi.methods.kernel.networks.paths import PrimalPath, dual_path
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.outcomes.targets import Number
from tests import reference
from tests.classifiers import all_rows, blobs


def landmarks(count, features=4):
    return 1.4 * np.random.default_rng(1).normal(size=(count, features))


@given(st.integers(3, 80), st.integers(1, 40), st.floats(0.7, 4), st.floats(1e-5, 1), st.floats(0.2, 5))
def test_either_system_gives_the_naive_module(n, size, sigma, gamma, weight):
    rows, Z = all_rows(*blobs(n, seed=n), [1, weight, 1]), landmarks(size)
    network, _ = ridge.fit_on_basis(Basis(Z, sigma), rows, gamma)
    naive = reference.basis_module(rows.X, rows.targets(), Z, sigma, n * gamma, rows.weights())
    np.testing.assert_allclose(network.outputs(rows.X + 0.1), naive(rows.X + 0.1), atol=1e-7)


@pytest.mark.parametrize("size", [10, 60])
def test_every_leave_one_out_equals_refitting(size):
    rows, Z = all_rows(*blobs(30), [1, 2, 0.5]), landmarks(size)
    X, Y, w, basis = rows.X, rows.targets(), rows.weights(), Basis(Z, 1.5)
    naive = reference.left_out(X, lambda kept: reference.basis_module(X[kept], Y[kept], Z, 1.5, 0.3, w[kept]))
    F, penalties = basis.features(X), np.array([7.0, 0.3])
    found = [
        ridge.fit_on_basis(basis, rows, 0.01)[1],
        ridge.solve(basis, normal_sums(basis, rows, SumForm.DOUBLE), SumForm.DOUBLE, 30, 0.01).leave_one_out(
            rows
        ),
        dual_path(F @ F.T, rows, penalties)[1][1],
        PrimalPath.of(F.T * w @ F, F.T * w @ Y, penalties).leave_one_out(F, Y, w)[1],
    ]
    np.testing.assert_allclose(found, [naive] * 4, atol=1e-8)


@pytest.mark.parametrize("form", [SumForm.SINGLE, SumForm.DOUBLE])
def test_quick_sums_are_accurate_refined_or_declined(form):
    rows, Z, outcomes = all_rows(*blobs(5000, features=6), [1, 2, 0.5]), landmarks(120, 6), set()
    for sigma in 2.0 ** np.arange(0, 4.1, 0.25):
        basis = Basis(Z, sigma)
        solution = first = ridge.solve(basis, normal_sums(basis, rows, form), form, 5000, 1e-9)
        while solution and not solution.accurate:
            solution = solution.refined(solution.residuals(rows))
        outcomes.add("declined" if solution is None else "accurate" if solution is first else "refined")
        if solution:
            wanted = ridge.solve(
                basis, normal_sums(basis, rows, SumForm.WHITENED), SumForm.WHITENED, 5000, 1e-9
            )
            errors = solution.network.outputs(rows.X) - wanted.network.outputs(rows.X)
            assert np.sqrt(np.square(errors).mean()) < form.value
    assert outcomes == {"accurate", "refined", "declined"}


def test_a_fit_goes_on_to_the_next_form(monkeypatch):
    monkeypatch.setattr(ridge, "forms_for", lambda *given: list(SumForm))
    rows, Z = all_rows(*blobs(400)), landmarks(60)
    network, _ = ridge.fit_on_basis(Basis(Z, 20), rows, 1e-9)
    naive = reference.basis_module(rows.X, rows.targets(), Z, 20, 400e-9)
    np.testing.assert_allclose(network.outputs(rows.X), naive(rows.X), atol=1e-5)


def test_forms_follow_the_work_and_the_conditioning():
    narrow, wide = Basis(landmarks(500, 16), 3), Basis(landmarks(500, 2), 3)
    assert ridge.forms_for(narrow, 1000, 1e-6, True) == [SumForm.WHITENED]
    assert ridge.forms_for(narrow, 10**6, 1e-6, True) == list(SumForm)
    assert ridge.forms_for(narrow, 10**6, 1e-6, False) == [SumForm.DOUBLE, SumForm.WHITENED]
    assert ridge.forms_for(wide, 10**6, 1e-9, True) == [SumForm.WHITENED]


class Squashed:
    """An additive part."""

    def __len__(self):
        return 4

    def __call__(self, X):
        return np.tanh(X)


def laplace_problem(n, size):
    """Rows with a number as the label, a basis with a metric and an additive part, and naive features."""
    rng = np.random.default_rng(n)
    X, Z, metric = rng.normal(size=(n, 4)), landmarks(size), rng.normal(size=(4, 3))
    rows = Rows(X, 3 * np.sin(X[:, 0]) + X[:, 1], Number(1, 2), np.arange(n))
    K, gram = (np.exp(-cdist(points @ metric, Z @ metric) / 5) for points in (X, Z))
    prior = block_diag(gram + 1e-8 * np.eye(size), np.eye(4))
    return rows, Basis(Z, 5, KernelSpec("laplace", metric, Squashed())), np.c_[K, np.tanh(X)], prior


@pytest.mark.parametrize("form", list(SumForm))
def test_every_form_fits_any_targets_with_a_metric_and_an_additive_part(form):
    rows, basis, K, prior = laplace_problem(900, 50)
    wanted = K @ np.linalg.solve(K.T @ K + 0.9 * prior, K.T @ rows.targets())
    solution = ridge.solve(basis, normal_sums(basis, rows, form), form, 900, 1e-3)
    refined = solution if form is SumForm.WHITENED else solution.refined(solution.residuals(rows))
    for found in (solution, refined):
        assert np.abs(found.network.outputs(rows.X) - wanted).max() < (
            1e-3 if form is SumForm.SINGLE else 1e-7
        )


@pytest.mark.parametrize(("gamma", "precisions"), [(1e-3, [True]), (1e-11, [True, False])])
def test_few_rows_take_float32_unless_it_does_harm(monkeypatch, gamma, precisions):
    tried, fit = [], ridge._fit_dual
    monkeypatch.setattr(ridge, "LAPLACE_WORK", 0)
    monkeypatch.setattr(
        ridge, "_fit_dual", lambda *given, single: tried.append(single) or fit(*given, single)
    )
    rows, basis, K, prior = laplace_problem(200, 200)
    network, _ = ridge.fit_on_basis(basis, rows, gamma)
    wanted = K @ np.linalg.solve(K.T @ K + 200 * gamma * prior, K.T @ rows.targets())
    assert tried == precisions
    assert np.std(network.outputs(rows.X) - wanted) < 1e-3
