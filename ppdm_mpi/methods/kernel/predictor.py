"""A trained classifier, and the rules by which a committee joins its modules' outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.methods.kernel import using
from ppdm_mpi.methods.kernel.networks.kernel import GAUSSIAN, KernelModel, KernelSpec
from ppdm_mpi.methods.kernel.networks.ramps import Ramps
from ppdm_mpi.methods.kernel.networks.representation import Representation
from ppdm_mpi.methods.kernel.networks.winners import winners
from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray, row_chunks
from ppdm_mpi.numerics.calibration import probabilities
from ppdm_mpi.numerics.scaling import Scaler
from ppdm_mpi.numerics.shapley import Effects, Question
from ppdm_mpi.outcomes.targets import Number
from ppdm_mpi.storage.onnx_graph import Tensor
from ppdm_mpi.study.predictor import Predictor

#: Arrays that only some models have. The file lists them, so that a lost one is noticed.
_OPTIONAL_PARTS = ("columns/projection", "metric", "ramps/columns", "importance")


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
        return replace(modules[0], centres=np.concatenate([m.centres for m in modules]), weights=weights)


@dataclass(frozen=True)
class Vote:
    """The share of the modules that choose each class. A module of zeros chooses none."""

    def scores(self, X: Floats, outputs: Floats) -> Floats:
        chosen = np.where(outputs.any(axis=2), outputs.argmax(axis=2), -1)
        return (chosen[:, :, None] == np.arange(outputs.shape[2])).mean(axis=1)

    def onnx(self, X: Tensor, outputs: Tensor, classes: int) -> Tensor:
        chosen = outputs.to("ArgMax", axis=2).to("Equal", np.arange(classes)).cast()
        return (chosen * outputs.to("Abs").sum(2, keep=True).to("Sign")).to("ReduceMean", [1], keepdims=0)


@dataclass(frozen=True)
class Nearest:
    """Weights ∝ exp(-|x - centroid|²/softness) on the `members`, the modules whose sites gave a centroid."""

    members: Ints
    centroids: Floats
    softness: float

    def scores(self, X: Floats, outputs: Floats) -> Floats:
        closeness = 2 * X @ self.centroids.T - np.square(self.centroids).sum(axis=1)
        return np.einsum("ni,nic->nc", probabilities(closeness, 1 / self.softness), outputs[:, self.members])

    def onnx(self, X: Tensor, outputs: Tensor, classes: int) -> Tensor:
        weights = (X.squared_distances(self.centroids) / -float(self.softness)).to("Softmax", axis=1)
        return (outputs.take(self.members) * weights.to("Unsqueeze", [2])).sum(1)


Rule = Weighted | Vote | Nearest


def module_outputs(modules: Sequence[KernelModel], X: Floats) -> Floats:
    """Every module's outputs (n, L, C)."""
    outputs = np.hstack([network.outputs(X) for network in _joined(modules)])
    return outputs.reshape(len(X), len(modules), modules[0].weights.shape[1])


def _joined(modules: Sequence[KernelModel]) -> Sequence[KernelModel]:
    """Modules on one basis as one network, so that they share a pass over the kernel."""
    first = modules[0]
    if any(module.centres is not first.centres for module in modules):
        return modules
    return [replace(first, weights=np.hstack([module.weights for module in modules]))]


@dataclass(frozen=True)
class KernelPredictor(Predictor):
    """Scores for encoded rows, from one `network` where there is one, and else from `modules` by `rule`."""

    kind: ClassVar[str] = "kernel"
    scaler: Scaler | Representation
    network: KernelModel | None
    rule: Rule | None = None
    #: Each site's module, if they were kept.
    modules: tuple[KernelModel, ...] = ()
    #: Probabilities are softmax(inverse_temperature × scores).
    inverse_temperature: float = 1.0
    #: For regression, what turns the networks' output into the label's units.
    label: Number | None = None
    #: Each encoded feature's share of the influence on the scores, where that was learned.
    shares: Floats | None = None

    @property
    def reads_gaps(self) -> bool:
        return isinstance(self.scaler, Representation)

    @property
    def classes(self) -> int:
        return (self.network or self.modules[0]).weights.shape[1]

    def scores(self, X: Floats) -> Floats:
        """A score for each row and class. The highest one is the prediction."""
        scores = np.empty((len(X), self.classes))
        for rows in self._chunks(X, 1 if self.network else len(self.modules)):
            scores[rows] = self.scaled_scores(self.scaler.apply(X[rows]))
        return scores

    def scaled_scores(self, Z: Floats) -> Floats:
        """The same for rows that `scaler` has mapped."""
        if self.network:
            scores = self.network.outputs(Z)
        else:
            assert self.rule
            scores = self.rule.scores(Z, module_outputs(self.modules, Z))
        return self.label.decode(scores) if self.label else scores

    def predictions(self, X: Floats, mixed: bool = True) -> Ints:
        """The class with the highest score in each row. It is quicker to find than the scores are."""
        if not self.network:
            return self.scores(X).argmax(axis=1)
        chosen = np.empty(len(X), np.int64)
        for rows in self._chunks(X, 1):
            chosen[rows] = winners(self.network, self.scaler.apply(X[rows]), self.classes, mixed)[:, 0]
        return chosen

    def effects(self, X: Floats, question: Question) -> Effects:
        return using.effects(self, X, question)

    def onnx(self, X: Tensor) -> Tensor:
        Z, network = using.onnx_columns(self, X), self.network or _joined(self.modules)[0]
        scores = using.onnx_features(network, Z) @ network.weights
        if not self.network:
            assert isinstance(self.rule, Vote | Nearest)
            scores = self.rule.onnx(
                Z, scores.to("Reshape", [-1, len(self.modules), self.classes]), self.classes
            )
        return scores * float(self.label.scale) + float(self.label.mean) if self.label else scores

    def importance(self) -> Floats | None:
        return self.shares

    @property
    def site_weights(self) -> Floats | None:
        return self.rule.weights if isinstance(self.rule, Weighted) else None

    def without_sites(self) -> KernelPredictor:
        return replace(self, rule=None, modules=()) if self.network else self

    def module_hits(self, X: Floats, y: Ints) -> Ints:
        hits = np.zeros(len(self.modules) + 1, np.int64)
        for rows in self._chunks(X, len(self.modules)):
            outputs = module_outputs(self.modules, self.scaler.apply(X[rows]))
            hits[:-1] += (outputs.argmax(axis=2) == y[rows, None]).sum(axis=0)
            hits[-1] += (Vote().scores(X[rows], outputs).argmax(axis=1) == y[rows]).sum()
        return hits

    def stored(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        rule, modules, first = self.rule, self.modules, self.network or self.modules[0]
        exact = any(module.centres is not first.centres for module in modules)
        meta = {
            "family": first.spec.family,
            "sigma": first.sigma,
            "label": self.label and [self.label.mean, self.label.scale],
            "sharpness": self.inverse_temperature,
            "rule": rule and type(rule).__name__.lower(),
            "modules": ("exact" if exact else "basis") if modules else None,
            "stacked": isinstance(rule, Weighted) and rule.weights.ndim == 3,
        }
        arrays = self.scaler.stored()
        if isinstance(first.spec.additive, Ramps):
            arrays |= first.spec.additive.stored()
        if (metric := first.spec.metric) is not None:
            arrays["metric" if metric.ndim == 2 else "metric_diagonal"] = metric
        if self.shares is not None:
            arrays["importance"] = self.shares
        meta["parts"] = sorted(set(arrays) & set(_OPTIONAL_PARTS))
        if exact:
            arrays["modules/rows"] = np.concatenate([module.centres for module in modules])
        else:
            arrays["landmarks"] = first.centres
            arrays |= {"weights": self.network.weights} if self.network else {}
        if modules:
            arrays["modules/weights"] = np.concatenate([module.weights for module in modules])
            arrays["modules/sizes"] = np.array([len(module.weights) for module in modules])
        if isinstance(rule, Weighted):
            arrays["G"] = rule.weights
        if isinstance(rule, Nearest):
            meta["softness"] = rule.softness
            arrays |= {"nearest/members": rule.members, "nearest/centroids": rule.centroids}
        return meta, arrays

    @classmethod
    def restored(
        cls, meta: Mapping[str, Any], array: ReadArray, features: int, outputs: int
    ) -> KernelPredictor:
        scaler, spec, width = _stored_features(meta, array, features)
        label = meta["label"] and Number(*map(float, meta["label"]))
        shares = array("importance", (features,)) if "importance" in meta["parts"] else None
        sigma, inverse_temperature, exact = (
            float(meta["sigma"]),
            float(meta["sharpness"]),
            meta["modules"] == "exact",
        )
        if not (
            0 < sigma < np.inf
            and 0 < inverse_temperature < np.inf
            and (not label or np.isfinite([label.mean, label.scale]).all())
        ):
            raise ValueError("a scale is not positive")
        centres = array("modules/rows" if exact else "landmarks", (None, width))
        size = len(centres) + spec.extra
        modules = []
        if meta["modules"]:
            sizes = array("modules/sizes", (None,)).astype(np.int64)
            if sizes.min() < 1 or (sizes.sum() != len(centres) if exact else (sizes != size).any()):
                raise ValueError("its modules' sizes are wrong")
            weights = array("modules/weights", (int(sizes.sum()), outputs))
            for part in map(slice, sizes.cumsum() - sizes, sizes.cumsum()):
                modules.append(KernelModel(centres[part] if exact else centres, weights[part], sigma, spec))

        rule, network = _stored_rule(meta, array, len(modules) or None, width, outputs), None
        if isinstance(rule, Weighted) and exact:
            network = rule.merged(modules)
        elif rule is None or isinstance(rule, Weighted):
            network = KernelModel(centres, array("weights", (size, outputs)), sigma, spec)
        elif not modules:
            raise ValueError("its rule has no modules")
        return cls(scaler, network, rule, tuple(modules), inverse_temperature, label, shares)

    def _chunks(self, X: Floats, networks: int) -> list[slice]:
        return row_chunks(len(X), X.shape[1] + networks * self.classes)


def _stored_features(
    meta: Mapping[str, Any], array: ReadArray, features: int
) -> tuple[Scaler | Representation, KernelSpec, int]:
    """The map of the encoded rows, the kernel, and the number of columns between the two."""
    if meta["family"] == "gaussian":
        return Scaler.restored(array, features), GAUSSIAN, features
    if meta["family"] != "laplace":
        raise ValueError("its kernel is unknown")
    columns = Representation.restored(array, features, "columns/projection" in meta["parts"])
    d = columns.width
    metric = array("metric", (d, d)) if "metric" in meta["parts"] else array("metric_diagonal", (d,))
    ramps = Ramps.restored(array, d) if "ramps/columns" in meta["parts"] else None
    return columns, KernelSpec("laplace", metric, ramps), d


def _stored_rule(meta: Mapping[str, Any], array: ReadArray, sites: int | None, d: int, C: int) -> Rule | None:
    if meta["rule"] is None:
        return None
    if meta["rule"] == "vote":
        return Vote()
    if meta["rule"] == "weighted":
        return Weighted(array("G", (sites, C, C) if meta["stacked"] else (sites, C)))
    members, softness = array("nearest/members", (None,)).astype(np.int64), float(meta["softness"])
    if members.min() < 0 or members.max() >= (sites or 0) or not softness > 0:
        raise ValueError("its centroids do not fit its modules")
    return Nearest(members, array("nearest/centroids", (len(members), d)), softness)
