"""The outcome of `--task count`. A score is the logarithm of the expected count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import number_text, quote
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import special
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.assessment import Assessment
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.outcomes.number.outcome import NumberOutcome
from ppdm_mpi.outcomes.outcome import Calibration
from ppdm_mpi.outcomes.predictions import Predictions
from ppdm_mpi.outcomes.targets import WILDEST, Labels, Number, Target

HIGHEST_SCORE = 100.0


@dataclass(frozen=True, kw_only=True)
class Count(Number):
    """A model has one output, which is its score."""

    is_rate: ClassVar[bool] = True
    mean: float = 0.0
    scale: float = 1.0
    #: The counts' own mean and deviation.
    label: Number

    def encode(self, y: Labels) -> Floats:
        return self.label.encode(y)

    def hits(self, outputs: Floats, y: Labels) -> Floats:
        return self.label.hits((expected(outputs) - self.label.mean) / self.label.scale, y)

    def first_scores(self, counts: Ints) -> Floats:
        return np.log([self.label.mean])

    def derivatives(self, scores: Floats, y: Labels) -> NDArray[np.float32]:
        """(2, n), for Poisson's loss. Large counts are taken in units of their mean."""
        fitted = expected(scores[:, 0])
        found = np.array([fitted - y, fitted]) / max(self.label.mean, 1)
        return found.clip(-WILDEST, WILDEST).astype(np.float32)

    def loss(self, scores: Floats, y: Labels) -> float:
        return float(
            (special.kl_div(y, expected(scores[:, 0])) / max(self.label.mean, 1)).clip(max=WILDEST**2).sum()
        )


class CountOutcome(NumberOutcome):
    methods = ("linear", "trees")

    def describe(self, classes: Sequence[str]) -> str:
        return "a count"

    def labelled(self, data: SiteData, event: str | None) -> SiteData:
        assert data.y is not None and data.origin is not None
        if (wrong := np.flatnonzero((data.y < 0) | (data.y % 1 > 0))).size:
            raise data.origin.error(
                f"the label {quote(str(data.schema.label))} holds {number_text(float(data.y[wrong[0]]))}, "
                "but --task count needs whole numbers from 0 up. For a rate, give a count and its --exposure",
                int(wrong[0]),
            )
        return data

    async def target(self, fed: Federation, y: Labels, counts: Ints) -> Target:
        label = await super().target(fed, y, counts)
        assert isinstance(label, Number)
        return Count(label=label)

    def predict(
        self, scores: Floats, calibration: Calibration, classes: Sequence[str], decision: Decision
    ) -> tuple[Labels, Floats]:
        return expected(scores[:, 0]), scores[:, :0]

    async def assess(self, fed: Federation, target: Target, own: Predictions, method: str) -> Assessment:
        assert isinstance(target, Count)
        return await super().assess(fed, target.label, own, method)


def expected(scores: Floats) -> Floats:
    return np.exp(np.minimum(scores, HIGHEST_SCORE))


def exposure_feature(schema: Schema) -> int | None:
    return None if schema.exposure is None else schema.sources.index(schema.exposure)


def offsets(X: Floats, exposure: int | None) -> Floats:
    """(n, 1): what each row's exposure adds to its score."""
    if exposure is None:
        return np.zeros((len(X), 1))
    if (lowest := float(X[:, exposure].min(initial=1))) <= 0:
        raise InputError(f"a row has the exposure {number_text(lowest)}, and an exposure must be above zero")
    return np.log(X[:, [exposure]])


COUNT = CountOutcome()
