"""Standardised differences and tests between groups, from their counts, means and sample deviations.

With more than two groups, a standardised difference is the mean of those of all pairs.
"""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from ppdm_mpi.numerics.arrays import Floats, Ints


class Test(NamedTuple):
    test: str
    statistic: float
    p_value: float


@np.errstate(divide="ignore", invalid="ignore")
def difference_of_means(means: Floats, deviations: Floats) -> float:
    """|m₁ - m₂| / √((s₁² + s₂²) / 2)"""
    pairs = map(list, combinations(range(len(means)), 2))
    return float(np.mean([np.ptp(means[pair]) / np.sqrt(np.mean(deviations[pair] ** 2)) for pair in pairs]))


def difference_of_shares(counts: Ints) -> float:
    """The same for counts (groups, levels): the Mahalanobis distance between the groups' shares."""

    def distance(p: Floats, q: Floats) -> float:
        if not (p * q).any():
            return np.inf
        covariance = (np.diag(p + q) - np.outer(p, p) - np.outer(q, q)) / 2
        return float(np.sqrt((p - q) @ np.linalg.pinv(covariance, 1e-12) @ (p - q)))

    return float(np.mean([distance(p, q) for p, q in combinations(counts / counts.sum(axis=1)[:, None], 2)]))


@np.errstate(divide="ignore", invalid="ignore")
def compare_means(rows: Ints, means: Floats, deviations: Floats) -> Test:
    """Welch's t-test for two groups, and the analysis of variance for more."""
    if len(rows) == 2:
        variances = deviations**2 / rows
        t = (means[0] - means[1]) / np.sqrt(variances.sum())
        freedom = variances.sum() ** 2 / (variances**2 / (rows - 1)).sum()
        return Test("Welch's t", float(t), float(2 * special.stdtr(freedom, -abs(t))))
    between, within = len(rows) - 1, rows.sum() - len(rows)
    spread = rows @ (means - np.average(means, weights=rows)) ** 2
    F = spread / between / ((rows - 1) @ deviations**2 / within)
    return Test("ANOVA", float(F), float(special.fdtrc(between, within, F)))


def compare_shares(counts: Ints) -> Test:
    """Pearson's χ², with Yates's correction for two groups and two levels."""
    from scipy.stats import chi2_contingency  # slow to import

    statistic, p_value, *_ = chi2_contingency(counts[:, counts.any(axis=0)])
    return Test("chi-squared", float(statistic), float(p_value))
