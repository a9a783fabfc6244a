"""What a model is fitted to: classes, or a number.

A network is fitted to the encoded labels. Boosting goes by the loss of its scores (n, K), which are log-odds
or the standardised number: see `first_scores`, `derivatives` and `loss`.
"""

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
#: No derivative is larger, and no row's loss larger than its square, which bounds their sums.
WILDEST = 1e3


def are_uneven(counts: NDArray[np.int64]) -> bool:
    return len(counts) > 1 and bool(counts.max() >= UNEVEN * (counts.sum() - counts.max()))


@dataclass(frozen=True)
class Classes:
    """A network has one output for each class, and is fitted to one-hot labels."""

    numeric: ClassVar[bool] = False
    is_rate: ClassVar[bool] = False
    #: The scores' unit, in outputs.
    scale: ClassVar[float] = 1.0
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

    def outputs_for(self, scores: Floats) -> Floats:
        """The inverse of `decode`."""
        return scores

    def weights(self, y: Labels) -> Floats:
        return self.class_weights[y]

    def counts(self, y: Labels) -> NDArray[np.int64]:
        """The rows of each class."""
        return np.bincount(y, minlength=self.outputs)

    def hits(self, outputs: Floats, y: Labels) -> Floats:
        """From L networks' outputs (n, L, C), the rows of each class that each gets right: (L, C)."""
        return (y == _highest(outputs).T).astype(np.float64) @ self.encode(y)

    def first_scores(self, counts: NDArray[np.int64]) -> Floats:
        """The best constant scores (K,). Two classes need only the second's."""
        logs = np.log(counts + 0.5)
        return np.diff(logs) if len(logs) == 2 else logs - logs.max()

    def derivatives(self, scores: Floats, y: Labels) -> NDArray[np.float32]:
        """(2K, n): the gradients of the log loss, and then its curvatures."""
        found = np.empty((2, *scores.T.shape), np.float32)
        p, found[0] = found[0], scores.T
        if len(p) == 1:
            p[:] = 0.5 + 0.5 * np.tanh(0.5 * p)
        else:
            np.exp(p - p.max(axis=0), out=p)
            p /= p.sum(axis=0)
        np.multiply(p, 1 - p, out=found[1])
        p -= y == np.arange(self.outputs)[-len(p) :, None]
        return found.reshape(2 * len(p), len(y))

    def loss(self, scores: Floats, y: Labels) -> float:
        """The summed Brier score, which a few sure mistakes sway less than they do the log loss."""
        return float(np.square(self.derivatives(scores, y)[: scores.shape[1]], dtype=np.float64).sum())


@dataclass(frozen=True)
class Number:
    """A network has one output, and is fitted to the label standardised over the federation."""

    numeric: ClassVar[bool] = True
    outputs: ClassVar[int] = 1
    weighted: ClassVar[bool] = False
    #: Whether the score is the logarithm of a rate. The loss then has a curvature for each row.
    is_rate: ClassVar[bool] = False
    mean: float
    scale: float

    def encode(self, y: Labels) -> Floats:
        return ((y - self.mean) / self.scale)[:, None]

    def decode(self, outputs: Floats) -> Floats:
        """Outputs in the label's units."""
        return self.mean + self.scale * outputs

    def outputs_for(self, scores: Floats) -> Floats:
        return (scores - self.mean) / self.scale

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

    def first_scores(self, counts: NDArray[np.int64]) -> Floats:
        return np.zeros(1)

    def derivatives(self, scores: Floats, y: Labels) -> NDArray[np.float32]:
        """(1, n): the errors. Every row's curvature is 1."""
        return (scores - self.encode(y)).clip(-WILDEST, WILDEST).T.astype(np.float32)

    def loss(self, scores: Floats, y: Labels) -> float:
        return float(np.square(self.derivatives(scores, y), dtype=np.float64).sum())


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
