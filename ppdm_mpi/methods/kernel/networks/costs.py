"""Choosing between the direct and the iterative solver, by the operations that each needs.

The choice follows from the problem's shape alone, and not from the machine, so every run of a job makes the
same one. Costs are counted in the float32 operations of a large matrix product.
"""

from __future__ import annotations

import math

from ppdm_mpi.methods.kernel.networks.basis import Basis, SumForm
from ppdm_mpi.methods.kernel.networks.ridge import SINGLE_WORK, forms_for

#: The sizes of sample to consider for the preconditioner, in rows for each feature of the basis.
_SAMPLES = tuple(4 * 2 ** (step / 2) for step in range(24))
#: The cost of the sums in each form, for a row and a pair of features.
_SUMS = {SumForm.SINGLE: 1, SumForm.DOUBLE: 2, SumForm.WHITENED: 4}
#: The cost of a kernel value beyond its distance, and that of an additive feature.
_EXPONENTIAL, _ADDITIVE = 50, 250
#: The number of passes is only a guess, so the iterative solver must promise to be this much quicker.
_MARGIN = 1.3


def tolerance(basis: Basis, rows: int, mixed: bool) -> float:
    """The root-mean-square error in the scores that the direct solver would allow itself."""
    return (SumForm.SINGLE if mixed and rows * len(basis) ** 2 > SINGLE_WORK else SumForm.DOUBLE).value


def sample_share(
    basis: Basis, rows: int, outputs: int, ridge: float, mixed: bool, solver: str
) -> float | None:
    """The share of the rows from which to build the preconditioner, or None to use the direct solver.

    Even on request there is no iterating where the least useful sample would be over half of the rows.
    """
    M, wanted = len(basis), tolerance(basis, rows, mixed)
    sizes = [ratio * M for ratio in _SAMPLES if ratio * M <= rows / 2]
    if solver == "direct" or not sizes or (solver == "auto" and rows * M**2 <= SINGLE_WORK):
        return None
    values = (
        len(basis.landmarks) * (2 * basis.landmarks.shape[1] + _EXPONENTIAL) + _ADDITIVE * basis.spec.extra
    )
    pass_cost = (values + 4 * M * max(outputs, 4)) * (1 if wanted == SumForm.SINGLE.value else 2)
    sums_cost = _SUMS[forms_for(basis, rows, ridge, mixed)[0]] * M**2 + values

    def cost(sample: float) -> float:
        # A pass leaves about this share of the error, and the sample's own solution errs by half as much.
        contraction = 1.3 * math.sqrt(M / sample)
        passes = max(2.0, 0.5 + math.log(2 * wanted / contraction) / math.log(contraction))
        return sample * sums_cost + passes * rows * pass_cost

    sample = min(sizes, key=cost)
    return sample / rows if solver == "iterative" or _MARGIN * cost(sample) < rows * sums_cost else None
