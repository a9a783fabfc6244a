import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.winners import winners
from ppdm_mpi.numerics.threads import use_threads
from tests import reference


@pytest.fixture
def redone(monkeypatch):
    """The number of rows in each float64 evaluation."""
    counts, outputs = [], KernelModel.outputs
    monkeypatch.setattr(KernelModel, "outputs", lambda self, X: counts.append(len(X)) or outputs(self, X))
    return counts


def naive(X, Z, W, sigma, classes):
    return (reference.kernel(X, Z, sigma) @ W).reshape(len(X), -1, classes).argmax(axis=2)


@given(
    st.sampled_from([1, 4, 40]), st.floats(0.3, 30), st.integers(1, 3), st.integers(-8, 0), st.integers(1, 2)
)
def test_winners_are_float64_s_however_close_the_scores(features, sigma, modules, gap, threads):
    rng = np.random.default_rng(features)
    X, Z = rng.normal(size=(1100, features)), rng.normal(size=(1000, features))
    W = rng.normal(size=(1000, 1)) + 10.0**gap * rng.normal(size=(1000, 3 * modules))
    with use_threads(threads):
        np.testing.assert_array_equal(winners(KernelModel(Z, W, sigma), X, 3), naive(X, Z, W, sigma, 3))


@pytest.mark.parametrize("size", [1e-60, 1, 1e60])
def test_only_close_calls_and_far_rows_are_redone(redone, size):
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(2000, 3)), rng.normal(size=(300, 3))
    # Mirrored centres vote for opposite classes, so rows near the mirror are close calls.
    Z, W = np.r_[Z, Z * [-1, 1, 1]], size * np.eye(2)[np.r_[Z[:, 0] > 0, Z[:, 0] < 0].astype(int)]
    X[:50, 0] *= 1e-9
    X[50:70] *= 25 / np.linalg.norm(X[50:70], axis=1, keepdims=True)
    np.testing.assert_array_equal(winners(KernelModel(Z, W, 1), X, 2), naive(X, Z, W, 1, 2))
    assert 70 <= sum(redone) <= 75


def test_double_precision_is_used_throughout_when_asked_for(redone):
    X, Z, W = np.random.default_rng(0).normal(size=(3, 1100, 2))
    np.testing.assert_array_equal(winners(KernelModel(Z, W, 1), X, 2, mixed=False), naive(X, Z, W, 1, 2))
    assert redone == [1100]
