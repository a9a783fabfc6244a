import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdm_mpi.federation.sums import fixed_point

quick = settings(max_examples=150)


def wide_sum(terms, seed=0):
    noise = np.random.default_rng(seed).integers(0, 2**64, len(terms) * fixed_point.WIDE_LIMBS, np.uint64)
    words = fixed_point.encode_wide(np.array(terms, float), noise, len(terms))
    return words.reshape(len(terms), -1).sum(axis=0)


@quick
@given(st.floats(0, 1e300), st.integers(1, 5000), st.sampled_from([-1, 1]))
def test_terms_at_the_bound_cannot_wrap(bound, count, sign):
    scale = fixed_point.scale_for(bound, count)
    total = fixed_point.decode(fixed_point.encode(np.array([sign * bound]), scale) * np.uint64(count), scale)
    assert total[0] == pytest.approx(sign * bound * count, rel=1e-14, abs=1e-300)


@quick
@given(st.lists(st.floats(-1e306, 1e306), min_size=1, max_size=40))
def test_wide_sums_are_correctly_rounded(terms):
    assert fixed_point.decode_wide(wide_sum(terms))[0] == float(sum(map(Fraction, terms)))


def test_wide_sums_span_the_whole_range():
    top = sys.float_info.max
    assert fixed_point.decode_wide(wide_sum([top, top, 5e-324, -top, -top]))[0] == 5e-324
    with pytest.raises(OverflowError):
        fixed_point.decode_wide(wide_sum([top, top]))


def test_limb_totals_do_not_show_the_signs_or_sizes_of_the_terms():
    def mean_limbs(terms):
        return np.mean([wide_sum(terms, seed) / 2.0**64 for seed in range(200)], axis=0)

    cancelling, zeros = mean_limbs([1e200, -1e200, 0]), mean_limbs([0, 0, 0])
    assert cancelling == pytest.approx(zeros, abs=1e-6)
    assert zeros.min() > 0.3


@pytest.mark.parametrize("width", [8, 13, 22, 32])
def test_limbs_add_like_words(width):
    words = np.random.default_rng(0).integers(0, 2**64, (9, 100), np.uint64)
    limbs = sum(fixed_point.split_limbs(row, width) for row in words)
    assert np.array_equal(fixed_point.join_limbs(limbs, width), words.sum(axis=0))


@quick
@given(st.floats(0, allow_infinity=False), st.integers(1, 1 << 20))
def test_one_bound_gets_the_scale_that_it_would_in_an_array(bound, count):
    assert fixed_point.scale_for(bound, count) == fixed_point.scale_for(np.array([bound]), count)[0]
