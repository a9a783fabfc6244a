"""The checks that a site makes on its own rows alone. Nothing is sent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppdm_mpi.data import suspects
from ppdm_mpi.data.cells import counted, number_text, quote
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.declared import Declared
from ppdm_mpi.data.options import ROWS
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.outcomes.confusion import ratio
from ppdm_mpi.study.checks.findings import Kind, Suspicion


def by_file_column(data: SiteData) -> Floats:
    """A column for each of the file's features, in which a category is a code and a gap NaN."""
    widths = np.array([len(column.fill) for column in data.schema.columns])
    starts = widths.cumsum() - widths
    table = data.X if widths.max() == 1 else data.X[:, starts]
    for j in np.flatnonzero(widths > 1).tolist():
        table[:, j] = data.X[:, starts[j] : starts[j] + widths[j]] @ np.arange(widths[j])
    return table


def odd_cells(columns: Sequence[Column], table: Floats) -> Iterator[Suspicion]:
    """Absurd numbers, and codes that have no plain reading. `table` is from `by_file_column`."""
    for j, ordered in suspects.doubtful_columns(table).items():
        if not columns[j].is_measured:
            continue
        name, values = columns[j].name, table[:, j]
        if (code := suspects.missing_code(ordered)) is not None:
            rows, ordered = values == code, ordered[ordered != code]
            text = (
                f"column {quote(name)} holds {number_text(code)} in {counted(int(rows.sum()), 'row')}, "
                f"but otherwise {span(ordered[0], ordered[-1])}. If that is a code for a missing "
                f"value, use --missing {quote(f'{name}={number_text(code)}')}"
            )
            yield Suspicion(Kind.CELLS, name, text, _is_wild(code, ordered), int(rows.argmax()))
        if sound := suspects.sound_range(ordered):
            low, high = sound
            # The range is a sample's, so sound rows may lie a little outside it.
            rows = ((values < 2 * low - high) | (values > 2 * high - low)) & (values != code)
            worst = int(np.argmax(np.where(rows, np.abs(values - low), -1)))
            value = number_text(float(values[worst]))
            text = (
                f"column {quote(name)} holds {value}, far outside its other values ({span(low, high)})"
                f"{_and_more(rows)}. If that is a mistake, correct it or use "
                f"--missing {quote(f'{name}={value}')}"
            )
            wild = _is_wild(values[worst], ordered[(low <= ordered) & (ordered <= high)])
            yield Suspicion(Kind.CELLS, name, text, wild, worst)


def _is_wild(value: float, sound: Floats) -> bool:
    """Whether a value is beyond any tail that these others, sorted, may have. It would decide the fit."""
    low, high = sound[0], sound[-1]
    tight = len(sound) >= 2 * suspects.FEWEST_ROWS and high < low * (3.5 if len(sound) < 100 else 6)
    return bool(max(value - high, low - value) > (8 if tight else 400) * (high - low) > 0)


def outside_bounds(columns: Sequence[Column], table: Floats, declared: Declared) -> Iterator[Suspicion]:
    """Numbers beyond the "min" and "max" of the schema file."""
    numbers = {c.name: values for c, values in zip(columns, table.T, strict=True) if c.is_measured}
    for name, (low, high) in declared.bounds_of(numbers).items():
        if (rows := (numbers[name] < low) | (numbers[name] > high)).any():
            first = int(rows.argmax())
            text = (
                f"column {quote(name)} holds {number_text(float(numbers[name][first]))}, outside the schema "
                f"file's range of {span(low, high)}{_and_more(rows)}. Correct it, or declare it missing"
            )
            yield Suspicion(Kind.RANGE, name, text, row=first)


def ties(data: SiteData) -> Iterator[Suspicion]:
    for name, groups in data.ties.items():
        text = (
            f"column {quote(name)} ties rows together, as a patient's number does: the rows have only "
            f"{groups:,} different values in it. A row would be validated by its own kin, which flatters the "
            f"model. Use --group {quote(name)}"
        )
        yield Suspicion(Kind.TIES, name, text, stops=True)


def telling_gaps(columns: Sequence[Column], table: Floats) -> Iterator[Suspicion]:
    """Columns that are filled in only once the label is known. The label is the last of the `columns`."""
    gaps, y, label = np.isnan(table[:, :-1]), table[:, -1], columns[-1]
    counts: Ints = gaps.sum(axis=0)
    for j in np.flatnonzero(np.minimum(counts, len(y) - counts) >= suspects.FEWEST_ROWS // 2).tolist():
        name, filled = columns[j].name, ~gaps[:, j]
        if label.categories is None:
            told, means = suspects.explained_by(filled, y), (y[filled].mean(), y[~filled].mean())
            evidence = "the label's mean is {:.4g} where it is filled, and {:.4g} elsewhere".format(*means)
        else:
            told, which = suspects.told_by(filled, y.astype(np.int64))
            here, elsewhere = (ratio((filled & rows).sum(), rows.sum()) for rows in (y == which, y != which))
            evidence = (
                f"it is filled in {here:.0%} of the rows of class {quote(label.categories.levels[which])}, "
                f"and in {elsewhere:.0%} of the others"
            )
        if told > 0.35:
            text = (
                f"the gaps of column {quote(name)} give the label away: {evidence}. If it is recorded only "
                f"once the outcome is known, use --drop {quote(name)}"
            )
            yield Suspicion(Kind.LEAK, name, text, stops=told > 0.6)


def copies(table: Floats, keys: Words) -> Iterator[Suspicion]:
    """Repeated rows. They stop a run if most rows have a copy, as when an export was added twice."""
    if repeats := suspects.repeated_rows(table, keys):
        text = (
            f"{repeats.count:,} of the {len(table):,} rows are repeated: each equals an earlier row in every "
            "column. Copies count as further evidence, so remove them unless they are different cases"
        )
        doubled = (np.unique(keys, return_counts=True)[1] > 1).mean() > 0.45
        yield Suspicion(Kind.COPIES, ROWS, text, bool(doubled), repeats.first)


def span(low: float, high: float) -> str:
    return f"{low:.6g} to {high:.6g}"


def _and_more(rows: np.ndarray) -> str:
    more = int(rows.sum()) - 1
    return f", as in {counted(more, 'more row')}" * (more > 0)
