"""A trained classifier, and the rules by which a committee joins its modules' outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.calibration import probabilities
from ppdm_mpi.maths.kernel import KernelModel
from ppdm_mpi.maths.scaling import Scaler
from ppdm_mpi.maths.winners import winners

#: Numbers held at a time for a chunk of rows.
_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class Weighted:
    """Σ_i G[i, c]·f_i,c(x) for weights G (L, C); or with a matrix (C, C) for each module, Σ_i f_i(x)·G[i]."""

    weights: Floats

    def scores(self, X: Floats, outputs: Floats) -> Floats:
        """The committee's scores (n, C) from the modules' outputs (n, L, C) at the rows X."""
        if self.weights.ndim == 2:
            return np.einsum("nic,ic->nc", outputs, self.weights)
        return np.tensordot(outputs, self.weights)

    def term(self, index: int, module: KernelModel) -> Floats:
        """The kernel weights that module `index` adds to the committee's."""
        G = self.weights[index]
        return module.weights * G if G.ndim == 1 else module.weights @ G

    def merged(self, modules: Sequence[KernelModel]) -> KernelModel:
        """The whole committee as one network."""
        weights = np.concatenate([self.term(index, module) for index, module in enumerate(modules)])
        return KernelModel(np.concatenate([module.centres for module in modules]), weights, modules[0].sigma)


@dataclass(frozen=True)
class Vote:
    """The share of the modules that choose each class."""

    def scores(self, X: Floats, outputs: Floats) -> Floats:
        return (outputs.argmax(axis=2)[:, :, None] == np.arange(outputs.shape[2])).mean(axis=1)


@dataclass(frozen=True)
class Nearest:
    """Weights ∝ exp(-|x - centroid|²/softness) on the `members`, the modules whose sites gave a centroid."""

    members: Ints
    centroids: Floats
    softness: float

    def scores(self, X: Floats, outputs: Floats) -> Floats:
        closeness = 2 * X @ self.centroids.T - np.square(self.centroids).sum(axis=1)
        return np.einsum("ni,nic->nc", probabilities(closeness, 1 / self.softness), outputs[:, self.members])


Rule = Weighted | Vote | Nearest


def module_outputs(modules: Sequence[KernelModel], X: Floats) -> Floats:
    """Every module's outputs (n, L, C)."""
    outputs = np.hstack([network.outputs(X) for network in _joined(modules)])
    return outputs.reshape(len(X), len(modules), modules[0].weights.shape[1])


def module_winners(modules: Sequence[KernelModel], X: Floats, mixed: bool) -> Ints:
    """Every module's chosen class (n, L)."""
    classes = modules[0].weights.shape[1]
    return np.hstack([winners(network, X, classes, mixed) for network in _joined(modules)])


def _joined(modules: Sequence[KernelModel]) -> Sequence[KernelModel]:
    """Modules on one basis as one network, so that they share a pass over the kernel."""
    first = modules[0]
    if any(module.centres is not first.centres for module in modules):
        return modules
    return [KernelModel(first.centres, np.hstack([module.weights for module in modules]), first.sigma)]


def row_chunks(rows: int, width: int) -> list[slice]:
    """Slices of rows that bound the memory of `width` numbers a row."""
    step = max(64, min(_CHUNK_VALUES // max(width, 1), 1 << 16))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


@dataclass(frozen=True)
class Classifier:
    """Scores for encoded rows, from one `network` where there is one, and else from `modules` by `rule`."""

    scaler: Scaler
    network: KernelModel | None
    rule: Rule | None = None
    #: Each site's module, if they were kept.
    modules: tuple[KernelModel, ...] = ()
    #: Probabilities are softmax(sharpness × scores).
    sharpness: float = 1.0

    @property
    def classes(self) -> int:
        return (self.network or self.modules[0]).weights.shape[1]

    def scores(self, X: Floats) -> Floats:
        """A score for each row and class. The highest one is the prediction."""
        scores = np.empty((len(X), self.classes))
        for rows in self._chunks(X, 1 if self.network else len(self.modules)):
            scaled = self.scaler.apply(X[rows])
            if self.network:
                scores[rows] = self.network.outputs(scaled)
            else:
                assert self.rule
                scores[rows] = self.rule.scores(scaled, module_outputs(self.modules, scaled))
        return scores

    def predictions(self, X: Floats, mixed: bool = True) -> Ints:
        """The class with the highest score in each row. It is quicker to find than the scores are."""
        if not self.network:
            return self.scores(X).argmax(axis=1)
        chosen = np.empty(len(X), np.int64)
        for rows in self._chunks(X, 1):
            chosen[rows] = winners(self.network, self.scaler.apply(X[rows]), self.classes, mixed)[:, 0]
        return chosen

    def probabilities(self, scores: Floats) -> Floats:
        return probabilities(scores, self.sharpness)

    def module_hits(self, X: Floats, y: Ints) -> Ints:
        """The rows that each kept module gets right alone, and last those that their majority vote does."""
        hits = np.zeros(len(self.modules) + 1, np.int64)
        for rows in self._chunks(X, len(self.modules)):
            outputs = module_outputs(self.modules, self.scaler.apply(X[rows]))
            hits[:-1] += (outputs.argmax(axis=2) == y[rows, None]).sum(axis=0)
            hits[-1] += (Vote().scores(X[rows], outputs).argmax(axis=1) == y[rows]).sum()
        return hits

    def _chunks(self, X: Floats, networks: int) -> list[slice]:
        return row_chunks(len(X), X.shape[1] + networks * self.classes)
