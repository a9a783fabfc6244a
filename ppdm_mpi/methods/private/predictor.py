"""The private model: a linear function of the features in `features`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.methods.private import using
from ppdm_mpi.methods.private.features import FeatureMap
from ppdm_mpi.numerics.arrays import Floats, ReadArray
from ppdm_mpi.numerics.shapley import Effects, Question, shapley_values
from ppdm_mpi.privacy.bounded import tiles
from ppdm_mpi.storage.onnx_graph import Tensor
from ppdm_mpi.study.predictor import Predictor


@dataclass(frozen=True)
class PrivatePredictor(Predictor):
    """Scores φ(x)·weights + intercept."""

    kind = "private"

    features: FeatureMap
    weights: Floats
    intercept: float
    #: The run's random name, under which the sites' ledgers list its charges.
    account: str

    @property
    def reads_gaps(self) -> bool:
        return True

    def scores(self, X: Floats) -> Floats:
        scores = np.empty((len(X), self.weights.shape[1]))
        for tile in tiles(len(X)):
            scores[tile] = self.features.apply(X[tile]) @ self.weights + self.intercept
        return scores

    def effects(self, X: Floats, question: Question) -> Effects:
        """Against a row of gaps, which count as the noisy means. Scores are slow, so it tries few sets."""
        direction, owners, _ = question
        return shapley_values(lambda Z: self.scores(Z) @ direction, X, owners, question.players, np.nan, 96)

    def onnx(self, X: Tensor) -> Tensor:
        return using.onnx_features(self.features, X) @ self.weights + float(self.intercept)

    def stored(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        meta = {"intercept": self.intercept, "account": self.account}
        return meta, {**vars(self.features), "weights": self.weights}

    @classmethod
    def restored(cls, meta: Mapping[str, Any], array: ReadArray, features: int, outputs: int) -> Predictor:
        centre, scale, mean = (array(name, (features,)) for name in ("centre", "scale", "mean"))
        whitening, landmarks = array("whitening", (features, features)), array("landmarks", (None, features))
        offset = array("offset", (None,))
        components = array("components", (len(landmarks) + features, len(offset)))
        if not (scale > 0).all():
            raise ValueError("a scale is not positive")
        mapping = FeatureMap(centre, scale, mean, whitening, landmarks, components, offset)
        weights = array("weights", (mapping.size, outputs))
        return cls(mapping, weights, float(meta["intercept"]), str(meta["account"]))
