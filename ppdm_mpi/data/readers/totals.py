"""Leaving out the rows of totals and means that a spreadsheet adds to its data.

A word such as Total only raises the suspicion, since it may be a category. The row's numbers settle it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ppdm_mpi.data.cells import counted, quote
from ppdm_mpi.data.table import Table
from ppdm_mpi.numerics.arrays import Floats

_TOTAL = re.compile(
    r"(.*\b)?((sub|grand)?(total|totals|totale|totaal|totalt)|sum|sums|summe|somme|suma|gesamt\w*|итого|всего)\b.*"
    r"|all|overall|[合总][计計]",
    re.IGNORECASE,
)
_MEAN = re.compile(r"(mean|average|avg|mittelwert|moyenne)[.:]?", re.IGNORECASE)
_STATISTIC = re.compile(
    rf"{_MEAN.pattern}|(median|sd|st(andar)?d\.? ?(dev\w*)?|min(imum)?|max(imum)?|count|n)[.:]?",
    re.IGNORECASE,
)
#: The rows at the end of a batch that may summarise it.
_CLOSING_ROWS = 8
#: A batch with more rows of subtotals than this is not searched for them.
_MOST_SUBTOTALS = 2_000


def without_totals(batches: Iterable[Table]) -> Iterator[Table]:
    """The same batches, without the rows that sum up the others, and with a note about those."""
    above = None
    for batch in batches:
        if not len(batch) or batch.header.sparse:
            yield batch
            continue
        above = above or _Running(batch.numbers.shape[1])
        with np.errstate(all="ignore"):
            rows = _summary_rows(batch, above)
        yield _without(batch, rows) if rows else _with_doubt(batch)


class _Running:
    """The sums of the data so far: of all of it, and of the section since the last subtotal."""

    def __init__(self, width: int) -> None:
        self.whole, self.section, self.count = np.zeros((3, width))
        self.rows = 0

    def add(self, rows: Floats) -> None:
        sums, count = np.einsum("ij->j", rows), np.full(rows.shape[1], len(rows))
        if len(gappy := np.flatnonzero(np.isnan(sums))):
            sums[gappy] = np.nansum(part := rows[:, gappy], axis=0)
            count[gappy] -= np.isnan(part).sum(axis=0)
        self.whole += sums
        self.section += sums
        self.count += count
        self.rows += len(rows)


def _summary_rows(batch: Table, above: _Running) -> list[int]:
    """The batch's rows that are no data. The others are added to `above`."""
    numbers, n = batch.numbers, len(batch)
    end = n
    while end > max(n - _CLOSING_ROWS, 0) and _word_in(batch, end - 1):
        end -= 1
    if end == n and _is_unnamed_total(batch, above):
        end -= 1
    found = _subtotals(batch, end, above)
    closing = [row for row in range(end, n) if _closes(batch, row, numbers[:end], above)]
    if closing:  # beside a total or a mean, a row named SD or Max is no data either
        closing += [row for row in range(end, n) if _STATISTIC.fullmatch(_word_in(batch, row) or "")]
    above.add(numbers[[row for row in range(end, n) if row not in closing]])
    return sorted({*found, *closing})


def _word_in(batch: Table, row: int) -> str | None:
    """The row's word for a total or a statistic, if it has one."""
    for codes, levels in batch.words.values():
        if (code := codes[row]) < 0:
            continue
        if _TOTAL.fullmatch(levels[code]) or (
            _STATISTIC.fullmatch(levels[code]) and (codes == code).sum() == 1
        ):
            return levels[code]
    return None


def _subtotals(batch: Table, end: int, above: _Running) -> list[int]:
    """The totals before row `end`, provided that every row which is called one is one."""
    named = np.zeros(len(batch), dtype=bool)
    for cells in batch.words.values():
        if len(cells.levels) <= _MOST_SUBTOTALS and any(map(_TOTAL.fullmatch, cells.levels)):
            named |= cells.where(_TOTAL.fullmatch)
    rows, numbers = np.flatnonzero(named[:end]).tolist(), batch.numbers[:end]
    if (
        rows == [0]
        and not above.rows
        and end > 3
        and _adds_up(numbers[0], numbers[1:], np.nansum(numbers[1:], axis=0))
    ):
        above.add(numbers[1:])
        return rows
    if not rows or len(rows) > min(_MOST_SUBTOTALS, end / 2):
        above.add(numbers)
        return []
    start, fitting = 0, above.rows > 0 or rows[0] > 1
    for row in rows:
        above.add(numbers[start:row])
        fitting &= _adds_up(numbers[row], numbers[start:row], above.section, above.whole)
        above.section[:], start = 0, row + 1
    if not fitting:
        above.add(numbers[rows])
        above.section[:] = above.whole
    above.add(numbers[start:])
    return rows if fitting else []


def _closes(batch: Table, row: int, data: Floats, above: _Running) -> bool:
    """Whether a suspect row at the end of a batch holds the sums or the means of the data."""
    values, word = batch.numbers[row], _word_in(batch, row) or "total"
    if above.rows < 3:
        return False
    if _adds_up(values, data, above.whole, above.section):
        return True
    if any(
        word in cells.levels and cells.take(slice(len(data))).counts().get(word)
        for cells in batch.words.values()
    ):
        return False  # the word is a category
    if len(data) < min(above.rows, 100):
        return False  # too few rows are at hand to tell that it is not
    is_total = _TOTAL.fullmatch(word) is not None
    if (is_total or _MEAN.fullmatch(word)) and _most(_rounds_to(above.whole / above.count, values), values):
        return True
    # Sums that are out of date, or include hidden rows, still dwarf every value.
    dwarfs = len(data) >= 10 and _most(np.abs(values) > 3 * _largest(data), values)
    return is_total and dwarfs


def _is_unnamed_total(batch: Table, above: _Running) -> bool:
    """Whether the last row holds the sums of the others, under no name or under one that is not known."""
    values, data = batch.numbers[-1], batch.numbers[:-1]
    if len(data) < 5:
        return False
    # A glance at a few rows spares most batches the sums.
    if not _most(np.abs(values) > _largest(data[-64:]), values):
        return False
    sums = above.whole + np.nansum(data, axis=0)
    equal = np.isclose(values, sums, rtol=1e-9, atol=0) & (np.abs(values) > _largest(data))
    has_text = any(codes[-1] >= 0 for codes, _ in batch.words.values())
    return _most(equal, values) and (equal.sum() > 1 or (bool(batch.words) and not has_text))


def _adds_up(values: Floats, rows: Floats, *sums: Floats) -> bool:
    """Whether a row holds one of the sums. `rows` are those of the summed rows that are at hand.

    A cell that is no larger than theirs may equal a sum by chance, as a rare 1 among zeros does.
    """
    beyond = np.abs(values) > (_largest(rows) if len(rows) else 1)
    present = ~np.isnan(values)
    for equal in (_rounds_to(each, values) for each in sums):
        if _most(equal & beyond, values) or (equal[present].all() and np.count_nonzero(values[present]) > 1):
            return True
    return False


def _largest(rows: Floats) -> Floats:
    return np.fmax.reduce(np.abs(rows), axis=0, initial=0)


def _rounds_to(exact: Floats, values: Floats) -> np.ndarray:
    """Which of a row's numbers are the exact ones, as far as they were rounded for display."""
    step = np.full(len(values), 1e-6)
    for digits in range(5, -1, -1):
        step[np.round(values, digits) == values] = 10.0**-digits
    tolerance = np.minimum(step / 2, 0.02 * np.abs(values)) + 1e-6 * np.abs(values)
    return np.abs(values - exact) <= tolerance


def _most(passed: np.ndarray, values: Floats) -> bool:
    """Whether at least half of the row's numbers, zeros aside, passed a test."""
    telling = np.isfinite(values) & (values != 0)
    return bool(2 * (passed & telling).sum() >= max(telling.sum(), 1))


def _with_doubt(batch: Table) -> Table:
    """The batch, with a note if its last row alone is called a total."""
    for codes, levels in batch.words.values():
        if (
            len(batch) > 4
            and codes[-1] >= 0
            and _TOTAL.fullmatch(word := levels[codes[-1]])
            and (codes == codes[-1]).sum() == 1
        ):
            note = f"{batch.place(len(batch) - 1)} holds {quote(word)}, but does not sum up the other rows"
            return replace(batch, notes=(*batch.notes, f"{note}, so it is taken as data"))
    return batch


def _without(batch: Table, rows: list[int]) -> Table:
    place = batch.place(rows[0])
    if len(rows) == 1:
        note = f"{place} sums up the other rows, and is left out"
    else:
        note = f"{counted(len(rows), 'row')} of totals or other summaries are left out, from {place}"
    rest = batch.take(np.delete(np.arange(len(batch)), rows))
    words = {j: cells.only(cells.codes >= 0) for j, cells in rest.words.items() if (cells.codes >= 0).any()}
    return replace(rest, words=words, notes=(*batch.notes, note))
