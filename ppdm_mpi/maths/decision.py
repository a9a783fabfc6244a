"""Which of two classes is the event, and the prediction that a threshold on its probability gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.options import Number, Options, Text, option


def sorted_order(classes: Sequence[str]) -> list[int]:
    """The classes' places, sorted by value if all are numbers and else as text."""
    try:
        return np.argsort([float(name) for name in classes], kind="stable").tolist()
    except ValueError:
        return sorted(range(len(classes)), key=classes.__getitem__)


@dataclass(frozen=True)
class Decision(Options):
    section = "Deciding between two classes"

    threshold: float | None = option(
        None, "Predict the positive class from this probability up (default: 0.5)", Number(0, 1), "P"
    )
    positive: str | None = option(
        None, "The class that counts as the event (default: the later in sorted order)", Text(), "CLASS"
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
        if self.positive not in classes:
            raise FederationError(
                f"--positive must be {classes[0]!r} or {classes[1]!r}, not {self.positive!r}"
            )
        return classes.index(self.positive)

    def predictions(self, classes: Sequence[str], scores: Floats, probabilities: Floats) -> Ints:
        """Each row's class. Without a threshold, it is the one with the highest score."""
        positive = self.positive_among(classes)
        if positive is None or self.threshold is None:
            return scores.argmax(axis=1)
        return np.where(probabilities[:, positive] >= self.threshold, positive, 1 - positive)
