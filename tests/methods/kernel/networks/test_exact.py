from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

from ppdm_mpi.errors import InputError
from ppdm_mpi.methods.kernel.networks import exact
from tests import reference
from tests.classifiers import all_rows, blobs


def kernel_ridge(rows, sigma, ridge):
    peer = KernelRidge(alpha=len(rows) * ridge, kernel="rbf", gamma=0.5 / sigma**2)
    return peer.fit(rows.X, rows.targets(), sample_weight=rows.weights()).dual_coef_


@given(st.integers(3, 300), st.floats(0.5, 5), st.floats(1e-5, 1), st.floats(0.2, 5))
def test_weights_equal_kernel_ridge(n, sigma, ridge, weight):
    rows = all_rows(*blobs(n, seed=n), [1, weight, 1])
    network, _ = exact.fit_exact(replace(rows, sample=np.arange(0, n, 3)), sigma, ridge)
    np.testing.assert_allclose(network.weights, kernel_ridge(rows, sigma, ridge), rtol=1e-6, atol=1e-8)


def test_leave_one_out_equals_refitting():
    rows = replace(all_rows(*blobs(30), [1, 2, 0.5]), sample=np.arange(1, 30, 4))
    X, Y, w = rows.X, rows.targets(), rows.weights()
    naive = reference.left_out(X, lambda kept: reference.exact_module(X[kept], Y[kept], 2, 0.3 / 29, w[kept]))
    np.testing.assert_allclose(exact.fit_exact(rows, 2, 0.01)[1], naive[rows.sample], atol=1e-10)


@pytest.mark.parametrize(
    ("sigma", "ridge", "factors"),
    [(2, 1e-3, ["float32"]), (4, 1e-5, ["float32"]), (30, 1e-9, ["float32", "float64"])],
)
def test_mixed_precision_is_accurate_or_falls_back(monkeypatch, sigma, ridge, factors):
    used, factor = [], exact._factor
    monkeypatch.setattr(exact, "MIXED_FROM", 100)
    monkeypatch.setattr(exact, "_factor", lambda *given: used.append(given[-1].__name__) or factor(*given))
    rows = all_rows(*blobs(900, features=8))
    weights, wanted = exact.fit_exact(rows, sigma, ridge)[0].weights, kernel_ridge(rows, sigma, ridge)
    assert used == factors
    assert np.linalg.norm(weights - wanted) < 1e-6 * np.linalg.norm(wanted)


def test_a_singular_system_names_the_remedy():
    with pytest.raises(InputError, match="raise --ridge"):
        exact.fit_exact(all_rows(np.zeros((9, 2)), np.arange(9) % 2), 1, 1e-30)
