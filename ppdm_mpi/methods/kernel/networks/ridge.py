"""Ridge regression on a basis, from its sums. The weights on the kernel functions solve

    (Σ w·k_x·k_xᵀ + λ·K_ZZ) α = Σ w·k_x·yᵀ,    λ = n·γ.

The quick forms of the sums are tried first. Where rounding has harmed the solution, it is refined against
fresh residuals; where that fails, the next form takes over.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ppdm_mpi.methods.kernel.networks.basis import (
    TASK_ROWS,
    Basis,
    Progress,
    SumForm,
    normal_sums,
    residual_sums,
)
from ppdm_mpi.methods.kernel.networks.exact import singular
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import map_tiles

#: Sums of fewer operations (rows × M²) than this take the accurate form at once.
QUICK_WORK = 1e10
#: Sums of more than this try float32.
SINGLE_WORK = 1e11
#: The Laplace kernel is far better conditioned, and tries the quick forms and float32 from here on.
LAPLACE_WORK = 2e9
#: Refinement gives up if a step leaves more than this share of the error. Trials left about a tenth.
_CONTRACTION = 0.5
_USUAL_CONTRACTION = 0.2


def forms_for(basis: Basis, rows: int, ridge: float, mixed: bool, rough: bool = False) -> list[SumForm]:
    """The forms worth trying, quickest first. Solutions are checked, so a wrong guess costs only time.

    A `rough` solution, which only starts the iterative solver, can bear more rounding.
    """
    work, laplace = rows * len(basis) ** 2, basis.spec.family == "laplace"
    if work <= (LAPLACE_WORK if laplace else QUICK_WORK):
        return [SumForm.WHITENED]
    # The normal matrix's least eigenvalue over its entries' size, by a rule fitted to trials. Rounding
    # errors average out over the tasks in float32, but not in the float64 factorisation.
    least = _least_eigenvalue(basis)
    margin = (ridge * least + least**2 / 300) / max(basis.gram[:64].var(), 1e-300)
    needed = (4e-8 if rough else 4e-7) * (TASK_ROWS / rows) ** 0.5
    single = mixed and (laplace or (work > SINGLE_WORK and margin > needed))
    return [SumForm.SINGLE] * bool(single) + [SumForm.DOUBLE] * bool(margin > 2e-13) + [SumForm.WHITENED]


def _least_eigenvalue(basis: Basis) -> float:
    """K_ZZ's, roughly, by inverse iteration. A large basis is judged by its first landmarks and its size."""
    size = min(len(basis.landmarks), 512)
    factor, vector = basis.gram[:size, :size].copy(), np.random.default_rng(0).standard_normal((size, 1))
    if not lapack.cholesky(factor):
        return 0.0
    for _ in range(8):
        vector = lapack.solve(factor, vector / np.linalg.norm(vector))
    return float((size / len(basis.landmarks)) ** 1.5 / np.linalg.norm(vector))


@dataclass(frozen=True)
class Solution:
    """A fitted network, and the Cholesky factor of its normal equations in their form."""

    basis: Basis
    form: SumForm
    factor: Floats
    network: KernelModel
    rows: int
    ridge: float
    #: The estimated root-mean-square error in the scores, and the size of the last correction to them.
    error: float = 0.0
    change: float = np.inf

    @property
    def accurate(self) -> bool:
        return self.error <= self.form.value

    def residuals(self, rows: Rows) -> Floats:
        """These training rows' part of what `refined` needs."""
        return residual_sums(self.basis, rows, self.form, self.network.weights)

    def refined(self, residuals: Floats) -> Solution | None:
        """One step of iterative refinement, from all rows' residuals. None if it gains too little."""
        weights = self.network.weights
        gradient = residuals - self.rows * self.ridge * (self.basis.gram @ weights)
        half = lapack.forward(self.factor, np.array(gradient.T, order="C"))
        change = float(np.linalg.norm(half, axis=1).max() / np.sqrt(self.rows))
        if not change < _CONTRACTION * self.change:
            return None
        network = replace(self.network, weights=weights + lapack.backward(self.factor, half.T))
        contraction = change / self.change if self.change < np.inf else _USUAL_CONTRACTION
        return replace(self, network=network, error=change * contraction / (1 - contraction), change=change)

    def leave_one_out(self, rows: Rows) -> Floats:
        """What the network would output at each of these training rows, had it not been trained on it."""
        if not len(rows):
            return np.empty((0, rows.outputs))
        whitening = self.basis.factor if self.form is SumForm.WHITENED else None
        # Leverages need no more digits than the factor has.
        factor = self.factor.astype(np.float32) if self.form is SumForm.SINGLE else self.factor

        def part(start: int, stop: int) -> Floats:
            features = self.basis.kernel.matrix(rows.X[start:stop])
            targets, fitted = rows.targets(slice(start, stop)), features @ self.network.weights
            if whitening is not None:
                lapack.forward(whitening, features)
            features = lapack.forward(factor, features.astype(factor.dtype, copy=False))
            leverage = rows.weights(slice(start, stop)) * np.einsum("ij,ij->i", features, features)
            return left_out(targets, fitted, leverage[:, None])

        return np.concatenate(list(map_tiles(part, len(rows), 256)))


def left_out(targets: Floats, fitted: Floats, leverage: Floats) -> Floats:
    """Leave-one-out outputs of any ridge regression: y - (y - f)/(1 - h)."""
    return targets - (targets - fitted) / np.maximum(1 - leverage, 1e-12)


def solve(basis: Basis, sums: Floats, form: SumForm, rows: int, ridge: float) -> Solution | None:
    """Solve the normal equations of so many rows. None if rounding has left them no Cholesky factor."""
    M, total = len(basis), lapack.unpack(sums)
    A, B = total[:M, :M], total[M:, :M].T
    spread = A.diagonal().copy()
    if form is SumForm.WHITENED:
        A[np.diag_indices(M)] += rows * ridge
        if not lapack.cholesky(A):
            raise singular(ridge)
        return Solution(basis, form, A, basis.network(lapack.solve(A, B)), rows, ridge)

    # With k = (k - m) + m: Σ w·kkᵀ gains m·sᵀ + s·mᵀ, where s = Σ w·(k - m) + Σ w·m/2.
    m, s = basis.typical, total[-1, :M] + total[-1, -1] * basis.typical / 2
    first, second = np.c_[m, s], np.c_[s, m]
    for top in range(0, M, 64):
        band, left = slice(top, top + 64), slice(0, min(top + 64, M))
        A[band, left] += rows * ridge * basis.gram[band, left] + first[band] @ second[left].T
    if not lapack.cholesky(A):
        return None
    weights = lapack.solve(A, B[:, :-1] + np.outer(m, total[-1, M:-1]))
    error = _score_error(basis, form, A, spread, weights, rows)
    return Solution(basis, form, A, basis.weighted(weights), rows, ridge, error)


def _score_error(basis: Basis, form: SumForm, L: Floats, spread: Floats, weights: Floats, rows: int) -> float:
    """An estimate, usually a few times too high, of the error that rounding leaves in the scores.

    An error E in the matrix moves the scores by at most |L⁻¹Eα|/√n. Each task rounds entry (i, j) by about
    ε·√(spread_i·spread_j)/tasks, independently, and a random vector of Eα's size stands in for Eα.
    """
    kernel = basis.kernel_for(form)
    squares = np.square(weights).max(axis=1)
    summing = np.finfo(kernel.dtype).eps * np.sqrt(spread * (spread @ squares) / max(1, rows / TASK_ROWS))
    solving = np.finfo(np.float64).eps * rows * np.sqrt(squares.sum())
    probes = np.random.default_rng(0).standard_normal((4, len(basis))) * (summing + solving)
    moved = np.square(lapack.forward(L, probes)).sum(axis=1).mean() / rows
    evaluating = kernel.rounding**2 * ((spread / rows + basis.typical**2) @ squares)
    return float(np.sqrt(moved + evaluating))


def fit_on_basis(
    basis: Basis, rows: Rows, ridge: float, mixed: bool = True, progress: Progress | None = None
) -> tuple[KernelModel, Floats]:
    """One site's network, and its leave-one-out outputs on the sampled rows.

    With fewer rows than landmarks it solves the smaller system (ΦΦᵀ + n·γ·I) W = Y.
    """
    n = len(rows)
    for form in forms_for(basis, n, ridge, mixed) if n >= len(basis) else ():
        solution = solve(basis, normal_sums(basis, rows, form, progress), form, n, ridge)
        while solution and not solution.accurate:
            solution = solution.refined(solution.residuals(rows))
        if solution:
            return solution.network, solution.leave_one_out(rows.sampled())
    quick = mixed and basis.spec.family == "laplace" and n * len(basis) ** 2 > LAPLACE_WORK / 4
    fit = (quick and _fit_dual(basis, rows, ridge, single=True)) or _fit_dual(
        basis, rows, ridge, single=False
    )
    if fit is None:
        raise singular(ridge)
    return fit


def _fit_dual(basis: Basis, rows: Rows, ridge: float, single: bool) -> tuple[KernelModel, Floats] | None:
    """None if there is no Cholesky factor, or if `single` precision for ΦΦᵀ has harmed the solution."""
    features, Y, penalties = (
        basis.features(rows.X, single),
        rows.targets(),
        len(rows) * ridge / rows.weights(),
    )
    K = lapack.row_products(features).astype(np.float64, copy=False)
    K[np.diag_indices(len(rows))] += penalties
    if not lapack.cholesky(K):
        return None
    W = lapack.solve(K, Y)
    network = basis.network(features.T @ W.astype(features.dtype))
    if single:
        # The exact solution has the outputs Y - penalties·W.
        errors = network.outputs(rows.X) - Y + penalties[:, None] * W
        if not np.square(errors).mean(axis=0).max() < SumForm.SINGLE.value**2:
            return None
    outputs = Y - W / lapack.inverse_diagonal(K)[:, None] if len(rows.sample) else Y
    return network, outputs[rows.sample]
