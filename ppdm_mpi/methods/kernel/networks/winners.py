"""Which class a network chooses, for callers that need no scores.

The kernel is evaluated in float32, with a bound on each score's error. Rows whose best two scores are closer
than that are done again in float64, so the answer is float64's.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.methods.kernel.networks.kernel import KernelModel, rows_per_task
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.threads import map_tiles

#: Fewer kernel values than this are not worth two precisions.
MIXED_FROM = 1 << 20
#: float32 is given up if it leaves more than this share of a sample of rows in doubt.
_MOST_DOUBTS = 0.4
_SAMPLE = 64


def winners(network: KernelModel, X: Floats, classes: int, mixed: bool = True) -> Ints:
    """For each row and each run of `classes` outputs, the place of the highest: (n, outputs/classes)."""
    chosen = np.empty((len(X), network.weights.shape[1] // classes), np.int64)
    doubts: NDArray[np.bool_] | slice = slice(None)
    if mixed and classes > 1 and len(X) > 2 * _SAMPLE and len(X) * len(network.centres) >= MIXED_FROM:
        rough = _Rough(network, classes)
        if rough.choose(X[:: len(X) // _SAMPLE])[1].mean() <= _MOST_DOUBTS:
            task = rows_per_task(rough.kernel, len(network.centres))
            parts = map_tiles(lambda start, stop: rough.choose(X[start:stop]), len(X), task)
            chosen, doubts = map(np.concatenate, zip(*parts, strict=True))
    chosen[doubts] = network.outputs(X[doubts]).reshape(-1, chosen.shape[1], classes).argmax(axis=2)
    return chosen


class _Rough:
    """The network in float32. A last column of weights, each centre's largest, sizes the error."""

    def __init__(self, network: KernelModel, classes: int) -> None:
        self.kernel = network.kernel(np.float32)
        self._classes = classes
        largest = np.abs(network.weights).max(axis=1)
        scaled = np.c_[network.weights, largest] / max(largest.max(), 1e-300)
        # Additive features may be negative, so their share of the size is taken at its most.
        self._additive_size = scaled[len(network.centres) :, -1].sum()
        scaled[len(network.centres) :, -1] = 0
        self._weights = scaled.astype(np.float32)

    def choose(self, X: Floats) -> tuple[Ints, NDArray[np.bool_]]:
        """The winners, and the rows at which rounding may have changed one."""
        outputs = self.kernel.times(X, self._weights)
        scores = outputs[:, :-1].reshape(len(X), -1, self._classes)
        second, first = np.moveaxis(np.partition(scores, -2, axis=2)[:, :, -2:], 2, 0)
        # The bound has all terms err the same way. Below 1e-30, underflow takes over from rounding.
        with np.errstate(over="ignore", invalid="ignore"):
            relative = 2 * (self.kernel.rounding + self.kernel.rounding_at(X) + np.finfo(np.float32).eps)
            sure = (first - second).min(axis=1) > 2 * relative * (
                outputs[:, -1] + self._additive_size
            ) + 1e-30
        return scores.argmax(axis=2), ~sure
