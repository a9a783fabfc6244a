import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.methods.kernel.networks.kernel import Kernel, KernelModel
from ppdm_mpi.numerics.threads import map_tiles, use_threads
from tests import reference


@given(st.integers(0, 700), st.integers(1, 1100), st.integers(1, 5), st.floats(0.3, 30), st.integers(1, 3))
def test_tiled_outputs_equal_the_naive_ones(rows, centres, features, sigma, threads):
    rng = np.random.default_rng(rows)
    X, Z, W = (
        rng.normal(size=(rows, features)),
        rng.normal(size=(centres, features)),
        rng.normal(size=(centres, 3)),
    )
    with use_threads(threads):
        outputs = KernelModel(Z, W, sigma).outputs(X)
    np.testing.assert_allclose(outputs, reference.kernel(X, Z, sigma) @ W, atol=1e-10)


@pytest.mark.parametrize("centres", [1, 513, 1300])
def test_the_centres_own_matrix_equals_the_naive_one(centres):
    Z = np.random.default_rng(0).normal(size=(centres, 3))
    with use_threads(2):
        np.testing.assert_allclose(Kernel(Z, 2).gram(Z), reference.kernel(Z, Z, 2), atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("features", [3, 200])
def test_rounding_bounds_the_error(dtype, features):
    X, Z = np.random.default_rng(0).normal(size=(2, 150, features))
    kernel = Kernel(Z, features**0.5, dtype)
    assert np.abs(kernel.matrix(X) - reference.kernel(X, Z, features**0.5)).max() < 4 * kernel.rounding


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sigma", [1e-30, 1e-6, 1.0, 1e30])
def test_extreme_rows_and_widths_stay_finite(sigma):
    Z = np.random.default_rng(0).normal(size=(20, 3))
    K = Kernel(Z, sigma).matrix(np.vstack([Z, [[1e300, -1e300, 0]]]))
    assert ((K >= 0) & (K <= 1.001)).all()
    assert not K[-1].any()


def test_working_memory_does_not_grow_with_the_rows():
    rng = np.random.default_rng(0)
    network, peaks = KernelModel(rng.normal(size=(500, 4)), rng.normal(size=(500, 1)), 1.0), []
    for rows in (5_000, 50_000):
        X = rng.normal(size=(rows, 4))
        tracemalloc.start()
        with use_threads(1):
            network.outputs(X)
        peaks.append(tracemalloc.get_traced_memory()[1] - 8 * rows)
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_tiles_come_back_in_order():
    with use_threads(3):
        assert list(map_tiles(lambda start, stop: (start, stop), 10, 4)) == [(0, 4), (4, 8), (8, 10)]
