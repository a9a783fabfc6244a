"""What every kind of trained model offers to `predict`, `evaluate`, `inspect` and the model file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray
from ppdm_mpi.numerics.calibration import probabilities
from ppdm_mpi.numerics.shapley import Effects, Question, shapley_values
from ppdm_mpi.outcomes.survival.baseline import Baseline
from ppdm_mpi.storage.onnx_graph import Tensor


class Predictor(ABC):
    """A function of encoded rows. Each method names the kind that it gives."""

    #: The name of this kind in a model file.
    kind: ClassVar[str]
    #: Each site's module, in a committee that kept them.
    modules: tuple[Any, ...] = ()
    #: What turns a survival model's risks into probabilities.
    baseline: Baseline | None = None
    #: Probabilities are softmax(inverse_temperature × scores).
    inverse_temperature: float = 1.0

    @property
    def reads_gaps(self) -> bool:
        """Whether `scores` takes NaN for a gap. If not, the schema fills the gaps first."""
        return False

    @abstractmethod
    def scores(self, X: Floats) -> Floats:
        """A score for each row and class, the highest of which wins; or (n, 1) in the label's units."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        """JSON values and named arrays for the model file."""

    @classmethod
    @abstractmethod
    def restored(cls, meta: Mapping[str, Any], array: ReadArray, features: int, outputs: int) -> Predictor:
        """The inverse of `stored`. It raises ValueError, KeyError or TypeError if the parts do not fit."""

    def probabilities(self, scores: Floats) -> Floats:
        return probabilities(scores, self.inverse_temperature)

    def effects(self, X: Floats, question: Question) -> Effects:
        """Each player's Shapley value in each row. Unless a kind knows better, against the row of means."""
        direction, owners, means = question
        return shapley_values(lambda Z: self.scores(Z) @ direction, X, owners, question.players, means)

    def onnx(self, X: Tensor) -> Tensor:
        """`scores`, in ONNX's operators."""
        raise InputError(f"a model of the kind {self.kind!r} cannot be exported to ONNX")

    def predictions(self, X: Floats, mixed: bool = True) -> Ints:
        """The class with the highest score in each row. `mixed` allows float32 where it changes nothing."""
        return self.scores(X).argmax(axis=1)

    def for_event(self, event: int) -> Predictor:
        """The same model of two classes, with any coefficients given for this class against the other."""
        return self

    def importance(self) -> Floats | None:
        """Each encoded feature's share of the influence on the scores, if this kind can tell."""
        return None

    @property
    def site_weights(self) -> Floats | None:
        """A committee's G, with a row for each site."""
        return None

    def without_sites(self) -> Predictor:
        """The same function, without anything that is kept site by site."""
        return self

    def module_hits(self, X: Floats, y: Ints) -> Ints:
        """The rows that each of `modules` gets right alone, and last those that their majority vote does."""
        return np.zeros(1, np.int64)
