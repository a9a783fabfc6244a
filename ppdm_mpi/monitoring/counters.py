"""Columns that count or number things, such as an engine's cycles and its unit number, and measure nothing.

A model that took them for features would alarm at every new unit, and at every cycle beyond the last it saw.
"""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.table import Table
from ppdm_mpi.data.times import TIME_NAME
from ppdm_mpi.numerics.arrays import Floats

FEWEST_ROWS = 20
_UNIT_NAME = re.compile(r"(?i)(unit|engine|machine|asset|device|serial|batch|run)[\W_]?(id|no|nr|number)?")
_CALENDAR_NAME = re.compile(r"(?i).*(hour|minute|day|week|month).*")


def counting_columns(table: Table) -> NDArray[np.bool_]:
    """For each column, whether it is a clock, a counter that starts again, or a unit's number."""
    names, found = table.header.names, np.zeros(len(table.header.names), bool)
    if len(table) < FEWEST_ROWS:
        return found
    start = table.numbers[:FEWEST_ROWS]
    steps = np.diff(start, axis=0)
    whole, rising = (np.floor(start) == start).all(axis=0), (steps < 0).sum(axis=0) <= 2
    new_unit, candidates = None, []
    for j in np.flatnonzero(rising & ~np.isnan(start).all(axis=0)).tolist():
        column = table.numbers[:, j]
        column = column[~np.isnan(column)]
        steps = np.diff(column)
        if TIME_NAME.fullmatch(names[j]) and steps.any() and (steps >= 0).all():
            found[j] = True
        elif whole[j] and not (column % 1).any():
            candidates.append(j)
            if _counts(steps) and not _CALENDAR_NAME.fullmatch(names[j]):
                found[j], new_unit = True, np.diff(table.numbers[:, j]) < 0
    for j in candidates:
        column = table.numbers[:, j]
        changes = np.diff(column) != 0
        if len(np.unique(column)) == changes.sum() + 1:  # it never returns to a value
            with_counter = new_unit is not None and changes.any() and (changes == new_unit).all()
            found[j] |= with_counter or bool(_UNIT_NAME.fullmatch(names[j]))
    return found


def _counts(steps: Floats) -> bool:
    """Whether whole numbers go up from row to row, often by one or always alike, and seldom start again."""
    up = steps[steps > 0]
    if len(up) < max(0.9 * len(steps), FEWEST_ROWS - 2) or not steps.all():
        return False
    return bool((up == 1).mean() > 0.2 or (up == up[0]).all())
