"""Newton's method on the sites' summed derivatives:

    β ← β - (Σ_sites H + R)⁻¹ (Σ_sites g + Rβ),

where R is the penalty. All sites learn the summed loss, gradient and Hessian at each step. Site 0 solves by
Cholesky, halves a step that made the loss worse, and tells all where to go next.

If a single row has two flags, their cell of the Hessian is a function of that row's score, and a few steps
would give the row away. So under the limits on detail, each row's part of the Hessian gets a secret factor
near 1. That changes the path, but not the minimum.

Where rows weigh exp(score), a wild step would leave only the most extreme row in the sums. So there a step
moves the typical score by at most 1.

The decrement gᵀH⁻¹g shrinks at least 80-fold a step near a minimum. If the classes can be separated there is
no minimum: the coefficients grow without end, and the decrement shrinks only by a factor of about e a step.

A column that repeats earlier ones gets no coefficient, as in R. Nor does one that repeats them in all but a
few rows, if the coefficients grow without end on account of those rows alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ppdm_mpi.data.cells import listing
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.linear.likelihood import Derivatives, Likelihood
from ppdm_mpi.methods.linear.predictor import INTERCEPT
from ppdm_mpi.numerics import symmetric
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.method import SeparationError

_SENTENCE = (
    "At each Newton step, all sites learned the coefficients and the federation's loss, gradient and "
    "Hessian, which hold sums over every category and pair of categories."
)
DERIVATIVES = Release("Newton sums", _SENTENCE, detailed=True)
STEPS = Release("Newton steps", _SENTENCE, "public")

_MOST_STEPS = 100
#: A column is collinear if the earlier ones leave less than this share of its variance unexplained.
_COLLINEAR = 1e-10
_CONVERGED = 1e-16
#: Below this decrement, slow progress can only mean separation.
_NEAR = 1e-7
#: The secret factors lie within this of 1.
_BLUR = 0.1
#: Under separation, a step moves the scores of the separated rows by 1 or more, and leaves the others.
_MOVED = 0.01


async def summed_derivatives(
    fed: Federation, own: Likelihood, B: Floats, isolable: int, factors: Floats | None = None
) -> Derivatives:
    total = await fed.sum(DERIVATIVES.at(len(B), isolable), own.derivatives(B, factors).packed())
    return Derivatives.unpacked(total, B.size)


def penalised(found: Derivatives, penalty: Floats, B: Floats) -> Derivatives:
    beta = B.T.ravel()
    pull = penalty @ beta
    return Derivatives(found.loss + float(beta @ pull) / 2, found.gradient + pull, found.hessian + penalty)


class Aliased(NamedTuple):
    """The design's columns that must be left out before there is a minimum, each with what it repeats."""

    repeats: dict[int, str]


async def minimise(
    fed: Federation, own: Likelihood, search: Search, B: Floats, isolable: int
) -> Floats | Aliased:
    """The best coefficients, starting from B."""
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
        if isinstance(verdict, dict) and "growth" in verdict:
            return await _after_separation(fed, own, search, np.array(verdict["growth"]))
        if isinstance(verdict, dict):
            return Aliased({column: search.listed(earlier) for column, earlier in verdict["aliased"]})
        B = verdict


async def _after_separation(fed: Federation, own: Likelihood, search: Search, growth: Floats) -> Aliased:
    """`growth` is the direction in which the coefficients run off. Raises, unless few rows are the cause."""
    sizes = np.abs(growth).max(axis=1) * [name != INTERCEPT for name in search.names]
    culprits = [j for j in np.argsort(-sizes).tolist() if sizes[j] > sizes.max() / 10]
    moves = own.design[own.informative(own.y)] @ growth
    if own.stratified:
        moves -= limits.usual_values(moves)
    moved = np.count_nonzero((np.abs(moves) > _MOVED).any(axis=1))
    if len(culprits) > 1 and not (await limits.vote_on_groups(fed, [moved], limits.FEWEST_ROWS)).kept[0]:
        *earlier, last = sorted(culprits)
        return Aliased({last: f"{search.listed(earlier)} in all but a few rows"})
    raise SeparationError(
        f"separation: {search.listed(culprits)} {search.separation}, so the coefficients grow without end "
        "and have no standard errors. Add a penalty such as --ridge 0.01, merge rare categories, or --drop a "
        "column that gives the label away"
    )


class Search:
    """Site 0's memory of the last point that lowered the loss."""

    def __init__(self, penalty: Floats, names: Sequence[str], separation: str | None, events: float) -> None:
        """`names` are those of the design's columns. The rest is as in `Likelihood`, for all sites' rows."""
        self.penalty, self.names, self.separation, self.events = penalty, names, separation, events
        self.steps, self.loss, self.decrement = 0, math.inf, math.inf
        self.start: Floats = np.zeros(0)
        self.step: Floats = np.zeros(0)

    def after(self, B: Floats, found: Derivatives) -> Any:
        """The next coefficients to try; the minimum, as a list; or why there is none, as a dict or text."""
        self.steps += 1
        terms, bare, quadratic = len(self.names), not self.penalty.any(), self.separation is None
        if self.steps == 1 and bare and (dependent := dependences(found.hessian[:terms, :terms])):
            return {"aliased": list(dependent.items())}
        if self.steps > _MOST_STEPS:
            return f"the fit has not settled after {_MOST_STEPS} Newton steps. Use a larger --ridge"
        loss, gradient, hessian = penalised(found, self.penalty, B)
        if not quadratic and loss > self.loss + 1e-11 * (1 + abs(self.loss) + self.events):
            self.step = self.step / 2
            return self.start + self.step
        if (direction := symmetric.solve(hessian, -gradient)) is None:
            if bare and not quadratic and self.step.size:
                return {"growth": self.step.tolist()}
            return "the columns are nearly collinear. Use --drop, or a larger --ridge"
        decrement = -float(gradient @ direction)
        if 0 < self.events < decrement:
            direction *= math.sqrt(self.events / decrement)
        self.start, self.step = B, direction.reshape(-1, terms).T
        # Squared error has a minimum, so there only rounding can stop the progress.
        if decrement < _CONVERGED or (quadratic and decrement > self.decrement / 2):
            return (self.start + self.step).tolist()
        if bare and not quadratic and self.decrement / 20 < decrement < _NEAR:
            return {"growth": self.step.tolist()}
        self.loss, self.decrement = loss, decrement
        return self.start + self.step

    def listed(self, columns: Sequence[int]) -> str:
        return listing([self.names[j] for j in columns if self.names[j] != INTERCEPT]) or "a constant"


def dependences(gram: Floats) -> dict[int, list[int]]:
    """Each column that is a linear combination of earlier ones, with those columns. `gram` is ZᵀZ."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    cosines = gram / np.outer(lengths, lengths)
    L, found = np.zeros_like(cosines), {}
    for j in range(len(L)):
        column = cosines[j:, j] - L[j:, :j] @ L[j, :j]
        if column[0] < _COLLINEAR:
            parts = np.abs(solve_triangular(L[:j, :j], L[j, :j], trans="T", lower=True))
            found[j], L[j, j] = np.flatnonzero(parts > 1e-4).tolist(), 1.0
        else:
            L[j:, j] = column / np.sqrt(column[0])
    return found
