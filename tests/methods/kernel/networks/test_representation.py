"""The array functions behind the learned model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdm_mpi.methods.kernel.networks import learned_metric
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel, KernelSpec
from ppdm_mpi.methods.kernel.networks.ramps import Ramps
from ppdm_mpi.methods.kernel.networks.representation import INDICATOR_STEP, Representation, robust_curve
from ppdm_mpi.numerics import hashing
from ppdm_mpi.numerics.calibration import log_loss_terms
from ppdm_mpi.study.describing.histogram import Histogram


def histogram_of(x, min_rows=5, rounds=8):
    histogram = Histogram.around(x.mean(), x.std(), len(x), len(x), min_rows)
    for _ in range(rounds):
        histogram = histogram.refined(histogram.cuts(), np.sort(x).searchsorted(histogram.cuts()))
    return histogram


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(30, 900), st.integers(2, 12), st.sampled_from([0, 1, 8]))
def test_every_knot_has_min_rows_around_it_and_is_no_rows_value(seed, rows, min_rows, digits):
    x = (3 * np.random.default_rng(seed).lognormal(size=rows)).round(digits)
    centres, counts = histogram_of(x, min_rows).groups(min_rows)
    assert counts.sum() == rows and counts.min() >= min_rows and (np.diff(centres) > 0).all()
    values, copies = np.unique(x, return_counts=True)
    assert not np.isin(centres, values[copies < min_rows]).any()


@pytest.mark.parametrize(("offset", "wild"), [(0, 1e9), (1.7e9, 0)])
def test_a_wild_cell_does_not_move_the_quantiles(offset, wild):
    x = offset + np.random.default_rng(0).normal(size=2000)
    x[0] = wild
    centres, counts = histogram_of(x).groups(5)
    ranks = np.sort(x).searchsorted(centres)
    assert np.abs(ranks - (counts.cumsum() - counts / 2)).max() <= counts.max() < 30


def test_a_skewed_column_comes_out_standardised_in_order_and_bounded():
    x = np.sort(np.random.default_rng(0).lognormal(sigma=2, size=3000))
    columns = Representation.of({0: robust_curve(*histogram_of(x).groups(5))}, {})
    z = columns.apply(np.r_[x, 1e300][:, None])[:, 0]
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.03)
    assert (np.diff(z) >= 0).all() and z[-1] < 5 and np.diff(np.quantile(z, [0.25, 0.75])) > 0.8


def test_a_rare_level_is_not_blown_up_and_a_gap_gets_an_indicator():
    x = (np.arange(1000) < 6).astype(float)
    columns = Representation.of({1: robust_curve(*histogram_of(x).groups(5))}, {1: 0.25})
    found = columns.apply(np.array([[9, 0], [9, 1], [9, np.nan]])) / INDICATOR_STEP
    np.testing.assert_allclose(found, [[-0.006, -0.25], [0.994, -0.25], [0, 0.75]], atol=1e-3)


def test_ramps_go_to_the_important_columns_and_span_their_piecewise_linear_functions():
    knots = [np.linspace(-2, 2, 9), np.empty(0), np.linspace(-2, 2, 9), np.array([0.0, 1])]
    assert np.bincount(Ramps.between(knots, np.array([81.0, 99, 1, 4]), 11).columns).tolist() == [9, 0, 1, 1]
    X = np.random.default_rng(0).normal(size=(200, 4))
    features, wanted = Ramps.between(knots, np.ones(4), 99)(X), np.interp(X[:, 2], knots[2], np.cos(knots[2]))
    np.testing.assert_allclose(features @ np.linalg.lstsq(features, wanted, rcond=None)[0], wanted, atol=1e-9)
    assert np.abs(features).max() <= 1 and (features[:, -1] == 1).all()


@pytest.mark.parametrize("whole", [True, False])
def test_gradient_products_equal_those_of_finite_differences(whole):
    rng = np.random.default_rng(0)
    X, Z, weights, B = (rng.normal(size=shape) for shape in [(20, 4), (7, 4), (7, 3), (4, 4)])
    A = B @ B.T if whole else np.square(B[0])
    network = KernelModel(Z, weights, 2.0, KernelSpec("laplace", learned_metric.square_root(A)))
    slopes = np.array([network.outputs(X + h) - network.outputs(X - h) for h in 1e-5 * np.eye(4)]) / 2e-5
    wanted = np.einsum("inc,jnc->ij", slopes, slopes)
    found = learned_metric.gradient_products(network, X, network.kernel().matrix(X), whole)
    np.testing.assert_allclose(found, wanted if whole else wanted.diagonal(), rtol=1e-5)


def test_only_columns_that_act_together_stand_out_in_the_residuals():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 30))
    sums = learned_metric.pair_sums(X, 0.5 * X[:, [3]] * X[:, [8]] + rng.normal(size=(1000, 1)))
    np.testing.assert_allclose(
        learned_metric.missed_slopes(sums, 1000), 0.25 * np.isin(range(30), [3, 8]), atol=0.08
    )


def test_the_calibration_loss_has_the_derivatives_that_it_gives():
    rng = np.random.default_rng(0)
    data, point = (rng.normal(size=(30, 3)), rng.dirichlet(np.ones(3), 30), rng.random(30)), rng.random(4)

    def terms(at):
        return log_loss_terms(*data, at[0], at[1:])

    slopes = np.array([terms(point + h) - terms(point - h) for h in 1e-5 * np.eye(4)]) / 2e-5
    np.testing.assert_allclose(terms(point)[1:], np.r_[slopes[:, 0], slopes[:, 1:5].ravel()], atol=1e-7)


def test_copies_keep_one_key_but_a_common_pattern_does_not():
    keys = np.r_[np.arange(300), np.full(5, 7), np.full(40, 1000)].astype(np.uint64)
    found = hashing.with_common_patterns_apart(keys, site=0)
    assert (found[:305] == keys[:305]).all() and len(set(found)) == 340
