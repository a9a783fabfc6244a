import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.threads import use_threads


@given(st.integers(1, 150), st.integers(1, 9), st.sampled_from([7, 50, lapack.BLOCK]))
def test_lapack_wrappers_equal_numpy_in_blocks_of_any_size(n, columns, block):
    rng = np.random.default_rng(n)
    rows, B = rng.normal(size=(n + 5, n)), rng.normal(size=(n, columns))
    A = np.zeros((n + 2, n + 2))[:n, :n]
    with patch.multiple(lapack, BLOCK=block, _LEAF=min(block, 128)):
        np.testing.assert_allclose(lapack.row_products(rows), np.tril(rows @ rows.T), atol=1e-12)
        lapack.add_gram(A, rows)
        A[:] = lapack.unpack(lapack.pack(A))
        np.testing.assert_allclose(A, np.tril(rows.T @ rows), atol=1e-12)
        assert lapack.cholesky(A)
        solved = lapack.solve(A, B)
    np.testing.assert_allclose(A, np.linalg.cholesky(rows.T @ rows), atol=1e-11)
    inverse = np.linalg.inv(rows.T @ rows)
    np.testing.assert_allclose(solved, inverse @ B, atol=1e-9)
    np.testing.assert_allclose(lapack.inverse_diagonal(A), inverse.diagonal())


@pytest.mark.parametrize("block", [1, 2])
@pytest.mark.parametrize("corner", [2.0, np.nan])
def test_cholesky_declines_what_is_not_positive_definite(monkeypatch, corner, block):
    monkeypatch.setattr(lapack, "_LEAF", block)
    assert not lapack.cholesky(np.array([[1.0, corner], [corner, 1.0]]))


def test_the_routines_that_crash_never_get_more_than_a_block(monkeypatch):
    sides, call = {"potrf": [], "syrk": []}, lapack._call

    def watched(name, dtype, *arguments, **options):
        sides.get(name, []).append(next(a for a in arguments if isinstance(a, int)))
        return call(name, dtype, *arguments, **options)

    monkeypatch.setattr(lapack, "BLOCK", 128)
    monkeypatch.setattr(lapack, "_call", watched)
    A = np.eye(600)
    lapack.add_gram(A, np.ones((3, 600)))
    assert lapack.cholesky(A)
    assert max(sides["potrf"]) <= max(sides["syrk"]) == 128


def test_the_factor_is_right_on_two_threads():
    A = np.random.default_rng(0).random((1300, 1300))
    A += A.T + 100 * np.eye(1300)
    wanted = np.linalg.cholesky(A)
    with use_threads(2):
        assert lapack.cholesky(A)
    np.testing.assert_allclose(np.tril(A), wanted, atol=1e-12)


def test_an_ill_conditioned_factor_is_as_accurate_as_lapack_s():
    x = np.linspace(0, 30, 600)
    A = np.exp(-np.square(x[:, None] - x)) + 1e-11 * np.eye(600)
    L = A.copy()
    assert lapack.cholesky(L)
    assert np.abs(np.tril(L) @ np.tril(L).T - A).max() < 1e-13
    assert np.abs(lapack.forward(L, A.copy()) @ np.tril(L).T - A).max() < 1e-13


@pytest.mark.slow
def test_a_product_that_crashes_threaded_openblas_is_right():
    script = """
import numpy as np
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.threads import blas_threads
total = np.zeros((16_000, 16_000))
with blas_threads(2):
    lapack.add_gram(total, np.ones((384, len(total))))
print(total[0].min(), total[:, -1].min(), total.diagonal().max())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["384.0"] * 3
