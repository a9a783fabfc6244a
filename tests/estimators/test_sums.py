import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import floats, integers
from numpy.testing import assert_array_equal

from ppdm_mpi import InputError, PpdmWarning, masked_sum

SHAPES = array_shapes(max_dims=3, max_side=5)


@given(arrays(np.int64, SHAPES, elements=integers(-(2**55), 2**55)))
def test_integers_are_summed_exactly(parts):
    assert_array_equal(masked_sum(parts), parts.sum(axis=0), strict=True)


@given(arrays(np.float64, SHAPES, elements=floats(-1e30, 1e30, allow_subnormal=False)))
def test_floats_keep_to_the_stated_bound_or_are_correctly_rounded(parts):
    true, n = np.apply_along_axis(math.fsum, 0, parts), len(parts)
    assert_array_equal(masked_sum(parts, exact=True), true)
    assert (
        abs(masked_sum(parts) - true) <= n * n * 2.0**-61 * abs(parts).max() + np.spacing(abs(true))
    ).all()


def test_only_keys_and_masked_words_are_sent(tmp_path):
    assert masked_sum([[1.5, 2]] * 5, graph="cycle", ledger=tmp_path).tolist() == [7.5, 10]
    lines = [json.loads(line) for file in tmp_path.iterdir() for line in file.read_text().splitlines()]
    assert {line["kind"] for line in lines if line.get("topic") == "values"} == {"masked"}


def test_two_sites_are_warned():
    with pytest.warns(PpdmWarning, match="only two sites"):
        masked_sum([1, 2])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (3.0, "one array for each site"),
        ([], "one array for each site"),
        ([[1], [1, 2]], "one shape"),
        (["1", "2"], "real numbers"),
        ([1j, 2], "real numbers"),
        ([1.0, 2.0, np.nan], "site 2: .*NaN"),
        ([2**62] * 3, "might not fit"),
    ],
)
def test_bad_input_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        masked_sum(values)
