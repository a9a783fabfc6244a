"""Rows on which a model's answer means little: those far outside its training data, and empty ones.

A model holds no rows, only each number's mean m and deviation s. With z = |x - m| / s, a row is far outside
if one of its numbers has z > 10, or if most of them have z > 4. A deviation that rivals the mean is the mark
of a skewed quantity, such as a price, so on the side away from zero the limit grows with s / |m|, up to 40.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import counted, quote
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table, row_tiles
from ppdm_mpi.numerics.arrays import Floats

#: Limits on z: for one number alone, for a skewed one, for one whose mean is about 0, and for most of a row.
_FAR, _FAR_IF_SKEWED, _FAR_IF_CENTRED, _UNUSUAL = 10.0, 40.0, 15.0, 4.0
_MOST_NAMED = 5


class Familiar:
    """The values that a model has reason to expect in each encoded column."""

    def __init__(self, schema: Schema, rows: int, spreads: Floats | None = None) -> None:
        """`rows` were trained on. `spreads` (d,) stand in where the schema has no deviations."""
        self.names = schema.sources
        self.mean = schema.means
        self.spread = np.full(len(self.mean), np.inf)
        for j, column in enumerate(schema.columns[place] for place in schema.variables):
            if column.is_measured and column.spread is not None:
                self.spread[j] = column.spread or 1.0  # a constant column is scaled by 1 in the model too
            elif column.categories is None and spreads is not None:
                self.spread[j] = spreads[j]
        # A column of 0 and 1 knows both values, however rare one of them is.
        binary = np.isclose(self.spread**2, self.mean * (1 - self.mean), rtol=1e-6, atol=0)
        self.spread[binary] = 0.5
        self.spread = np.maximum(self.spread, 1e-12 * np.abs(self.mean))  # above the mean's rounding error

        with np.errstate(divide="ignore"):
            variation = self.spread / np.abs(self.mean)
        centred = variation > np.sqrt(max(rows, 1)) / 3
        inward = np.where(centred, _FAR_IF_CENTRED, _FAR)
        outward = np.where(centred, inward, np.clip(2 * _FAR * variation, _FAR, _FAR_IF_SKEWED))
        self.low = self.mean - self.spread * np.where(self.mean < 0, outward, inward)
        self.high = self.mean + self.spread * np.where(self.mean < 0, inward, outward)

    def far(self, X: Floats) -> NDArray[np.bool_]:
        """(n, d): the cells to blame, in encoded rows whose gaps are NaN."""
        far = np.zeros(X.shape, dtype=bool)
        judged, reach = np.isfinite(self.spread), _UNUSUAL * self.spread
        for tile in row_tiles(*X.shape):
            unusual = np.abs(X[tile] - self.mean) > reach
            suspects = np.flatnonzero(unusual.any(axis=1))
            rows, unusual = X[tile][suspects], unusual[suspects]
            count = unusual.sum(axis=1)
            mostly = (count >= 3) & (2 * count > (judged & ~np.isnan(rows)).sum(axis=1))
            far[tile][suspects] = (rows < self.low) | (rows > self.high) | (unusual & mostly[:, None])
        return far


@dataclass
class Tally:
    """Marks the unfamiliar rows of one batch after another, and keeps what a warning needs."""

    familiar: Familiar
    rows: int = 0
    empty: int = 0
    far: int = 0
    #: For each column to blame, the rows in which it is far outside.
    columns: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)
    _first: str = ""

    @property
    def unfamiliar(self) -> int:
        return self.empty + self.far

    def mark(self, X: Floats, table: Table) -> NDArray[np.bool_]:
        """(n,): the unfamiliar rows of X, which is the `table` encoded, with NaN for its gaps."""
        known = self.familiar
        cells, empty = known.far(X), np.isnan(X[:, 0])
        empty[empty] = np.isnan(X[empty]).all(axis=1)
        marked = cells.any(axis=1) | empty
        self.rows += len(X)
        if not marked.any():
            return marked
        self.empty += int(empty.sum())
        self.far += int((marked & ~empty).sum())
        for j in np.flatnonzero(counts := cells.sum(axis=0)).tolist():
            self.columns[known.names[j]] += int(counts[j])
            example = f"{X[cells[:, j].argmax(), j]:.6g}, where the training mean is {known.mean[j]:.4g}"
            self._examples.setdefault(known.names[j], example)
        self._first = self._first or table.place(int(marked.argmax()))
        return marked

    def warning(self) -> str | None:
        """What to tell the user about all rows so far, if any was unfamiliar."""
        if not self.unfamiliar:
            return None
        reasons = []
        if self.far:
            blamed = self._blamed([name for name, _ in self.columns.most_common()])
            reasons.append(f"{self.far:,} far outside the training data in {blamed}")
        if self.empty:
            reasons.append(f"{self.empty:,} empty of any value that the model can use")
        return (
            f"the model is unfamiliar with {self.unfamiliar:,} of {counted(self.rows, 'row')}, first at "
            f"{self._first}: {'; '.join(reasons)}. Do not rely on those predictions; check the units and "
            "the missing codes"
        )

    def _blamed(self, names: Sequence[str]) -> str:
        shown = [
            f"{quote(name)} ({counted(self.columns[name], 'row')}, such as {self._examples[name]})"
            for name in names[:_MOST_NAMED]
        ]
        rest = len(names) - len(shown)
        return ", ".join(shown) + f" and {counted(rest, 'other column')}" * (rest > 0)
