"""The blend as a model: a weighted sum of its parts' scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, ReadArray
from ppdm_mpi.numerics.shapley import Effects, Question
from ppdm_mpi.registry import predictor_of
from ppdm_mpi.storage.onnx_graph import Tensor
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.settings import Settings

#: The methods of the parts. The first is always there, for the sake of S and G, even with a weight of 0.
PARTS = ("committee", "trees")


class Part(NamedTuple):
    predictor: Predictor
    #: Its share of the blend, and the factor on its scores, which also holds its calibration.
    weight: float
    factor: float


@dataclass(frozen=True)
class Blend(Predictor):
    """scores = shift + Σ factor · a part's scores. They are log-odds, or in the label's units."""

    kind = "blend"
    #: By method.
    parts: dict[str, Part]
    shift: Floats
    #: See `importance`.
    shares: Floats | None = None
    #: The settings that the committee chose.
    tuned: Mapping[str, Any] | None = None

    @property
    def committee(self) -> Predictor:
        return self.parts["committee"].predictor

    @property
    def reads_gaps(self) -> bool:
        return True

    def scores(self, X: Floats) -> Floats:
        scores = np.tile(self.shift, (len(X), 1))
        for part in self.parts.values():
            if part.factor:
                scores += part.factor * part.predictor.scores(X)
        return scores

    def effects(self, X: Floats, question: Question) -> Effects:
        base, effects = float(self.shift @ question.direction), np.zeros((len(X), question.players))
        for part in self.parts.values():
            if part.factor:
                found = part.predictor.effects(X, question)
                base, effects = base + part.factor * found.base, effects + part.factor * found.effects
        return Effects(base, effects)

    def onnx(self, X: Tensor) -> Tensor:
        scores = X.zeros() + self.shift
        for part in self.parts.values():
            if part.factor:
                scores += part.predictor.onnx(X) * float(part.factor)
        return scores

    def importance(self) -> Floats | None:
        return self.shares

    @property
    def site_weights(self) -> Floats | None:
        return self.committee.site_weights

    def without_sites(self) -> Blend:
        parts = {
            name: part._replace(predictor=part.predictor.without_sites()) for name, part in self.parts.items()
        }
        return replace(self, parts=parts)

    def stored(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        parts, arrays = (
            {},
            {"shift": self.shift} | ({} if self.shares is None else {"importance": self.shares}),
        )
        for name, part in self.parts.items():
            meta, own = part.predictor.stored()
            parts[name] = {"weight": part.weight, "factor": part.factor, "predictor": meta}
            arrays |= {f"{name}/{key}": array for key, array in own.items()}
        return {"parts": parts, "importance": self.shares is not None, "tuned": self.tuned}, arrays

    @classmethod
    def restored(cls, meta: Mapping[str, Any], array: ReadArray, features: int, outputs: int) -> Blend:
        def part(name: str, own: Mapping[str, Any]) -> Part:
            predictor = predictor_of(name).restored(
                own["predictor"], lambda key, shape: array(f"{name}/{key}", shape), features, outputs
            )
            if not (0 <= own["weight"] <= 1 and 0 <= own["factor"] < np.inf):
                raise ValueError("its parts' weights are impossible")
            return Part(predictor, float(own["weight"]), float(own["factor"]))

        Settings(method="committee", **meta["tuned"])  # refuses what the committee cannot have chosen
        names = PARTS[: max(len(meta["parts"]), 1)]
        shares = array("importance", (features,)) if meta["importance"] else None
        parts = {name: part(name, meta["parts"][name]) for name in names}
        return cls(parts, array("shift", (outputs,)).astype(np.float64), shares, dict(meta["tuned"]))
