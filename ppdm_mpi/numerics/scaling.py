"""Column moments, and the affine map that standardises features with them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray


@dataclass(frozen=True)
class Moments:
    """For each column: the number of values present, their mean and their population deviation.

    The mean and the deviation are NaN where they were withheld.
    """

    count: Ints
    mean: Floats
    std: Floats

    @property
    def are_of_flags(self) -> NDArray[np.bool_]:
        """For each column, whether they are those of zeros and ones."""
        return np.isclose(self.std**2, self.mean * (1 - self.mean), rtol=1e-7, atol=0)


@dataclass(frozen=True)
class Scaler:
    """The map x → (x - shift) / scale, column by column."""

    shift: Floats
    scale: Floats

    @classmethod
    def standard(cls, moments: Moments) -> Scaler:
        """To mean 0 and deviation 1. A constant column keeps scale 1, and a withheld one is left as it is."""
        return cls(np.nan_to_num(moments.mean), np.where(moments.std > 0, moments.std, 1.0))

    def apply(self, X: Floats, out: Floats | None = None) -> Floats:
        """The scaled rows, in `out` or a new array."""
        scaled = np.subtract(X, self.shift, out=out, dtype=np.float64, order="C")
        scaled /= self.scale
        return scaled

    def stored(self) -> dict[str, NDArray[Any]]:
        return {"scaling/shift": self.shift, "scaling/scale": self.scale}

    @classmethod
    def restored(cls, array: ReadArray, features: int) -> Scaler:
        scaler = cls(array("scaling/shift", (features,)), array("scaling/scale", (features,)))
        if not (scaler.scale > 0).all():
            raise ValueError("a scale is not positive")
        return scaler
