"""The BLAS and LAPACK routines that run for long, in place and without the interpreter's lock.

`scipy.linalg` holds the lock during these calls, which would serialise the tile pool and silence the
watchdog's thread. So the same routines are called through the function pointers that SciPy exports for
Cython. Matrices are in C order, perhaps as views of wider ones, and factors are lower.

OpenBLAS's threaded `syrk` packs each thread's whole share of the columns into a buffer of fixed size, and
overruns it on a large matrix. Its `potrf` calls that `syrk`, and so does NumPy for `A @ A.T`. So neither
routine is ever given more than a `BLOCK`. The rest goes to `gemm` and `trsm`, which are safe at any size.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cython_blas, cython_lapack

from ppdm_mpi.maths.threads import blas_threads

Matrix = NDArray[Any]

#: The largest side for `potrf` and `syrk`. Crashes begin at about four times this.
BLOCK = 4096
#: Below this many operations, one thread is quicker than several.
_PARALLEL_WORK = 1e9


def cholesky(A: Matrix) -> bool:
    """Replace A's lower triangle with L, where A = LLᵀ. False if A is not numerically positive definite."""
    with threads_for(len(A) ** 3):
        for first in range(0, len(A), BLOCK):
            block, below, left = slice(first, first + BLOCK), slice(first + BLOCK, None), slice(0, first)
            corner, panel, done = A[block, block], A[below, block], A[block, left]
            _call("syrk", A.dtype, "U", "T", len(corner), first, -1.0, done, 1.0, corner)
            if _call("potrf", A.dtype, "U", len(corner), corner, info=True):
                return False
            _call(
                "gemm",
                A.dtype,
                "T",
                "N",
                len(corner),
                len(panel),
                first,
                -1.0,
                done,
                A[below, left],
                1.0,
                panel,
            )
            forward(corner, panel)
    return bool(np.isfinite(A.diagonal()).all())


def add_gram(total: Matrix, rows: Matrix) -> None:
    """Add rowsᵀ·rows to the upper triangle of `total`, which OpenBLAS fills up to a quarter faster."""
    for first in range(0, len(total), BLOCK):
        block, right = slice(first, first + BLOCK), slice(first + BLOCK, None)
        some, rest, panel = rows[:, block], rows[:, right], total[block, right]
        _call("syrk", total.dtype, "L", "N", len(panel), len(rows), 1.0, some, 1.0, total[block, block])
        _call(
            "gemm", total.dtype, "N", "T", panel.shape[1], len(panel), len(rows), 1.0, rest, some, 1.0, panel
        )


def row_products(rows: Matrix) -> Matrix:
    """rows·rowsᵀ, on the threads that suit its size."""
    products = np.empty((len(rows), len(rows)), rows.dtype)
    with threads_for(rows.size * len(rows)):
        for first in range(0, len(rows), BLOCK):
            block, left = slice(first, first + BLOCK), slice(0, first)
            products[block, block] = rows[block] @ rows[block].T
            products[block, left] = rows[block] @ rows[left].T
            products[left, block] = products[block, left].T
    return products


def forward(L: Matrix, rows: Matrix) -> Matrix:
    """Replace each row x with L⁻¹x."""
    _call("trsm", L.dtype, "L", "U", "T", "N", len(L), len(rows), 1.0, L, rows)
    return rows


def backward(L: Matrix, B: Matrix) -> Matrix:
    """L⁻ᵀB, in a new array."""
    X = np.array(B, L.dtype, order="C")
    _call("trsm", L.dtype, "R", "U", "T", "N", X.shape[1], len(L), 1.0, L, X)
    return X


def solve(L: Matrix, B: Matrix) -> Matrix:
    """(LLᵀ)⁻¹B, in a new array."""
    return backward(L, forward(L, np.array(B.T, L.dtype, order="C")).T)


def inverse_diagonal(L: Matrix) -> Matrix:
    """The diagonal of (LLᵀ)⁻¹."""
    inverse = np.tril(L)
    with threads_for(len(L) ** 3):
        _call("trtri", L.dtype, "U", "N", len(L), inverse, info=True)
    return np.einsum("ij,ij->j", inverse, inverse)


def pack(A: Matrix) -> Matrix:
    """A symmetric matrix's upper triangle, row by row."""
    packed = np.empty(len(A) * (len(A) + 1) // 2, A.dtype)
    _call("trttp", A.dtype, "L", len(A), A, packed, info=True)
    return packed


def unpack(packed: Matrix) -> Matrix:
    """The lower triangle of the symmetric matrix that `pack` was given."""
    n = int((2 * packed.size) ** 0.5)
    A = np.zeros((n, n), packed.dtype)
    _call("tpttr", A.dtype, "L", n, packed, A, info=True)
    for top in range(0, n, 64):
        band, rest = slice(top, top + 64), slice(top, n)
        upper = A[band, rest].copy()
        A[band, rest] = 0
        A[rest, band] = upper.T
    return A


def threads_for(operations: float) -> Any:
    """A context in which BLAS has the threads that suit so many operations."""
    return blas_threads(None if operations > _PARALLEL_WORK else 1)


def _call(name: str, dtype: np.dtype[Any], *arguments: Any, info: bool = False) -> int:
    """Pass everything by reference. Fortran sees each matrix transposed, and then its leading dimension."""
    prefix, real = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}[dtype.char]
    routine, integer = _routine(prefix + name)
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.size == 0:
                return 0
            if argument.dtype != dtype or (argument.shape[-1] > 1 and argument.strides[-1] != dtype.itemsize):
                raise ValueError(f"{name} needs arrays of one type, with contiguous rows")
            pointers.append(ctypes.c_void_p(argument.ctypes.data))
            if argument.ndim == 2:
                leading = max(argument.strides[0] // dtype.itemsize, argument.shape[1])
                pointers.append(ctypes.byref(integer(leading)))
        elif isinstance(argument, str):
            pointers.append(argument.encode())
        else:
            pointers.append(ctypes.byref((real if isinstance(argument, float) else integer)(argument)))
    status = integer(0)
    routine(*pointers, *([ctypes.byref(status)] if info else []))
    return int(status.value)


@functools.cache
def _routine(name: str) -> tuple[Any, Any]:
    """The function, and the integer type that this build of SciPy gives it."""
    capsule = {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    signature = name_of(capsule)
    integer = ctypes.c_int if b" int *" in signature else ctypes.c_int64
    return ctypes.CFUNCTYPE(None)(pointer_in(capsule, signature)), integer
