"""Every setting of private training, from the noisy row count. Tuning on the rows would cost budget."""

from __future__ import annotations

import math
from dataclasses import dataclass

#: Shares of the run's ρ. Scaling takes what `scaling_share` says, and the fit all that is left.
COUNTS_SHARE = 0.015
MEANS_SHARE = 0.04
COVARIANCE_SHARE = 0.03

MOST_SCALING_SHARE = 0.3


def scaling_share(rows: float, columns: int, noise: float) -> float:
    """The share of ρ that lifts a column's peak some 15 noise deviations high, within limits."""
    return min(max(1600 * columns * (noise / rows) ** 2, 0.04), MOST_SCALING_SHARE)


@dataclass(frozen=True)
class Recipe:
    #: The noisy count of the federation's rows.
    rows: float
    #: The encoded columns, and the classes (1 for regression).
    width: int
    outputs: int
    #: The noise's deviation in a count that took the whole budget.
    noise: float

    @property
    def signal(self) -> float:
        """Rows for each unit of noise in a linear model. Below about 20, noise dominates the error."""
        return self.rows / (self.noise * math.sqrt(self.width * self.outputs))

    @property
    def refinements(self) -> int:
        return 2 if self.signal < 50 else 4

    @property
    def features(self) -> int:
        return int(min(max(1.2 * self.signal, 40), 384))

    @property
    def landmarks(self) -> int:
        return 3 * self.features

    @property
    def linear_weight(self) -> float:
        """The linear features' weight beside the kernel's. A weak signal gets a more linear model."""
        return max(0.3, (40 if self.outputs > 1 else 80) / self.signal)

    @property
    def variance_floor(self) -> float:
        """Features with less than this share of the variance are not magnified."""
        return max((10 / self.signal) ** 2, 3e-4)

    @property
    def steps(self) -> int:
        """Each step needs exact noise for every weight, which is most of a run's time. More gain little."""
        return int(min(max(0.3 * math.sqrt(self.rows / self.noise), 16), 64))

    @property
    def calibration_share(self) -> float:
        """The share of ρ that measures a classifier's confidence, or 0 if noise would drown the answer."""
        affordable = (50 * self.noise / self.rows) ** 2
        return max(affordable, 0.002) if self.outputs > 1 and affordable < 0.03 else 0.0
