"""Kernel ridge on a public basis of M landmarks Z.

With k_x = k(Z, x) and K_ZZ = LLᵀ, the features are φ(x) = L⁻¹k_x, and the weights on the kernel functions
solve the normal equations

    (Σ w·k_x·k_xᵀ + λ·K_ZZ) α = Σ w·k_x·yᵀ,    λ = n·γ.

The sums over rows are all that is needed of the data, and those of several sites add up. They come in three
forms. Summing φφᵀ is always accurate. Summing kkᵀ takes half the work, or a quarter in float32, but squares
the condition number, so `solve` estimates the harm and declines if there is any to speak of.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.maths import lapack
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.exact import singular
from ppdm_mpi.maths.kernel import Kernel, Network
from ppdm_mpi.maths.rows import Rows
from ppdm_mpi.maths.threads import map_tiles

#: Added to K_ZZ's diagonal. Wide kernels and near landmarks would otherwise leave it singular.
JITTER = 1e-8
#: Sums of fewer operations (rows × M²) than this take the accurate form at once.
QUICK_WORK = 1e10
#: Sums of more than this try float32.
SINGLE_WORK = 1e11


class Form(enum.Enum):
    """How the sums are taken, with the root-mean-square error in the scores that each may cause."""

    SINGLE = 1e-3
    DOUBLE = 1e-7
    WHITENED = np.inf


def forms_for(rows: int, landmarks: int, mixed: bool) -> list[Form]:
    """The forms to try, quickest first."""
    work = rows * landmarks**2
    forms = [Form.SINGLE] * (mixed and work > SINGLE_WORK) + [Form.DOUBLE] * (work > QUICK_WORK)
    return [*forms, Form.WHITENED]


class Basis:
    def __init__(self, landmarks: Floats, sigma: float) -> None:
        self.landmarks, self.sigma = landmarks, sigma
        self.kernel = Kernel(landmarks, sigma)
        self.gram = self.kernel.matrix(landmarks)
        np.fill_diagonal(self.gram, 1 + max(JITTER, 1e3 * self.kernel.rounding))
        #: Taken off the kernel values before they are multiplied, which keeps more of their digits.
        self.typical = self.gram.mean(axis=0).astype(np.float32).astype(np.float64)

    def __len__(self) -> int:
        return len(self.landmarks)

    @cached_property
    def factor(self) -> Floats:
        factor = self.gram.copy()
        if not lapack.cholesky(factor):
            raise ArithmeticError("the landmarks' kernel matrix has no Cholesky factor")
        return factor

    def features(self, X: Floats) -> Floats:
        """φ at each row of X."""
        features, factor = np.empty((len(X), len(self))), self.factor

        def fill(start: int, stop: int) -> None:
            features[start:stop] = lapack.forward(factor, self.kernel.matrix(X[start:stop]))

        for _ in map_tiles(fill, len(X), 512):
            pass
        return features

    def network(self, beta: Floats) -> Network:
        """The function x → φ(x)ᵀβ."""
        return Network(self.landmarks, lapack.backward(self.factor, beta), self.sigma)


def normal_sums(basis: Basis, rows: Rows, form: Form, progress: Any = None) -> Floats:
    """The packed lower triangle of Σ w·uuᵀ, where u is a row's features followed by its one-hot label.

    No entry exceeds the sum of the weights. Memory does not grow with the rows.
    """
    M, size = len(basis), len(basis) + rows.classes
    kernel = Kernel(basis.landmarks, basis.sigma, np.float32) if form is Form.SINGLE else basis.kernel
    factor = basis.factor if form is Form.WHITENED else None
    offset = (basis.typical if factor is None else np.zeros(M)).astype(kernel.dtype)

    def gram_of(start: int, stop: int) -> NDArray[Any]:
        gram = np.zeros((size, size), kernel.dtype)
        buffer = np.empty((min(_panel_rows(M), stop - start), size), kernel.dtype)
        for top in range(start, stop, len(buffer)):
            part = slice(top, min(top + len(buffer), stop))
            panel = buffer[: part.stop - top]
            for some, columns, tile in kernel.tiles(rows.X[part]):
                np.subtract(tile, offset[columns], out=panel[some, columns])
            if factor is not None:
                lapack.forward(factor, panel[:, :M])
            panel[:, M:] = rows.targets(part)
            if (rows.class_weights != 1).any():
                panel *= np.sqrt(rows.weights(part), dtype=kernel.dtype)[:, None]
            lapack.add_gram(gram, panel)
        return lapack.pack(gram)

    total = np.zeros(size * (size + 1) // 2)
    for done, part in enumerate(map_tiles(gram_of, len(rows), _TASK_ROWS), 1):
        total += part
        if progress:
            progress(min(done * _TASK_ROWS, len(rows)), len(rows))
    return total


#: Rows that one thread sums in the form's own precision, before they join the float64 total.
_TASK_ROWS = 4096


def _panel_rows(landmarks: int) -> int:
    return 1024 if landmarks > 256 else 256


@dataclass(frozen=True)
class Solution:
    """A fitted network, and the Cholesky factor of its normal equations in their form."""

    basis: Basis
    form: Form
    factor: Floats
    network: Network

    def leave_one_out(self, rows: Rows) -> Floats:
        """What the network would output at each of these training rows, had it not been trained on that one."""
        if self.form is Form.WHITENED:
            self.basis.factor  # noqa: B018 - computed before the threads need it

        def part(start: int, stop: int) -> Floats:
            features = self.basis.kernel.matrix(rows.X[start:stop])
            targets, fitted = rows.targets(slice(start, stop)), features @ self.network.weights
            if self.form is Form.WHITENED:
                lapack.forward(self.basis.factor, features)
            lapack.forward(self.factor, features)
            leverage = rows.weights(slice(start, stop)) * np.einsum("ij,ij->i", features, features)
            return left_out(targets, fitted, leverage[:, None])

        return np.concatenate([np.empty((0, rows.classes)), *map_tiles(part, len(rows), 256)])


def left_out(targets: Floats, fitted: Floats, leverage: Floats) -> Floats:
    """Leave-one-out outputs of any ridge regression: y - (y - f)/(1 - h)."""
    return targets - (targets - fitted) / np.maximum(1 - leverage, 1e-12)


def solve(basis: Basis, sums: Floats, form: Form, rows: int, ridge: float) -> Solution | None:
    """Solve the normal equations of so many rows. None if the sums' form is not accurate enough for them."""
    M, total = len(basis), lapack.unpack(sums)
    A, B, class_totals = total[:M, :M], total[M:, :M].T, total.diagonal()[M:]
    spread = A.diagonal().copy()
    if form is Form.WHITENED:
        A[np.diag_indices(M)] += rows * ridge
        if not lapack.cholesky(A):
            raise singular(ridge)
        return Solution(basis, form, A, basis.network(lapack.solve(A, B)))

    # With k = (k - m) + m: Σ w·kkᵀ gains m·sᵀ + s·mᵀ, where s = Σ w·(k - m) + Σ w·m/2.
    m, s = basis.typical, B.sum(axis=1) + class_totals.sum() * basis.typical / 2
    for top in range(0, M, 64):
        band, left = slice(top, top + 64), slice(0, min(top + 64, M))
        A[band, left] += rows * ridge * basis.gram[band, left] + np.c_[m, s][band] @ np.c_[s, m][left].T
    if not lapack.cholesky(A):
        return None
    weights = lapack.solve(A, B + np.outer(m, class_totals))
    if not _score_error(basis, form, A, spread, weights, rows) < form.value:
        return None
    return Solution(basis, form, A, Network(basis.landmarks, weights, basis.sigma))


def _score_error(basis: Basis, form: Form, L: Floats, spread: Floats, weights: Floats, rows: int) -> float:
    """An estimate of the root-mean-square error that rounding leaves in the scores.

    An error E in the matrix moves the scores by at most |L⁻¹Eα|/√n. Each task rounds entry (i, j) by about
    ε·√(spread_i·spread_j)/tasks, independently, and a random vector of Eα's size stands in for Eα.
    """
    kernel = Kernel(basis.landmarks, basis.sigma, np.float32) if form is Form.SINGLE else basis.kernel
    squares = np.square(weights).max(axis=1)
    summing = np.finfo(kernel.dtype).eps * np.sqrt(spread * (spread @ squares) / max(1, rows / _TASK_ROWS))
    solving = np.finfo(np.float64).eps * rows * np.sqrt(squares.sum())
    probes = np.random.default_rng(0).standard_normal((4, len(basis))) * (summing + solving)
    moved = np.square(lapack.forward(L, probes)).sum(axis=1).mean() / rows
    evaluating = kernel.rounding**2 * ((spread / rows + basis.typical**2) @ squares)
    return float(np.sqrt(moved + evaluating))


def fit_on_basis(
    basis: Basis, rows: Rows, ridge: float, mixed: bool = True, progress: Any = None
) -> tuple[Network, Floats]:
    """One site's network, and its leave-one-out outputs on the sampled rows.

    With fewer rows than landmarks it solves the smaller system (ΦΦᵀ + n·γ·I) W = Y.
    """
    n = len(rows)
    if n >= len(basis):
        for form in forms_for(n, len(basis), mixed):
            if solution := solve(basis, normal_sums(basis, rows, form, progress), form, n, ridge):
                return solution.network, solution.leave_one_out(rows.sampled())
    features, Y = basis.features(rows.X), rows.targets()
    with lapack.threads_for(n * n * len(basis)):
        K = features @ features.T
    K[np.diag_indices(n)] += n * ridge / rows.weights()
    if not lapack.cholesky(K):
        raise singular(ridge)
    W = lapack.solve(K, Y)
    return basis.network(features.T @ W), (Y - W / lapack.inverse_diagonal(K)[:, None])[rows.sample]
