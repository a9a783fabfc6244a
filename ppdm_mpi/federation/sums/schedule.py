"""How many rounds of Laplacian consensus a graph needs, and with which weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """The iteration c' = c₋ + ω·((I - εΛ)c - c₋), where Λ is the Laplacian and c₋ the state before c.

    ε = 2/(λ₂ + λ_max) is the best fixed step. The plain iteration has ω = 1, and shrinks the distance from
    the mean by ρ = (λ_max - λ₂)/(λ_max + λ₂) a round. Chebyshev's weights shrink it by T_k(1/ρ) in k rounds.
    """

    low: float
    high: float
    accelerated: bool

    @property
    def step(self) -> float:
        return 2 / (self.low + self.high)

    @property
    def contraction(self) -> float:
        return (self.high - self.low) / (self.high + self.low)

    def rounds(self, tolerance: float) -> int:
        """The fewest rounds that shrink the distance from the mean to `tolerance` of what it was."""
        if self.contraction <= tolerance:
            return 1
        rate = math.acosh if self.accelerated else math.log
        return math.ceil(rate(1 / tolerance) / rate(1 / self.contraction))

    def weights(self, rounds: int) -> Iterator[float]:
        """ω for each round."""
        weight = 2.0
        yield 1.0
        for _ in range(rounds - 1):
            weight = 1 / (1 - self.contraction**2 * weight / 4) if self.accelerated else 1.0
            yield weight

    def exact_plan(self, count: int) -> tuple[int, int]:
        """The limb width in bits and the rounds with which `count` times the state rounds to the exact sum.

        The rounds bring the truncation error below 1/4. The width keeps float64's rounding error far below
        that: it grows with the number of sites, and with the rounds for which an error survives.
        """
        condition = math.log2(self.high / self.low)
        memory = math.ceil(condition / 2 if self.accelerated else condition)
        widest = max(47 - count.bit_length() - memory, 1)
        width = math.ceil(64 / math.ceil(64 / widest))
        return width, self.rounds(1 / (4 * count**1.5 * 2.0 ** (width - 1)))
