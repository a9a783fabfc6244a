import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from ppdm_mpi.monitoring.atoms.lasso import graphical_lasso
from ppdm_mpi.numerics.threads import use_threads
from tests.mixtures import GAUSSIANS, KINDS, Naive, Planted, naive_lasso, naive_twin, some_mixture


@pytest.mark.parametrize("kind", KINDS)
def test_log_density_is_in_the_data_s_own_units(kind):
    planted = Planted(kind)
    X = planted.draw(200) * (1e3 if kind in GAUSSIANS else 1)
    mixture = some_mixture(planted, [X])
    expected = logsumexp(naive_twin(mixture).log_densities(X) + np.log(mixture.weights), axis=1)
    np.testing.assert_allclose(mixture.log_density(X), expected, rtol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_missing_values_are_integrated_out(kind):
    planted = Planted(kind)
    X = planted.draw(60)
    mixture = some_mixture(planted, [X])
    twin, gaps = naive_twin(mixture), (planted.rng.random(X.shape) < 0.25)[:, planted.variable]
    expected = []
    for row, there in zip(X, ~gaps, strict=True):
        cut = Naive(
            kind, twin.variable[there], twin.means[:, there], twin.covariances[:, there][:, :, there], None
        )
        expected.append(logsumexp(cut.log_densities(row[None, there]) + np.log(mixture.weights)))
    np.testing.assert_allclose(mixture.log_density(np.where(gaps, np.nan, X)), expected, rtol=1e-10)
    assert mixture.log_density(np.full((1, X.shape[1]), np.nan)) == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_draws_have_the_atom_s_moments(kind):
    planted = Planted(kind)
    mixture = some_mixture(planted, [planted.draw(200)])
    family, atom = mixture.family, mixture.atoms.take([1])
    Z = family.sample(atom, np.array([40_000]), planted.rng)
    np.testing.assert_allclose(family.statistics(Z).mean(axis=1), family.expected(atom)[0], atol=0.05)
    np.testing.assert_allclose(np.cov(Z), family.covariances(atom)[0], atol=0.05)


def test_a_gaussian_s_gain_is_that_of_moving_one_variable_to_its_conditional_mean():
    planted = Planted("gaussian")
    X = planted.draw(50)
    mixture = some_mixture(planted, [X])
    twin, gains = naive_twin(mixture), mixture.family.gains(mixture.atoms, mixture.family.scaled(X))
    for k, j in itertools.product(range(3), range(5)):
        mean, S, rest, repaired = twin.means[k], twin.covariances[k], np.arange(5) != j, X.copy()
        repaired[:, j] = mean[j] + (X - mean)[:, rest] @ np.linalg.solve(S[rest][:, rest], S[rest, j])
        atom = stats.multivariate_normal(mean, S)
        np.testing.assert_allclose(gains[k, j], atom.logpdf(repaired) - atom.logpdf(X), atol=1e-9)


@given(st.integers(0, 999), st.integers(2, 12), st.integers(2, 30), st.floats(1e-3, 2))
def test_the_lasso_meets_its_optimality_conditions_even_when_nearly_singular(seed, d, rows, penalty):
    X = np.random.default_rng(seed).standard_normal((rows, d))
    S = X.T @ X / rows + 1e-4 * np.eye(d)
    (P,) = graphical_lasso(S[None], np.array([penalty]))
    slack, off = np.linalg.inv(P) - S, ~np.eye(d, dtype=bool)
    np.testing.assert_allclose(np.diag(slack), 0, atol=1e-7)
    np.testing.assert_allclose(slack[off & (P != 0)], penalty * np.sign(P[off & (P != 0)]), atol=1e-7)
    assert np.abs(slack).max() <= penalty + 1e-7


def test_the_lasso_finds_a_chain():
    S = np.linalg.inv(np.eye(6) + 0.3 * (np.eye(6, k=1) + np.eye(6, k=-1)))
    (P,) = graphical_lasso(S[None], np.array([0.15]))
    assert ((P != 0) == (np.abs(np.subtract.outer(range(6), range(6))) <= 1)).all()
    np.testing.assert_allclose(np.linalg.inv(P), naive_lasso(S, 0.15), atol=1e-10)


def test_threads_do_not_change_a_bit():
    planted = Planted("gaussian")
    X = planted.draw(50_000)
    mixture, found = some_mixture(planted, [X[:200]]), []
    for threads in (1, 3):
        with use_threads(threads):
            found.append(mixture.expect(X))
    assert (found[0][0] == found[1][0]).all() and found[0][1] == found[1][1]


def test_the_e_step_s_memory_does_not_grow_with_rows():
    planted, peaks = Planted("gaussian"), []
    X = planted.draw(400_000)
    mixture = some_mixture(planted, [X[:200]])
    for rows in (50_000, 400_000):
        with use_threads(1):
            tracemalloc.start()
            mixture.expect(X[:rows])
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.05 * peaks[0]
