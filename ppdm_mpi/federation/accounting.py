"""The price of noise, in zero-concentrated differential privacy (zCDP).

A sum that one row moves by at most Δ, with Gaussian noise of variance v, is ρ-zCDP for ρ = Δ²/2v. The ρ of
all releases add up, within a run and across runs, and only the total is converted to (ε, δ).
"""

from __future__ import annotations

import functools
import math

import numpy as np

#: The δ of a run unless it names another, and the δ at which a site's spending is added up.
DELTA = 1e-6

# α - 1 for the Rényi orders α that the conversion tries. Each gives a true bound, so a grid is safe.
_ORDERS = np.exp(np.arange(-12, 20, 1 / 512))
# Noise is rounded up by this share. It covers floating-point rounding here, and the extra cost of adding
# discrete Gaussians (see `site_scale`).
_MARGIN = 1e-9
_LEAST_SCALE = 1 << 10


def epsilon_of(rho: float, delta: float = DELTA) -> float:
    """The ε for which ρ-zCDP implies (ε, δ)-privacy.

    Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy": the least over α > 1 of
    αρ + log(1 - 1/α) - log(αδ)/(α - 1).
    """
    return max(0.0, float(((1 + _ORDERS) * rho + _conversion_cost(delta)).min())) if rho else 0.0


@functools.cache
def rho_of(epsilon: float, delta: float = DELTA) -> float:
    """The largest ρ with `epsilon_of(ρ, δ)` at most ε."""
    return float(((epsilon - _conversion_cost(delta)) / (1 + _ORDERS)).max()) * (1 - _MARGIN)


def _conversion_cost(delta: float) -> np.ndarray:
    return -np.log1p(1 / _ORDERS) - (math.log(delta) + np.log1p(_ORDERS)) / _ORDERS


def site_scale(sensitivity: int, rho: float, honest_sites: int) -> int:
    """The σ of each site's discrete Gaussian, such that the honest sites' noise alone gives ρ-zCDP.

    A sum of h discrete Gaussians is not quite a discrete Gaussian. For a vector of d entries, that adds τ√d
    to √(2ρ), where τ = 10·Σ_{k<h} exp(-2π²σ²k/(k + 1)) (Kairouz, Liu and Steinke, "The Distributed Discrete
    Gaussian Mechanism for Federated Learning with Secure Aggregation"). With σ ≥ 2¹⁰, τ is below 10⁻¹⁰⁰⁰⁰⁰⁰.
    """
    return max(math.ceil(sensitivity / math.sqrt(2 * rho * honest_sites) * (1 + _MARGIN)), _LEAST_SCALE)
