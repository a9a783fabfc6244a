"""The coefficients' covariance, and the tests that follow from it.

It is H⁻¹, times the residual variance for least squares. The robust one is H⁻¹(Σ g·gᵀ)H⁻¹, over the
gradient g of each group, or of each row.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.linear.likelihood import Likelihood
from ppdm_mpi.numerics import lapack, symmetric
from ppdm_mpi.numerics.arrays import Floats

GROUP_SCATTER = Release(
    "scatter of the groups' gradients",
    "For robust standard errors, all sites learned the number of groups or rows and the scatter of their "
    "gradients.",
)


async def robust_covariance(
    fed: Federation, own: Likelihood, B: Floats, inverse: Floats, groups: np.ndarray, correction: float
) -> tuple[Floats, int | None]:
    """The covariance, and the degrees of freedom of its t tests. `correction` is (n - 1)/(n - p)."""
    names, member = np.unique(groups, return_inverse=True)
    gradients = own.gradients(B, member, len(names))
    *scatter, count = await fed.sum(
        GROUP_SCATTER, np.append(lapack.pack(gradients.T @ gradients), len(names))
    )
    covariance, degrees = inverse @ symmetric.unpacked(np.array(scatter)) @ inverse, max(round(count) - 1, 1)
    # Stata and statsmodels correct for a small sample. For Cox's model, R and lifelines do not.
    return (
        (covariance, None) if own.stratified else (round(count) / degrees * correction * covariance, degrees)
    )


def joint_tests(
    estimates: Floats, covariance: Floats, terms: Sequence[str | None], degrees: int | None = None
) -> dict[str, dict[str, Any]]:
    """For each term, the test that all its estimates are zero: χ², or F if there are `degrees` of freedom.

    `terms` names that of each estimate. A term whose covariance is singular gets no test.
    """
    places: dict[str, list[int]] = {}
    for place, term in enumerate(terms):
        if term is not None:
            places.setdefault(term, []).append(place)
    tests = {}
    for term, own in places.items():
        if (solved := symmetric.solve(covariance[np.ix_(own, own)], estimates[own])) is None:
            continue
        statistic = float(estimates[own] @ solved) / (1 if degrees is None else len(own))
        tail = chdtrc(len(own), statistic) if degrees is None else fdtrc(len(own), degrees, statistic)
        tests[term] = {"statistic": statistic, "degrees": len(own), "p_value": float(tail)}
    return tests
