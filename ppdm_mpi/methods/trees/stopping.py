"""How many rounds of boosting to keep, by what the held-out rows show.

The best round has the least held-out loss. Under the limits on detail it must also come before the model's
errors tell its own rows from new ones, which on a table with little noise they otherwise would.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats

MOST_ROUNDS = 100
#: Boosting stops so many rounds after the least held-out loss.
PATIENCE = 10
#: The fit of all rows bears so many times the rounds that were best without a fold.
MORE_ROUNDS = 1.15
#: The held-out rows' mean log squared error may lie so many deviations above that of the fitted rows. With
#: Gaussian errors, a row's error then tells whether it took part with an AUC of 0.64.
WIDEST_GAP = 0.4


def log_moments(gradients: NDArray[np.float32]) -> list[float]:
    """The count, sum and sum of squares of the rows' log squared errors. `gradients` is (outputs, rows)."""
    logs = np.log(np.square(gradients, dtype=np.float64).sum(axis=0) + 1e-12)
    return [len(logs), logs.sum(), logs @ logs]


def gap_between(fitted: Floats, held_out: Floats) -> float:
    """From the totals of `log_moments`."""
    (_, mean, square), (_, held_mean, _) = (each / max(each[0], 1) for each in (fitted, held_out))
    return float((held_mean - mean) / np.sqrt(max(square - mean * mean, 1)))


@dataclass
class Stopping:
    #: Whether any rows are held out, and whether the model is a further fit, of all rows.
    holds_out: bool
    refits: bool
    #: The held-out loss before each round. It is infinite where the gap was too wide.
    losses: list[float] = field(default_factory=list)

    def note(self, loss: float, gap: float) -> None:
        self.losses.append(np.inf if gap > WIDEST_GAP and self.done > 0 else loss)

    @property
    def done(self) -> int:
        """The rounds that have been grown, once their loss is noted."""
        return len(self.losses) - 1

    @property
    def best(self) -> int:
        return 1 + int(np.argmin(self.losses[1:] or [0])) if self.holds_out else MOST_ROUNDS // 4

    @property
    def final(self) -> int:
        """The rounds of the model."""
        return round(MORE_ROUNDS * self.best) if self.refits else self.best

    @property
    def is_over(self) -> bool:
        enough = min(max(self.best + PATIENCE, self.final), MOST_ROUNDS)
        return self.done >= enough or self.losses[-1] == np.inf
