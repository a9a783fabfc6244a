import numpy as np
from scipy.optimize import minimize

from ppdm_mpi.methods.kernel.committee.meta_network import completed, convex_weights, meta_network


def test_the_meta_network_solves_an_asymmetric_system_and_declines_a_singular_one():
    S, Y = np.random.default_rng(0).random((2, 5, 5))
    np.testing.assert_allclose((S + 2 * np.eye(5)) @ meta_network(S, Y, 2), Y)
    assert meta_network(np.ones((5, 5)), Y, 1e-15) is None


def test_alternating_least_squares_fills_gaps_and_keeps_the_rest():
    rng = np.random.default_rng(0)
    whole = rng.uniform(0.3, 1, (4, 12, 1)) * rng.uniform(0.5, 1, 12)
    S = whole.copy()
    S[0, :, 3] = S[2, :, 7] = np.nan
    filled = completed(S)
    np.testing.assert_array_equal(filled[~np.isnan(S)], whole[~np.isnan(S)])
    np.testing.assert_allclose(filled, whole, atol=0.03)


def test_convex_weights_equal_a_general_solver():
    errors = np.random.default_rng(0).normal(size=(6, 40))
    errors[1] = 3 * errors[0] + 0.1 * errors[1]
    E, adds_up = errors @ errors.T / 40, {"type": "eq", "fun": lambda w: w.sum() - 1}
    wanted = minimize(
        lambda w: w @ E @ w, np.full(6, 1 / 6), bounds=[(0, 1)] * 6, constraints=adds_up, tol=1e-12
    )
    np.testing.assert_allclose(convex_weights(E), wanted.x, atol=1e-5)
    assert convex_weights(E)[1] == 0
