"""A fitted logistic, linear, Poisson or Cox regression, in the data's own units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr

from ppdm_mpi.methods.linear import using
from ppdm_mpi.methods.linear.design import Design
from ppdm_mpi.numerics import intervals
from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray
from ppdm_mpi.numerics.shapley import Effects, Question
from ppdm_mpi.outcomes.number.count import offsets
from ppdm_mpi.outcomes.survival.baseline import Baseline
from ppdm_mpi.storage.onnx_graph import Tensor
from ppdm_mpi.study.predictor import Predictor

INTERCEPT = "(intercept)"
#: Each family's title, and the key of a coefficient's exponential.
FAMILIES = {
    "normal": ("Linear regression", None),
    "logistic": ("Logistic regression", "odds_ratio"),
    "poisson": ("Poisson regression", "rate_ratio"),
    "cox": ("Cox regression", "hazard_ratio"),
}


@dataclass(frozen=True)
class LinearModel(Predictor):
    """Scores are estimates[0] + columns[:, terms]·estimates[1:], and the logarithm of any exposure.

    The columns are the encoded features, or those of the `design`.
    """

    kind: ClassVar[str] = "linear"

    #: The columns that have a coefficient. Reference levels and constant columns have none.
    terms: Ints
    #: (1 + terms, outputs), with an output for each class but the reference, or one for a number.
    estimates: Floats
    std_errors: Floats
    #: Every column's deviation over the federation.
    deviations: Floats
    #: The place of the class whose log-odds are 0. None for a number.
    reference: int | None
    #: The degrees of freedom of Student's t for intervals and p-values. None: the normal distribution.
    degrees: int | None
    #: For each column of categories, the level that the others are compared with.
    reference_levels: Mapping[str, str] = field(default_factory=dict)
    family: str = "normal"
    design: Design | None = None
    #: The encoded feature that holds the exposure.
    exposure: int | None = None
    #: Further JSON values for the summary, such as the tests.
    findings: Mapping[str, Any] = field(default_factory=dict)
    baseline: Baseline | None = None

    def names(self, features: Sequence[str]) -> list[str]:
        """Those of all columns."""
        return [column.name for column in self.design.columns] if self.design else list(features)

    def scores(self, X: Floats) -> Floats:
        weights = np.zeros((len(self.deviations), self.estimates.shape[1]))
        weights[self.terms] = self.estimates[1:]
        columns = self.design.values(X) if self.design else X
        scores = columns @ weights + self.estimates[0] + offsets(X, self.exposure)
        return scores if self.reference is None else np.insert(scores, self.reference, 0.0, axis=1)

    def effects(self, X: Floats, question: Question) -> Effects:
        return using.effects(self, X, question)

    def onnx(self, X: Tensor) -> Tensor:
        return using.onnx_scores(self, X)

    def for_event(self, event: int) -> LinearModel:
        return (
            replace(self, estimates=-self.estimates, reference=1 - event) if event == self.reference else self
        )

    def importance(self) -> Floats | None:
        """The variance that each term alone gives the scores. A formula's terms overlap too much for that."""
        if self.design:
            return None
        effects = self.estimates[1:] * self.deviations[self.terms, None]
        if self.reference is not None:
            effects = np.insert(effects, 0, 0.0, axis=1)
            effects -= effects.mean(axis=1, keepdims=True)
        shares = np.zeros(len(self.deviations))
        shares[self.terms] = np.square(effects).sum(axis=1)
        return shares / (shares.sum() or 1.0)

    def summary(self, features: Sequence[str], classes: Sequence[str]) -> dict[str, Any]:
        """The coefficients by name. With over two classes, a name is `class: term`."""
        names = self.names(features)
        terms = [INTERCEPT, *(names[j] for j in self.terms)]
        others: list[str | None] = [name for c, name in enumerate(classes) if c != self.reference]
        compared = others or [None]
        coefficients = {
            (f"{name}: {term}" if len(compared) > 1 else term): {"term": term, "class": name}
            | self._inference(float(self.estimates[j, k]), float(self.std_errors[j, k]))
            for k, name in enumerate(compared)
            for j, term in enumerate(terms)
            if j or self.family != "cox"
        }
        reference = None if self.reference is None else classes[self.reference]
        return {
            "term_tests": {},
            **self.findings,
            **({"baseline": self.baseline.to_json()} if self.baseline else {}),
            "title": "Multinomial logistic regression" if len(compared) > 1 else FAMILIES[self.family][0],
            "family": self.family,
            "coefficients": coefficients,
            "reference_class": reference,
            "reference_levels": dict(self.reference_levels),
        }

    def _inference(self, estimate: float, error: float) -> dict[str, Any]:
        """Wald's interval and test, which are None if they would not be true."""
        key = FAMILIES[self.family][1]
        if "target_encoded" in self.findings:
            untold = ["std_error", "interval", "p_value", *([key, f"{key}_interval"] if key else [])]
            return {"estimate": estimate} | dict.fromkeys(untold)
        reach = error * (intervals.Z if self.degrees is None else intervals.critical_value(self.degrees))
        tail = -abs(estimate) / error if error else -np.inf
        found = {
            "estimate": estimate,
            "std_error": error,
            "interval": [estimate - reach, estimate + reach],
            "p_value": 2 * float(ndtr(tail) if self.degrees is None else stdtr(self.degrees, tail)),
        }
        if key is None:
            return found
        with np.errstate(over="ignore"):
            ratio, *ends = np.exp([estimate, estimate - reach, estimate + reach]).tolist()
        return found | {key: ratio, f"{key}_interval": ends}

    def stored(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        names = ("terms", "estimates", "std_errors", "deviations")
        meta: dict[str, Any] = {
            "reference": self.reference,
            "degrees": self.degrees,
            "levels": dict(self.reference_levels),
        }
        meta |= {"family": self.family, "exposure": self.exposure, "findings": dict(self.findings)}
        meta |= {name: part.to_json() for name in ("design", "baseline") if (part := getattr(self, name))}
        return meta, {f"linear/{name}": getattr(self, name) for name in names}

    @classmethod
    def restored(cls, meta: Mapping[str, Any], array: ReadArray, features: int, outputs: int) -> LinearModel:
        terms = array("linear/terms", (None,)).astype(np.int64)
        reference, degrees, exposure = (
            None if meta.get(key) is None else int(meta[key]) for key in ("reference", "degrees", "exposure")
        )
        family = meta.get("family", "normal" if reference is None else "logistic")
        design = Design.from_json(meta["design"], features) if "design" in meta else None
        columns = len(design.columns) if design else features
        if not set(terms.tolist()) <= set(range(columns)) or exposure not in (None, *range(features)):
            raise ValueError("a coefficient belongs to no feature")
        if family not in FAMILIES:
            raise ValueError("its family is unknown")
        if reference not in (range(outputs) if outputs > 1 else [None]):
            raise ValueError("its reference is none of its classes")
        shape = (1 + len(terms), max(outputs - 1, 1))
        estimates, errors = array("linear/estimates", shape), array("linear/std_errors", shape)
        levels = {str(column): str(level) for column, level in meta["levels"].items()}
        fit = terms, estimates, errors, array("linear/deviations", (columns,)), reference, degrees, levels
        baseline = Baseline.from_json(meta["baseline"]) if "baseline" in meta else None
        return cls(*fit, family, design, exposure, dict(meta.get("findings", {})), baseline)
