"""Columns that name rows or people, and measure nothing. A site judges them by its own rows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np

from ppdm_mpi.data.matching import ColumnPlan
from ppdm_mpi.data.suspects import FEWEST_ROWS
from ppdm_mpi.data.table import Table
from ppdm_mpi.numerics.arrays import Floats, Ints

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|index|mrn))|.*[a-z](Id|ID)")
_NUMBER = r"[\W_]?(id|no\.?|nr\.?|num|number|code|key|#)"
_ROW_NAME = re.compile(rf"(?i)(row|record|case|obs|serial|seq|line|entry)({_NUMBER})?|idx|no\.|nr\.?|#")
_PERSON_NAME = re.compile(
    rf"(?i)(pat|patient|u?subj|subject|participant|person|respondent|individual|customer|user)({_NUMBER})?"
    r"|pid|mrn"
)
#: The most rows and other columns by which ties are judged.
_ROWS, _COLUMNS = 5_000, 50


def numbers_rows(table: Table, j: int) -> bool:
    """Whether column j plainly numbers the rows: whole numbers that all differ, as no measurement would."""
    name, rows = table.header.names[j], int(table.summary.present[j])
    start = table.numbers[:FEWEST_ROWS, j]
    if rows < max(FEWEST_ROWS // 2, 0.9 * len(table)) or (np.floor(start) < start).any():
        return False
    named = any(pattern.fullmatch(name) for pattern in (ID_NAME, _ROW_NAME, _PERSON_NAME))
    column = table.numbers[:, j][~np.isnan(table.numbers[:, j])]
    if not named and len(np.unique(column[:200])) < len(column[:200]):
        return False
    values = np.unique(column)
    if (np.floor(values) < values).any() or len(values) <= (0.9 * rows if named else rows - 1):
        return False
    ties = rows**2 / (2 * (values[-1] - values[0] + 1))  # that so many values in this range would have
    steps = np.diff(column)
    in_order = (steps > 0).all() or (steps < 0).all()
    leads = j == 0 and rows >= FEWEST_ROWS and values[-1] < 100 * rows
    return bool(named or ties >= 12 or (in_order and (ties >= 5 or leads)))


def tying_columns(table: Table, plan: ColumnPlan, places: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """The columns that tie rows together, as a patient's number does, each with its number of groups.

    Rows with the same identifier are alike, and rows with neighbouring ones are not. A measurement would make
    both alike. The more a column's name says, the less of this evidence is needed.
    """
    if plan.label is None or plan.label not in places or len(table) < 2 * FEWEST_ROWS:
        return
    table = table if len(table) <= _ROWS else table.take(np.arange(_ROWS))
    fractions = (np.floor(start := table.numbers[:FEWEST_ROWS]) < start).sum(axis=0)
    features, label = set(plan.features), places[plan.label]
    for name, j in places.items():
        personal = _PERSON_NAME.fullmatch(name)
        # An index that repeats is a measurement, like the body mass index or the age at an index date.
        named = personal or (ID_NAME.fullmatch(name) and not name.casefold().endswith("index"))
        if j == label or not (named or (name in features and not fractions[j])):
            continue
        codes = _codes(table, j)
        groups, rows = len(np.unique(codes[codes >= 0])), int((codes >= 0).sum())
        if groups < max(FEWEST_ROWS, 0 if personal else rows / 50) or groups > 0.9 * rows:
            continue
        together = np.count_nonzero(np.diff(codes[codes >= 0])) < groups
        if not (named or together):
            continue
        others = [label, *(places[other] for other in plan.features[:_COLUMNS] if places.get(other, j) != j)]
        within = _within_share(codes, np.column_stack([_values(table, other) for other in others]))
        if named:
            tied = (personal and name in features) or (within < 0.4).any()
        else:
            tied = (within < 0.25).sum() >= max(2, len(within) / 3)
        if tied:
            yield name, groups


def _codes(table: Table, j: int) -> Ints:
    """A code for each value that follows the order of numbers, and -1 for a gap."""
    if j in table.words:
        return table.categories(j).codes.astype(np.int64)
    column = table.numbers[:, j]
    return np.where(np.isnan(column), -1, np.unique(column, return_inverse=True)[1])


def _values(table: Table, j: int) -> Floats:
    """Each value's place among the different ones, so that no outlier counts for much."""
    codes = _codes(table, j)
    return np.where(codes < 0, np.nan, codes)


def _within_share(codes: Ints, others: Floats) -> Floats:
    """For each other column, its squared steps within groups over those from one group to the next."""
    order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    same, steps = np.diff(codes[order]) == 0, np.diff(others[order], axis=0) ** 2
    inside, across = (
        np.nansum(steps[pairs], axis=0) / np.maximum((~np.isnan(steps[pairs])).sum(axis=0), 1)
        for pairs in (same, ~same)
    )
    judged = (np.nan_to_num(steps[~same]) > 0).sum(axis=0) >= max(4, np.count_nonzero(~same) / 10)
    return np.where(judged, inside / np.maximum(across, 1e-300), 1.0)
