"""Newton's method on the sites' summed derivatives:

    β ← β - (Σ_sites H + R)⁻¹ (Σ_sites g + Rβ),

where R is the penalty. All sites learn the summed loss, gradient and Hessian at each step. Site 0 solves by
Cholesky, halves a step that made the loss worse, and tells all where to go next.

If a single row has two flags, their cell of the Hessian is a function of that row's score, and a few steps
would give the row away. So under the limits on detail, each row's part of the Hessian gets a secret factor
near 1. That changes the path, but not the minimum.

The decrement gᵀH⁻¹g shrinks at least 80-fold a step near a minimum. If the classes can be separated there is
no minimum: the coefficients grow without end, and the decrement shrinks only by a factor of about e a step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.linear import likelihood
from ppdm_mpi.methods.linear.likelihood import Derivatives, Likelihood
from ppdm_mpi.numerics import symmetric
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits

_SENTENCE = (
    "At each Newton step, all sites learned the coefficients and the federation's loss, gradient and "
    "Hessian, which hold sums over every category and pair of categories."
)
DERIVATIVES = Release("Newton sums", _SENTENCE, detailed=True)
STEPS = Release("Newton steps", _SENTENCE, "public")

_MOST_STEPS = 100
_CONVERGED = 1e-16
#: Below this decrement, slow progress can only mean separation.
_NEAR = 1e-7
#: The secret factors lie within this of 1.
_BLUR = 0.1
_PENALTY = "a penalty such as --ridge 0.01"


async def summed_derivatives(
    fed: Federation, own: Likelihood, B: Floats, isolable: int, factors: Floats | None = None
) -> Derivatives:
    total = await fed.sum(DERIVATIVES.at(len(B), isolable), own.derivatives(B, factors).packed())
    return Derivatives.unpacked(total, B.size)


def penalised(found: Derivatives, penalty: Floats, B: Floats) -> Derivatives:
    beta = B.T.ravel()
    pull = penalty @ beta
    return Derivatives(found.loss + float(beta @ pull) / 2, found.gradient + pull, found.hessian + penalty)


async def minimise(
    fed: Federation, own: Likelihood, penalty: Floats, names: Sequence[str], isolable: int
) -> Floats:
    """The best coefficients. `names` are those of the design's columns."""
    search, B = _Search(penalty, names, own.classes), np.zeros(own.shape)
    secret = limits.secret_generator("Hessian", own.design, own.y) if fed.limited else None
    while True:
        factors = secret.uniform(1 - _BLUR, 1 + _BLUR, len(own.y)) if secret else None
        found = await summed_derivatives(fed, own, B, isolable, factors)
        # Ranks may round differently, so one site decides for all.
        verdict = await fed.broadcast(STEPS, search.after(B, found) if fed.site.index == 0 else None)
        if isinstance(verdict, str):
            raise FederationError(verdict)
        if isinstance(verdict, list):
            return np.array(verdict)
        B = verdict


class _Search:
    """Site 0's memory of the last point that lowered the loss."""

    def __init__(self, penalty: Floats, names: Sequence[str], classes: int) -> None:
        self.penalty, self.names, self.classes = penalty, names, classes
        self.steps, self.loss, self.decrement = 0, math.inf, math.inf
        self.start: Floats = np.zeros(0)
        self.step: Floats = np.zeros(0)

    def after(self, B: Floats, found: Derivatives) -> Any:
        """The next coefficients to try; or the minimum, as a list; or why there is none."""
        self.steps += 1
        terms, bare = len(self.names), not self.penalty.any()
        if (
            self.steps == 1
            and bare
            and (dependent := likelihood.first_dependence(found.hessian[:terms, :terms]))
        ):
            return self._collinear(*dependent)
        if self.steps > _MOST_STEPS:
            return f"the fit has not settled after {_MOST_STEPS} Newton steps. Use a larger --ridge"
        loss, gradient, hessian = penalised(found, self.penalty, B)
        if self.classes and loss > self.loss + 1e-11 * (1 + self.loss):
            self.step = self.step / 2
            return self.start + self.step
        if (direction := symmetric.solve(hessian, -gradient)) is None:
            return self._separated() if bare else "the penalty is too small to matter. Use a larger --ridge"
        decrement = -float(gradient @ direction)
        self.start, self.step = B, direction.reshape(-1, terms).T
        # Squared error has a minimum, so there only rounding can stop the progress.
        if decrement < _CONVERGED or (not self.classes and decrement > self.decrement / 2):
            return (self.start + self.step).tolist()
        if bare and self.classes and self.decrement / 20 < decrement < _NEAR:
            return self._separated()
        self.loss, self.decrement = loss, decrement
        return self.start + self.step

    def _collinear(self, column: int, earlier: list[int]) -> str:
        others = listing([self.names[j] for j in earlier if j])
        return (
            f"the columns are collinear: {quote(self.names[column])} is a linear function of {others}, so "
            f"their coefficients cannot be told apart. Leave one out with --drop, or add {_PENALTY}"
        )

    def _separated(self) -> str:
        growth = np.abs(self.step[1:]).max(axis=1)
        culprits = [self.names[1 + j] for j in np.argsort(-growth) if growth[j] > growth.max() / 10]
        return (
            f"separation: {listing(culprits)} can tell the class of some or all rows without error, so the "
            f"coefficients grow without end and have no standard errors. Add {_PENALTY}, merge rare "
            "categories, or --drop a column that gives the label away"
        )
