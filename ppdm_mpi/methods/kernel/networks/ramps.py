"""The additive part of a network: a piecewise linear function of each column, and a constant.

It follows steps and straight trends, which a radial kernel needs many landmarks for.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.apportioning import in_turn
from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray

#: The most ramps between the knots of one column.
MOST_STEPS = 32


def capacity(knots: Sequence[Floats]) -> Ints:
    """The most ramps that each column can have: one for each step between knots, and one across them all."""
    steps = np.array([len(each) - 1 for each in knots]).clip(0, MOST_STEPS)
    return steps + (steps > 1)


@dataclass(frozen=True)
class Ramps:
    """Features that rise from -height/2 to height/2 as a column goes from `low` to `high`, and last a 1."""

    columns: Ints
    low: Floats
    high: Floats
    heights: Floats

    @classmethod
    def between(cls, knots: Sequence[Floats], importance: Floats, most: int) -> Ramps:
        """At most `most` ramps on the columns' knots. The more important columns get more of them.

        A column's first ramp spans all its knots, and so is a linear term. The others share one unit of
        prior variance, however many they are.
        """
        room = capacity(knots)
        dealt = in_turn(np.sqrt(importance) + 1e-6, min(most, int(room.sum())), room)
        ramps: list[tuple[float, ...]] = []
        for column, count in enumerate(np.bincount(dealt, minlength=len(knots)).tolist()):
            own = knots[column]
            if count:
                ramps.append((column, own[0], own[-1], 2.0 if len(own) > 2 else 1.0))
            if count > 2:
                chosen = own[np.linspace(0, len(own) - 1, count).round().astype(int)]
                ramps += [(column, *chosen[k : k + 2], (count - 1) ** -0.5) for k in range(count - 1)]
        columns, low, high, heights = np.array(ramps).reshape(-1, 4).T
        return cls(columns.astype(np.int64), low, high, heights)

    @classmethod
    def constant(cls) -> Ramps:
        """No ramp, only the 1."""
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0))

    def scaled(self, factor: float) -> Ramps:
        """With a factor of at most 1, the features stay between -1 and 1."""
        return replace(self, heights=self.heights * factor)

    def __len__(self) -> int:
        return len(self.columns) + 1

    def __call__(self, X: Floats) -> Floats:
        features = X.take(np.append(self.columns, 0), axis=1)
        features -= np.append((self.low + self.high) / 2, 0)
        features *= np.append(self.heights / (self.high - self.low), 0)
        reach = np.append(self.heights / 2, 1)
        np.minimum(np.maximum(features, -reach, out=features), reach, out=features)
        features[:, -1] = 1
        return features

    def stored(self) -> dict[str, NDArray[Any]]:
        return {f"ramps/{name}": array for name, array in vars(self).items()}

    @classmethod
    def restored(cls, array: ReadArray, width: int) -> Ramps:
        columns = array("ramps/columns", (None,)).astype(np.int64)
        low, high, heights = (array(f"ramps/{name}", columns.shape) for name in ("low", "high", "heights"))
        if not ((columns >= 0) & (columns < width) & (low < high)).all():
            raise ValueError("its ramps do not fit its columns")
        return cls(columns, low, high, heights)
