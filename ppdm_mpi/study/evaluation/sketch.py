"""Telling whether two sites hold the same model, though their processors round differently.

Over a broker each site computes and writes its own copy, so copies can differ in their last digits.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

#: Well above single precision's rounding, and well below what any change of rows or settings does.
TOLERANCE = 1e-6


def sketch(description: Any, arrays: Iterable[ArrayLike | None]) -> list[Any]:
    """A short JSON value: a digest of all that is exact, and a [value, scale] for each float and array."""
    floats: list[float] = []
    exact = json.loads(json.dumps(description), parse_float=lambda text: floats.append(float(text)))
    inexact = [[value, max(abs(value), TOLERANCE)] for value in floats]
    shapes = []
    for array in arrays:
        entries = np.nan_to_num(np.asarray(() if array is None else array, np.float64), posinf=0, neginf=0)
        shapes.append(entries.shape)
        # A projection on irregular weights moves if any entry does.
        weights = 2 + np.cos(np.arange(entries.size) ** 1.5)
        inexact.append([float(weights @ entries.ravel()), float(np.linalg.norm(entries.ravel()))])
    return [hashlib.sha256(json.dumps([exact, shapes]).encode()).hexdigest(), inexact]


def alike(first: list[Any], second: list[Any]) -> bool:
    """Whether two sketches are of the same thing, up to rounding."""
    return first[0] == second[0] and all(
        abs(value - other) <= TOLERANCE * scale
        for (value, scale), (other, _) in zip(first[1], second[1], strict=True)
    )
