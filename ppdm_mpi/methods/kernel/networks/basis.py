"""A public basis of M landmarks Z, and the sums over rows that ridge regression on it needs.

With k_x = k(Z, x) and K_ZZ = LLᵀ, the features are φ(x) = L⁻¹k_x. The sums of several sites add up, and they
come in three forms. Summing φφᵀ is always accurate. Summing kkᵀ takes half the work, or a quarter in float32,
but squares the condition number; `ridge` measures the harm, and repairs it or declines.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.methods.kernel.networks.kernel import GAUSSIAN, Kernel, KernelModel, KernelSpec
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import map_tiles

#: Added to K_ZZ's diagonal. Wide kernels and near landmarks would otherwise leave it singular.
JITTER = 1e-8
#: The most rows that one thread sums in the form's own precision, before they join the float64 total.
TASK_ROWS = 4096

Progress = Callable[[int, int], None]


class SumForm(enum.Enum):
    """How the sums are taken, with the root-mean-square error in the scores that each may leave."""

    SINGLE = 1e-3
    DOUBLE = 1e-7
    WHITENED = np.inf


class Basis:
    """The kernel functions at the landmarks, followed by any additive features."""

    def __init__(self, landmarks: Floats, sigma: float, spec: KernelSpec = GAUSSIAN) -> None:
        self.landmarks, self.sigma, self.spec = landmarks, sigma, spec
        self.kernel = Kernel(landmarks, sigma, spec=spec)
        self.gram = self.kernel.gram(landmarks)
        among_landmarks = self.gram[: len(landmarks), : len(landmarks)]
        np.fill_diagonal(among_landmarks, 1 + max(JITTER, 1e3 * self.kernel.rounding))
        means = among_landmarks.mean(axis=0)
        if spec.additive:
            means = np.r_[means, spec.additive(landmarks).mean(axis=0)]
        #: Taken off the features before they are multiplied, which keeps more of their digits.
        self.typical = means.astype(np.float32).astype(np.float64)

    def __len__(self) -> int:
        return len(self.kernel)

    @cached_property
    def factor(self) -> Floats:
        factor = self.gram.copy()
        if not lapack.cholesky(factor):
            raise ArithmeticError("the landmarks' kernel matrix has no Cholesky factor")
        return factor

    def kernel_for(self, form: SumForm) -> Kernel:
        return self._single_kernel if form is SumForm.SINGLE else self.kernel

    @cached_property
    def _single_kernel(self) -> Kernel:
        return Kernel(self.landmarks, self.sigma, np.float32, self.spec)

    @cached_property
    def _single_factor(self) -> NDArray[np.float32]:
        return self.factor.astype(np.float32)

    def features(self, X: Floats, single: bool = False) -> NDArray[Any]:
        """φ at each row of X, in float64 or else in float32."""
        kernel, factor = (self._single_kernel, self._single_factor) if single else (self.kernel, self.factor)
        features = np.empty((len(X), len(self)), kernel.dtype)

        def fill(start: int, stop: int) -> None:
            features[start:stop] = lapack.forward(factor, kernel.matrix(X[start:stop]))

        for _ in map_tiles(fill, len(X), 512):
            pass
        return features

    def network(self, beta: Floats) -> KernelModel:
        """The function x → φ(x)ᵀβ."""
        return self.weighted(lapack.backward(self.factor, beta))

    def weighted(self, alpha: Floats) -> KernelModel:
        """The function x → k_xᵀα."""
        return KernelModel(self.landmarks, alpha, self.sigma, self.spec)


def normal_sums(basis: Basis, rows: Rows, form: SumForm, progress: Progress | None = None) -> Floats:
    """The packed triangle of Σ w·uuᵀ, where u is a row's features followed by its targets.

    The quick forms take `basis.typical` off the features, and end u with a 1, whose products undo that.
    No entry exceeds Σ w·max|u|². Memory does not grow with the rows.
    """
    M, kernel = len(basis), basis.kernel_for(form)
    factor = basis.factor if form is SumForm.WHITENED else None
    size = _side(basis, rows, form)
    offset = (basis.typical if factor is None else np.zeros(M)).astype(kernel.dtype)

    def gram_of(start: int, stop: int) -> NDArray[Any]:
        gram = np.zeros((size, size), kernel.dtype)
        buffer = np.empty((min(1024 if M > 256 else 256, stop - start), size), kernel.dtype)
        for top in range(start, stop, len(buffer)):
            part = slice(top, min(top + len(buffer), stop))
            panel = buffer[: part.stop - top]
            for some, columns, tile in kernel.tiles(rows.X[part]):
                np.subtract(tile, offset[columns], out=panel[some, columns])
            if factor is not None:
                lapack.forward(factor, panel[:, :M])
            panel[:, M : M + rows.outputs], panel[:, M + rows.outputs :] = rows.targets(part), 1
            if rows.weighted:
                panel *= np.sqrt(rows.weights(part), dtype=kernel.dtype)[:, None]
            lapack.add_gram(gram, panel)
        return lapack.pack(gram)

    return _total(gram_of, len(rows), np.zeros(sums_length(basis, rows, form)), progress)


def sums_length(basis: Basis, rows: Rows, form: SumForm) -> int:
    return math.comb(_side(basis, rows, form) + 1, 2)


def _side(basis: Basis, rows: Rows, form: SumForm) -> int:
    return len(basis) + rows.outputs + (form is not SumForm.WHITENED)


def residual_sums(
    basis: Basis, rows: Rows, form: SumForm, weights: Floats, progress: Progress | None = None
) -> Floats:
    """Σ w·k·(y - kᵀ·weights)ᵀ, of shape (M, C). It costs one pass over the kernel, and no M × M product."""
    kernel = basis.kernel_for(form)

    def part(start: int, stop: int) -> Floats:
        some = slice(start, stop)
        return kernel.residual_sums(rows.X[some], weights, rows.targets(some), rows.weights(some))

    return _total(part, len(rows), np.zeros(weights.shape), progress)


def _total(
    part: Callable[[int, int], NDArray[Any]], rows: int, total: Floats, progress: Progress | None
) -> Floats:
    """Add part(start, stop) to `total` for each task of the rows, on the rank's threads."""
    task = _task_rows(rows)
    for done, found in enumerate(map_tiles(part, rows, task), 1):
        total += found
        if progress:
            progress(min(done * task, rows), rows)
    return total


def _task_rows(rows: int) -> int:
    """The size of an even number of equal tasks, so that threads finish together."""
    return TASK_ROWS if rows <= TASK_ROWS // 2 else math.ceil(rows / (2 * math.ceil(rows / (2 * TASK_ROWS))))
