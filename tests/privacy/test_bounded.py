"""The integer sums, against plain floating-point ones and against their bound."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ppdm_mpi.privacy.bounded import GRID_BOUND, Histograms, OuterSum, exact_product, short_integers


def squared_length(integers):
    return sum(int(value) ** 2 for value in integers.ravel())


@given(arrays(float, (1, 5)), arrays(float, (1, 3)), st.sampled_from([0.3, 1.0, 1.5]))
def test_no_row_of_any_floats_passes_the_bound(left, right, sensitivity):
    assert squared_length(OuterSum(short_integers(left), right).on_grid(sensitivity)) <= GRID_BOUND**2


def test_a_factor_that_was_not_shortened_is_left_out():
    assert not OuterSum(np.full((1, 2), 30_000, np.int16), np.ones((1, 1))).on_grid(1.0).any()


@given(arrays(np.int64, st.tuples(st.just(1), st.integers(1, 40)), elements=st.integers(-2, 4)))
def test_no_row_of_bins_passes_the_bound(bins):
    counts = Histograms(bins, (3,) * bins.size).on_grid(1.0)
    assert squared_length(counts) <= GRID_BOUND**2
    assert np.count_nonzero(counts) == ((bins >= 0) & (bins < 3)).sum()


def test_the_sum_is_that_of_the_clipped_rows():
    rng = np.random.default_rng(0)
    left, right = rng.normal(0, 0.4, (1500, 6)), rng.normal(0, 0.2, (1500, 3))
    expected = sum(
        np.outer(a / max(1, np.linalg.norm(a)), b / max(1, np.linalg.norm(b) / 0.3))
        for a, b in zip(left, right, strict=True)
    )
    found = OuterSum(short_integers(left), right).on_grid(0.3) * 0.3 / GRID_BOUND
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_product_has_the_same_bits_in_any_order_and_company():
    rng = np.random.default_rng(1)
    rows, matrix = (
        rng.normal(size=(37, 300)) * 10.0 ** rng.integers(-9, 9, (37, 1)),
        rng.normal(size=(300, 11)),
    )
    together, order = exact_product(rows, matrix), rng.permutation(300)
    assert np.array_equal(together, np.vstack([exact_product(row[None], matrix) for row in rows]))
    assert np.array_equal(together, exact_product(rows[:, order], matrix[order]))
    assert (np.abs(together - rows @ matrix) < 1e-4 * np.abs(rows).max(axis=1, keepdims=True)).all()
