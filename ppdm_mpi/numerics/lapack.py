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

from ppdm_mpi.numerics.threads import blas_threads

Matrix = NDArray[Any]

#: The largest side for `potrf` and `syrk`. Crashes begin at about four times this.
BLOCK = 4096
#: The side of the triangles that are not halved again.
_LEAF = 128
#: Below this many operations, one thread is quicker than several.
_PARALLEL_WORK = 1e9


def cholesky(A: Matrix) -> bool:
    """Replace A's lower triangle with L, where A = LLᵀ. False if A is not numerically positive definite."""
    with threads_for(len(A) ** 3):
        return _factor_by_halves(A) and bool(np.isfinite(A.diagonal()).all())


def _factor_by_halves(A: Matrix) -> bool:
    """Nearly all the work is then in large products, which also makes it quicker than `potrf`."""
    if len(A) <= _LEAF:
        return not _call("potrf", A.dtype, "U", len(A), A, info=True)
    top, bottom = slice(0, _half(len(A))), slice(_half(len(A)), None)
    if not _factor_by_halves(A[top, top]):
        return False
    _add_row_products(A[bottom, bottom], forward(A[top, top], A[bottom, top]), -1.0)
    return _factor_by_halves(A[bottom, bottom])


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
    """The lower triangle of rows·rowsᵀ, on the threads that suit its size."""
    products = np.zeros((len(rows), len(rows)), rows.dtype)
    with threads_for(rows.size * len(rows)):
        _add_row_products(products, rows, 1.0)
    return products


def _add_row_products(total: Matrix, rows: Matrix, factor: float) -> None:
    """Add factor·rows·rowsᵀ to the lower triangle of `total`."""
    for first in range(0, len(rows), BLOCK):
        block, depth = slice(first, first + BLOCK), rows.shape[1]
        some, left = rows[block], total[block, :first]
        _call("syrk", total.dtype, "U", "T", len(some), depth, factor, some, 1.0, total[block, block])
        _call("gemm", total.dtype, "T", "N", first, len(some), depth, factor, rows[:first], some, 1.0, left)


def forward(L: Matrix, rows: Matrix) -> Matrix:
    """Replace each row x with L⁻¹x."""
    _substitute(L, rows, transposed=False)
    return rows


def backward(L: Matrix, B: Matrix) -> Matrix:
    """L⁻ᵀB, in a new array."""
    rows = np.array(B.T, L.dtype, order="C")
    _substitute(L, rows, transposed=True)
    return np.ascontiguousarray(rows.T)


def solve(L: Matrix, B: Matrix) -> Matrix:
    """(LLᵀ)⁻¹B, in a new array."""
    return backward(L, forward(L, np.array(B.T, L.dtype, order="C")).T)


def _substitute(L: Matrix, rows: Matrix, transposed: bool) -> None:
    """Replace each row x with L⁻¹x, or if `transposed` with L⁻ᵀx.

    OpenBLAS's `trsm` has half the speed of its products. So for many rows L is halved until the triangles are
    small, and those are inverted and multiplied, unless they are ill conditioned.
    """
    n, many, flag = len(L), len(rows) >= _LEAF // 2, "N" if transposed else "T"
    if many and n > _LEAF:
        top, bottom = slice(0, _half(n)), slice(_half(n), n)
        first, second = (bottom, top) if transposed else (top, bottom)
        known, rest = rows[:, first], rows[:, second]
        _substitute(L[first, first], known, transposed)
        sizes = rest.shape[1], len(rows), known.shape[1]
        _call("gemm", L.dtype, flag, "N", *sizes, -1.0, L[bottom, top], known, 1.0, rest)
        _substitute(L[second, second], rest, transposed)
    elif many and (inverse := _safe_inverse(L)) is not None:
        _call("trmm", L.dtype, "L", "U", flag, "N", n, len(rows), 1.0, inverse, rows)
    else:
        _call("trsm", L.dtype, "L", "U", flag, "N", n, len(rows), 1.0, L, rows)


def _half(n: int) -> int:
    """About n/2, and where possible a multiple of the widths that BLAS kernels have."""
    return n // 96 * 48 or n // 2


def _safe_inverse(L: Matrix) -> Matrix | None:
    """The inverse of a small factor, or None if multiplying by it would lose more than about two digits."""
    inverse = np.tril(L)
    size = float(np.abs(inverse).max(initial=0))
    singular = _call("trtri", L.dtype, "U", "N", len(L), inverse, info=True)
    return inverse if not singular and size * float(np.abs(inverse).max(initial=0)) < 100 else None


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
