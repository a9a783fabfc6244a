"""What a network is fitted to: classes, or a number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats

#: Class codes, or numbers in the label's units.
Labels = NDArray[Any]
#: Classes are uneven if the largest has so many times the rows of all the others together.
UNEVEN = 4


def are_uneven(counts: NDArray[np.int64]) -> bool:
    return len(counts) > 1 and bool(counts.max() >= UNEVEN * (counts.sum() - counts.max()))


@dataclass(frozen=True)
class Classes:
    """A network has one output for each class, and is fitted to one-hot labels."""

    numeric: ClassVar[bool] = False
    #: The weight of a row of each class.
    class_weights: Floats

    @property
    def outputs(self) -> int:
        return len(self.class_weights)

    @property
    def weighted(self) -> bool:
        return bool((self.class_weights != 1).any())

    def encode(self, y: Labels) -> Floats:
        return (y[:, None] == np.arange(self.outputs)).astype(np.float64)

    def decode(self, outputs: Floats) -> Floats:
        """A model's outputs as its scores."""
        return outputs

    def weights(self, y: Labels) -> Floats:
        return self.class_weights[y]

    def counts(self, y: Labels) -> NDArray[np.int64]:
        """The rows of each class."""
        return np.bincount(y, minlength=self.outputs)

    def hits(self, outputs: Floats, y: Labels) -> Floats:
        """From L networks' outputs (n, L, C), the rows of each class that each gets right: (L, C)."""
        return (y == _highest(outputs).T).astype(np.float64) @ self.encode(y)


@dataclass(frozen=True)
class Number:
    """A network has one output, and is fitted to the label standardised over the federation."""

    numeric: ClassVar[bool] = True
    outputs: ClassVar[int] = 1
    weighted: ClassVar[bool] = False
    mean: float
    scale: float

    def encode(self, y: Labels) -> Floats:
        return ((y - self.mean) / self.scale)[:, None]

    def decode(self, outputs: Floats) -> Floats:
        """Outputs in the label's units."""
        return self.mean + self.scale * outputs

    def weights(self, y: Labels) -> Floats:
        return np.ones(len(y))

    def counts(self, y: Labels) -> NDArray[np.int64]:
        """The rows, as if all were of one class."""
        return np.array([len(y)])

    def hits(self, outputs: Floats, y: Labels) -> Floats:
        """From L networks' outputs (n, L, 1), Σ 1 - error² for each: (L, 1).

        Divided by n, it is R² against the federation's variance of the label. It can be negative.
        """
        return len(y) - np.square(outputs - self.encode(y)[:, None]).sum(axis=0)


Target = Classes | Number


def _highest(outputs: Floats) -> NDArray[Any]:
    """`argmax` along the last axis. With few classes, a pass for each class is quicker than NumPy's."""
    if outputs.shape[-1] > 8 or outputs.size < 4096:
        return outputs.argmax(axis=-1)
    highest, chosen = outputs[..., 0], np.zeros(outputs.shape[:-1], np.uint8)
    for index in range(1, outputs.shape[-1]):
        np.maximum(chosen, (outputs[..., index] > highest) * np.uint8(index), out=chosen)
        highest = np.maximum(highest, outputs[..., index])
    return chosen
