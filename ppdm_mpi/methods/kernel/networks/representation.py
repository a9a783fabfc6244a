"""The learned encoding of a table's columns, in which distances mean something.

A number becomes half its normal score plus half of z/√(1 + (z/3)²), and is then standardised. So neither a
skewed column nor a wild cell swamps the others. A column with two values, such as a category's indicator, is
centred and its two values set 1/0.7 apart. Standardising it would blow up a rare level.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics import special
from ppdm_mpi.numerics.arrays import Floats, Ints, ReadArray
from ppdm_mpi.numerics.threads import map_tiles

#: The distance between the two values of an indicator.
INDICATOR_STEP = 1 / 0.7
#: A curve goes on to these many deviations beyond the outermost quantiles, and is flat from there.
_TAIL = np.array([1.0, 3.0, 9.0])

#: Increasing knots, and the values at them. The curve is straight in between.
Curve = tuple[Floats, Floats]


def robust_curve(centres: Floats, counts: Ints) -> Curve:
    """The curve for a column whose rows fall into at least two groups with these centres and sizes."""
    shares = counts / counts.sum()
    if len(centres) == 2:
        return centres, INDICATOR_STEP * (np.array([0, 1]) - shares[1])
    mean = shares @ centres
    deviation = np.sqrt(shares @ np.square(centres - mean))
    knots = np.r_[centres[0] - deviation * _TAIL[::-1], centres, centres[-1] + deviation * _TAIL]
    normal_scores = np.pad(special.ndtri(shares.cumsum() - shares / 2), len(_TAIL), mode="edge")
    values = normal_scores + _softly_clipped((knots - mean) / deviation)
    values -= shares @ values[len(_TAIL) : -len(_TAIL)]
    return knots, values / np.sqrt(shares @ np.square(values[len(_TAIL) : -len(_TAIL)]))


def plain_curves(means: Floats, deviations: Floats) -> list[Curve]:
    """Curves from moments alone, which only clip softly."""
    z = np.array([-20, -6, -3, -1.5, 1.5, 3, 6, 20])
    values = _softly_clipped(z)
    return [(knots, values) for knots in means[:, None] + deviations[:, None] * z]


def _softly_clipped(z: Floats) -> Floats:
    return z / np.hypot(1, z / 3)


@dataclass(frozen=True)
class Representation:
    """Maps encoded rows, in which a gap is NaN, to curved columns followed by indicators of gaps."""

    #: For each curve: the encoded feature that it reads, and its knots and values, padded with the last.
    features: Ints
    knots: Floats
    values: Floats
    #: For each indicator: the feature whose gaps it marks, and their share of the training rows.
    gap_features: Ints
    gap_shares: Floats
    #: For wide data, the directions (columns, few) on which all these are then projected.
    projection: Floats | None = None

    @classmethod
    def of(cls, curves: Mapping[int, Curve], gaps: Mapping[int, float]) -> Representation:
        """From the curves and the shares of gaps, by feature. Without any, there is one column of zeros."""
        curves = curves or {0: (np.zeros(1), np.zeros(1))}
        knots, values = (_padded([curve[part] for curve in curves.values()]) for part in (0, 1))
        gap_features, gap_shares = np.array(list(gaps), np.int64), np.array(list(gaps.values()), float)
        return cls(np.array(list(curves)), knots, values, gap_features, gap_shares)

    @property
    def sources(self) -> Ints:
        """The encoded feature behind each column, before any projection."""
        return np.r_[self.features, self.gap_features]

    @property
    def width(self) -> int:
        return len(self.sources) if self.projection is None else self.projection.shape[1]

    def apply(self, X: Floats, overwrite: bool = False) -> Floats:
        """The rows in this representation, in X's memory if allowed and possible. A gap becomes 0."""
        mapped = X if overwrite and X.shape[1] == self.width else np.empty((len(X), self.width))

        def fill(start: int, stop: int) -> None:
            columns = X[start:stop].T[self.sources].astype(np.float64, copy=False)
            missing, curves = np.isnan(columns), len(self.features)
            for column, knots, values in zip(columns, self.knots, self.values, strict=False):
                column[:] = np.interp(column, knots, values)
            columns[missing] = 0
            columns[curves:] = INDICATOR_STEP * (missing[curves:] - self.gap_shares[:, None])
            mapped[start:stop] = columns.T if self.projection is None else columns.T @ self.projection

        for _ in map_tiles(fill, len(X), max(256, min(8192, (1 << 20) // len(self.sources)))):
            pass
        return mapped

    def stored(self) -> dict[str, NDArray[Any]]:
        return {f"columns/{name}": array for name, array in vars(self).items() if array is not None}

    @classmethod
    def restored(cls, array: ReadArray, features: int, projected: bool) -> Representation:
        read, marked = (array(f"columns/{n}", (None,)).astype(np.int64) for n in ("features", "gap_features"))
        knots, sources = array("columns/knots", (len(read), None)), np.r_[read, marked]
        if not (
            knots.size and (np.diff(knots) >= 0).all() and 0 <= sources.min() <= sources.max() < features
        ):
            raise ValueError("its columns' curves do not fit its features")
        return cls(
            read,
            knots,
            array("columns/values", knots.shape),
            marked,
            array("columns/gap_shares", marked.shape),
            array("columns/projection", (len(sources), None)) if projected else None,
        )


def _padded(rows: Sequence[Floats]) -> Floats:
    table = np.empty((len(rows), max(map(len, rows))))
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)], padded[len(row) :] = row, row[-1]
    return table
