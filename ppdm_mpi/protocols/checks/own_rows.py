"""The checks that a site makes on its own rows alone. Nothing is sent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.cells import counted, number_text, quote
from ppdm_mpi.data.declared import Declared
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.maths import suspects
from ppdm_mpi.maths.arrays import Floats, Words


class Suspicion(NamedTuple):
    text: str
    #: The first row that it concerns, if it is about single rows.
    row: int | None = None


def by_file_column(schema: Schema, X: Floats) -> Floats:
    """A column for each of the file's, in which a category is a code and a gap NaN."""
    if X.shape[1] == len(schema.columns):
        return X
    widths = np.array([len(column.fill) for column in schema.columns])
    starts = widths.cumsum() - widths
    table = X[:, starts]
    for j in np.flatnonzero(widths > 1):
        table[:, j] = X[:, starts[j] : starts[j] + widths[j]] @ np.arange(widths[j])
    return table


def odd_cells(schema: Schema, table: Floats) -> Iterator[Suspicion]:
    """Missing-value codes and absurd numbers. `table` is from `by_file_column`."""
    for j, ordered in suspects.doubtful_columns(table).items():
        if schema.columns[j].categories is not None:
            continue
        name, values = schema.columns[j].name, table[:, j]
        if (code := suspects.missing_code(ordered)) is not None:
            rows, ordered = values == code, ordered[ordered != code]
            yield Suspicion(
                f"column {quote(name)} holds {number_text(code)} in {counted(int(rows.sum()), 'row')}, "
                f"but otherwise {span(ordered[0], ordered[-1])}. If that is a code for a missing "
                f"value, use --missing {quote(f'{name}={number_text(code)}')}",
                int(rows.argmax()),
            )
        if sound := suspects.sound_range(ordered):
            low, high = sound
            # The range is a sample's, so sound rows may lie a little outside it.
            rows = ((values < 2 * low - high) | (values > 2 * high - low)) & (values != code)
            first = int(rows.argmax())
            yield Suspicion(
                f"column {quote(name)} holds {number_text(float(values[first]))}, far outside its other "
                f"values ({span(low, high)}){_and_more(rows)}. If that is a mistake, correct it "
                "or empty the cell",
                first,
            )


def outside_bounds(schema: Schema, table: Floats, declared: Declared, y: Any) -> Iterator[Suspicion]:
    """Numbers beyond the "min" and "max" of the schema file. `y` counts if the label is a number."""
    numbers = {column.name: values for column, values in zip(schema.columns, table.T, strict=True)}
    numbers |= {str(schema.label): y} if schema.numeric else {}
    for name, (low, high) in declared.bounds_of(numbers).items():
        if (rows := (numbers[name] < low) | (numbers[name] > high)).any():
            first = int(rows.argmax())
            yield Suspicion(
                f"column {quote(name)} holds {number_text(float(numbers[name][first]))}, outside the schema "
                f"file's range of {span(low, high)}{_and_more(rows)}. Correct it, or declare it missing",
                first,
            )


def copies(table: Floats, keys: Words) -> Iterator[Suspicion]:
    if repeats := suspects.repeated_rows(table, keys):
        yield Suspicion(
            f"{repeats.count:,} of the {len(table):,} rows are repeated: each equals an earlier row in every "
            "feature. Copies count as further evidence, so remove them unless they are different cases",
            repeats.first,
        )


def span(low: float, high: float) -> str:
    return f"{low:.6g} to {high:.6g}"


def _and_more(rows: np.ndarray) -> str:
    more = int(rows.sum()) - 1
    return f", as in {counted(more, 'more row')}" * (more > 0)
