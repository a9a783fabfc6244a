"""Which of two classes is the event, and the prediction that a threshold on its probability gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.options import Number, Options, Text, option

Self = TypeVar("Self", bound="Decision")

_SECTION = "Deciding between two classes"


def sorted_order(classes: Sequence[str]) -> list[int]:
    """The classes' places, sorted by value if all are numbers and else as text."""
    try:
        return np.argsort([float(name) for name in classes], kind="stable").tolist()
    except ValueError:
        return sorted(range(len(classes)), key=classes.__getitem__)


@dataclass(frozen=True, kw_only=True)
class Decision(Options):
    threshold: float | None = option(
        None,
        "Predict the positive class from this probability up (default: the model's, or else 0.5)",
        Number(0, 1),
        "P",
        section=_SECTION,
    )
    positive: str | None = option(
        None,
        "The class that counts as the event (default: the model's, or else the later in sorted order)",
        Text(),
        "CLASS",
        section=_SECTION,
    )

    def positive_among(self, classes: Sequence[str]) -> int | None:
        """The positive class's place. There is one only if there are two classes."""
        if len(classes) != 2:
            if self.threshold is not None or self.positive is not None:
                flag = "--positive" if self.threshold is None else "--threshold"
                found = f"has {len(classes)}" if classes else "predicts a number"
                raise FederationError(f"{flag} needs a model of two classes, and this one {found}")
            return None
        if self.positive is None:
            return sorted_order(classes)[1]
        if self.positive in classes:
            return classes.index(self.positive)
        alike = [meaning(name) == meaning(self.positive) for name in classes]
        if sum(alike) != 1:
            raise FederationError(
                f"--positive must be {classes[0]!r} or {classes[1]!r}, not {self.positive!r}"
            )
        return alike.index(True)

    def named(self, classes: Sequence[str]) -> dict[str, Any]:
        """The positive class and its threshold as JSON values, with the defaults filled in."""
        if (positive := self.positive_among(classes)) is None:
            return {}
        return {"positive": classes[positive], "threshold": self.threshold or 0.5}

    def over(self: Self, stored: Decision, classes: Sequence[str]) -> Self:
        """This, with a model's `stored` choices where it makes none.

        Naming the other class as the event does not move the model's boundary between the two.
        """
        asked = replace(self, positive=stored.positive if self.positive is None else self.positive)
        event = asked.positive_among(classes)
        if self.threshold is not None or stored.threshold is None:
            return asked
        same = event == stored.positive_among(classes)
        return replace(
            asked, threshold=stored.threshold if same else float(1 - Decimal(str(stored.threshold)))
        )

    def predictions(self, classes: Sequence[str], scores: Floats, probabilities: Floats) -> Ints:
        """Each row's class. Without a threshold, it is the one with the highest score."""
        if self.threshold is None or (positive := self.positive_among(classes)) is None:
            return scores.argmax(axis=1)
        return np.where(probabilities[:, positive] >= self.threshold, positive, 1 - positive)


def meaning(name: str) -> str | float:
    """Equal for the spellings of one class, such as Yes and yes, or 1, 1.0 and True."""
    try:
        return float(name)
    except ValueError:
        return {"false": 0.0, "true": 1.0}.get(name.casefold(), name.casefold())
