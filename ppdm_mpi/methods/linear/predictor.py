"""A fitted logistic, multinomial or linear regression, in the data's own units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr

from ppdm_mpi.numerics import intervals
from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray
from ppdm_mpi.study.predictor import Predictor

INTERCEPT = "(intercept)"


@dataclass(frozen=True)
class LinearModel(Predictor):
    """Scores are estimates[0] + X[:, terms]·estimates[1:]: log-odds against the reference, or a number."""

    kind: ClassVar[str] = "linear"

    #: The encoded features that have a coefficient. Reference levels and constant columns have none.
    terms: Ints
    #: (1 + terms, outputs), with an output for each class but the reference, or one for a number.
    estimates: Floats
    std_errors: Floats
    #: Every encoded feature's deviation over the federation.
    deviations: Floats
    #: The place of the class whose log-odds are 0. None for a number.
    reference: int | None
    #: The degrees of freedom of Student's t for intervals and p-values. None: the normal distribution.
    degrees: int | None
    #: For each column of categories, the level that the others are compared with.
    reference_levels: Mapping[str, str] = field(default_factory=dict)

    def scores(self, X: Floats) -> Floats:
        weights = np.zeros((X.shape[1], self.estimates.shape[1]))
        weights[self.terms] = self.estimates[1:]
        scores = X @ weights + self.estimates[0]
        return scores if self.reference is None else np.insert(scores, self.reference, 0.0, axis=1)

    def for_event(self, event: int) -> LinearModel:
        return (
            replace(self, estimates=-self.estimates, reference=1 - event) if event == self.reference else self
        )

    def importance(self) -> Floats:
        """The variance that each term alone gives the scores."""
        effects = self.estimates[1:] * self.deviations[self.terms, None]
        if self.reference is not None:
            effects = np.insert(effects, 0, 0.0, axis=1)
            effects -= effects.mean(axis=1, keepdims=True)
        shares = np.zeros(len(self.deviations))
        shares[self.terms] = np.square(effects).sum(axis=1)
        return shares / (shares.sum() or 1.0)

    def summary(self, features: Sequence[str], classes: Sequence[str]) -> dict[str, Any]:
        """The coefficients by name. With over two classes, a name is `class: term`."""
        terms = [INTERCEPT, *(features[j] for j in self.terms)]
        others: list[str | None] = [name for c, name in enumerate(classes) if c != self.reference]
        compared = others or [None]
        coefficients = {
            (f"{name}: {term}" if len(compared) > 1 else term): {"term": term, "class": name}
            | self._inference(float(self.estimates[j, k]), float(self.std_errors[j, k]))
            for k, name in enumerate(compared)
            for j, term in enumerate(terms)
        }
        reference = None if self.reference is None else classes[self.reference]
        title = "Linear" if reference is None else "Multinomial logistic" if len(compared) > 1 else "Logistic"
        return {
            "title": f"{title} regression",
            "coefficients": coefficients,
            "reference_class": reference,
            "reference_levels": dict(self.reference_levels),
        }

    def _inference(self, estimate: float, error: float) -> dict[str, Any]:
        """Wald's interval and test."""
        reach = error * (intervals.Z if self.degrees is None else intervals.critical_value(self.degrees))
        tail = -abs(estimate) / error if error else -np.inf
        found = {
            "estimate": estimate,
            "std_error": error,
            "interval": [estimate - reach, estimate + reach],
            "p_value": 2 * float(ndtr(tail) if self.degrees is None else stdtr(self.degrees, tail)),
        }
        if self.reference is None:
            return found
        with np.errstate(over="ignore"):
            ratio, *ends = np.exp([estimate, estimate - reach, estimate + reach]).tolist()
        return found | {"odds_ratio": ratio, "odds_ratio_interval": ends}

    def stored(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        names = ("terms", "estimates", "std_errors", "deviations")
        meta = {"reference": self.reference, "degrees": self.degrees, "levels": dict(self.reference_levels)}
        return meta, {f"linear/{name}": getattr(self, name) for name in names}

    @classmethod
    def restored(cls, meta: Mapping[str, Any], array: ReadArray, features: int, outputs: int) -> LinearModel:
        terms = array("linear/terms", (None,)).astype(np.int64)
        reference, degrees = (
            None if meta[key] is None else int(meta[key]) for key in ("reference", "degrees")
        )
        if not set(terms.tolist()) <= set(range(features)):
            raise ValueError("a coefficient belongs to no feature")
        if reference not in (range(outputs) if outputs > 1 else [None]):
            raise ValueError("its reference is none of its classes")
        shape = (1 + len(terms), max(outputs - 1, 1))
        estimates, errors = array("linear/estimates", shape), array("linear/std_errors", shape)
        levels = {str(column): str(level) for column, level in meta["levels"].items()}
        return cls(
            terms, estimates, errors, array("linear/deviations", (features,)), reference, degrees, levels
        )
