import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.scheduler import simulate
from ppdm_mpi.numerics.scaling import Scaler
from tests.helpers import federate


def moments_of(X, cuts, **terms):
    parts = np.split(X, cuts)
    results = federate(len(parts), lambda fed: column_moments(fed, parts[fed.site.index]), **terms)
    assert len({(each.count.tobytes(), each.mean.tobytes(), each.std.tobytes()) for each in results}) == 1
    return results[0]


def exact_moments(column):
    values = [Fraction(value) for value in column if not math.isnan(value)]
    mean = sum(values) / len(values)
    variance = sum((value - mean) ** 2 for value in values) / len(values)
    unit = Fraction(float(max(map(abs, values))))
    return len(values), float(mean), math.sqrt(variance / unit**2) * float(unit)


@pytest.mark.parametrize("cuts", [[], [1], [0, 5, 5, 2500], list(range(90, 3000, 90))])
def test_tiny_huge_and_offset_columns_in_one_run(cuts):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 6)) * [1e-7, 1e8, 1, 1e-3, 1e140, 1e-140] + [
        1e-6,
        1e9,
        1.7e9,
        1.7e9,
        1e141,
        1e-139,
    ]
    X[:, 0].sort()
    X[:, 1:3][rng.random((3000, 2)) < 0.2] = np.nan
    count, mean, std = zip(*map(exact_moments, X.T), strict=True)
    moments = moments_of(X, cuts)
    assert moments.count.tolist() == list(count)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-15)
    np.testing.assert_allclose(moments.std, std, rtol=1e-13)


@pytest.mark.parametrize(("rows", "cuts"), [(7, [3]), (1000, [1, 700]), (100_003, [50_000])])
def test_constant_columns_have_no_deviation_at_all(rows, cuts):
    values = np.array([0, 0.1, -1 / 3, 1.7e9 + 0.1, 1e-300, 1e100, *np.random.default_rng(0).normal(size=30)])
    moments = moments_of(np.tile(values, (rows, 1)), cuts)
    assert np.array_equal(moments.mean, values)
    assert not moments.std.any()
    assert (Scaler.standard(moments).scale == 1).all()


def test_a_column_of_too_few_values_is_never_summed():
    X = np.full((12, 3), np.nan)
    X[:5, 0], X[4:8, 1] = range(5), 7.0
    moments = moments_of(X, [6])
    np.testing.assert_equal(
        [moments.count, moments.mean, moments.std], [[5, 4, 0], [2, np.nan, np.nan], [2**0.5, np.nan, np.nan]]
    )
    assert moments_of(X, [6], min_rows=4).mean[1] == 7
    assert np.array_equal(Scaler.standard(moments).apply(np.array([[2.0, 7, 8]])), [[0, 7, 8]])

    topics = set()
    simulate(
        3,
        lambda site: column_moments(Federation(site, Terms(min_rows=16)), X),
        on_send=lambda message: topics.add(message.topic),
    )
    assert topics == {"public keys", "column counts"}


@pytest.mark.parametrize("values", [[np.inf], [np.inf, -np.inf], [1e200], [1e308, 1e308]])
def test_infinite_or_overflowing_columns_are_refused(values):
    X = np.ones((10, 3))
    X[: len(values), 2] = values
    with pytest.raises(InputError, match="site 0: feature 2"):
        moments_of(X, [5])


def test_working_memory_does_not_grow_with_the_rows():
    X = np.random.default_rng(0).normal(size=(1_000_000, 4))
    X[::9, 0] = np.nan
    tracemalloc.start()
    moments = moments_of(X, [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 20
    np.testing.assert_allclose(moments.std, np.nanstd(X, axis=0), rtol=1e-12)
