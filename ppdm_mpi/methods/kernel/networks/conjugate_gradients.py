"""Preconditioned conjugate gradients for the normal equations A·α = B of `ridge`, without forming A.

The preconditioner P is the same matrix for a random sample of the rows, factored by Cholesky, and the
sample's own solution is the starting point. A step costs one pass over the kernel, rows × M, and not
rows × M². The pass gives the true residual r = B - A·α at a trial point α + p, from which

    A·p = r(α) - r(α + p),    α ← α + τ·p  with  τ = pᵀr/pᵀAp,    p ← P⁻¹r + β·p.

Since residuals are measured and never merely updated, √(rᵀP⁻¹r/n) is a fair estimate of the root-mean-square
error in the scores, rounding included. Passes start in float32 where that is allowed, and go on in float64
if it stalls.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ppdm_mpi.methods.kernel.networks.basis import Basis, SumForm
from ppdm_mpi.methods.kernel.networks.kernel import KernelModel
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.numerics import lapack
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.targets import Classes

#: After so many passes the direct solver takes over.
MOST_PASSES = 40
#: So many passes in a row must at least halve the error.
_PATIENCE = 4
#: Passes that each leave under this share of the error are quick.
_QUICK = 0.4
#: P may exceed A in some directions, which hides up to about this factor of the error.
_SAFETY = 1.4
#: Random directions from which leverages are estimated. Each is then off by about √(2/64), without bias.
_PROBES = 64


def weighted_sample(rows: Rows, share: float, rng: np.random.Generator) -> tuple[Rows, float]:
    """About `share` of the rows, drawn in proportion to weight, and the weight that each then stands for."""
    if not len(rows):
        return rows, 0.0
    order, size = rng.permutation(len(rows)), math.ceil(share * len(rows))
    running = np.cumsum(rows.weights(order))
    weight = running[-1] / size
    drawn = np.sort(order[np.searchsorted(running[:-1], (np.arange(size) + rng.random()) * weight)])
    target = Classes(np.ones(rows.outputs)) if rows.weighted else rows.target
    return Rows(rows.X[drawn], rows.y[drawn], target, np.arange(0)), weight


@dataclass(frozen=True)
class Preconditioner:
    """P = LLᵀ. Where the sample's sums were whitened, L is the basis's factor times `factor`."""

    basis: Basis
    factor: Floats
    whitened: bool

    def solve(self, residuals: Floats) -> Floats:
        """P⁻¹·residuals."""
        half = np.array(residuals.T, order="C")
        if self.whitened:
            lapack.forward(self.basis.factor, half)
        return self._backward(lapack.forward(self.factor, half).T)

    def probes(self) -> Floats:
        """V (M, _PROBES), such that |Vᵀk|² estimates kᵀP⁻¹k."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.factor), _PROBES))
        return self._backward(signs / math.sqrt(_PROBES))

    def _backward(self, half: Floats) -> Floats:
        solved = lapack.backward(self.factor, half)
        return lapack.backward(self.basis.factor, solved) if self.whitened else solved


@dataclass(frozen=True)
class Iterate:
    """Where the search stands. Each output is a problem of its own, with its own τ and β."""

    weights: Floats
    #: The step p to the next trial point.
    direction: Floats
    #: r at `weights`. It is not known before the first pass in a precision.
    residuals: Floats
    #: The estimated error after each pass in the present precision.
    errors: Floats
    single: bool
    passes: int = 0

    @classmethod
    def at(cls, weights: Floats, single: bool, passes: int = 0) -> Iterate:
        zeros = np.zeros_like(weights)
        return cls(weights, zeros, zeros, np.empty(0), single, passes)

    def stored(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Iterate:
        return cls(**{field.name: state[field.name] for field in fields(cls)})

    @property
    def trial(self) -> Floats:
        """The weights at which the next pass must sum the residuals."""
        return self.weights + self.direction

    @property
    def error(self) -> float:
        return float(self.errors[-1]) if len(self.errors) else math.inf

    def best(self) -> tuple[Floats, float]:
        """The best weights so far, and their estimated error.

        While errors fall quickly and steadily, the trial point is better still, and needs no pass to say so.
        """
        recent = self.errors[-3:]
        contraction = (recent[1:] / recent[:-1]).max() if len(recent) > 1 and recent.all() else math.inf
        if contraction < _QUICK:
            return self.trial, self.error * contraction / (1 - contraction)
        return self.weights, self.error

    @property
    def stalled(self) -> bool:
        slow = len(self.errors) > _PATIENCE and not self.error < self.errors[-1 - _PATIENCE] / 2
        return slow or self.passes >= MOST_PASSES

    def next_step(self, tolerance: float) -> str:
        """The name of the `SumForm` for the next pass, or else "done" or "failed"."""
        if self.best()[1] <= tolerance:
            return "done"
        return "failed" if self.stalled else (SumForm.SINGLE if self.single else SumForm.DOUBLE).name

    def stepped(self, sums: Floats, preconditioner: Preconditioner, rows: int, ridge: float) -> Iterate:
        """The next iterate, from all rows' `residual_sums` at the trial point."""
        p, before = self.direction, self.residuals
        at_trial = sums - rows * ridge * (preconditioner.basis.gram @ self.trial)
        Ap = before - at_trial
        curvature = _dots(p, Ap)
        tau = _ratio(_dots(p, before), curvature, otherwise=1.0)
        residuals = before - tau * Ap
        z = preconditioner.solve(residuals)
        error = _SAFETY * math.sqrt(np.abs(_dots(residuals, z)).max() / rows)
        direction = z - _ratio(_dots(z, Ap), curvature, otherwise=0.0) * p
        errors = np.r_[self.errors, error]
        new = Iterate(self.weights + tau * p, direction, residuals, errors, self.single, self.passes + 1)
        return Iterate.at(new.weights, False, new.passes) if new.stalled and new.single else new


def _dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("mc,mc->c", a, b)


def _ratio(above: Floats, below: Floats, otherwise: float) -> Floats:
    """above/below, for the outputs whose curvature `below` is positive. The others have no step to scale."""
    return np.divide(above, below, out=np.full(len(above), otherwise), where=below > 0)


def estimated_leave_one_out(network: KernelModel, probes: Floats, rows: Rows) -> Floats:
    """Leave-one-out outputs y - (y - f)·(1 + w·kᵀP⁻¹k), where P stands for A without the row."""
    outputs = replace(network, weights=np.hstack([network.weights, probes])).outputs(rows.X)
    fitted, projected = np.split(outputs, [rows.outputs], axis=1)
    growth = 1 + rows.weights() * np.einsum("ij,ij->i", projected, projected)
    return rows.targets() - (rows.targets() - fitted) * growth[:, None]
