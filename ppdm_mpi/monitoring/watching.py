"""What a site does with a fitted dictionary and a table of new rows, for commands and estimators alike."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.limits import MAX_MAGNITUDE
from ppdm_mpi.data.matching import locate
from ppdm_mpi.data.numeric import stray_words
from ppdm_mpi.data.schema import Schema, Warn
from ppdm_mpi.data.suspects import repeated_rows
from ppdm_mpi.data.table import Table
from ppdm_mpi.monitoring.alarms.events import Cause, Event
from ppdm_mpi.monitoring.atoms.wild import wild_cells
from ppdm_mpi.monitoring.protocol import Dictionary
from ppdm_mpi.numerics.arrays import Floats, Ints

_LIKE_A_NUMBER = re.compile(r"[^\w\[]{,3}\d")
_FAULT_WORDS = {
    **dict.fromkeys(("false", "no", "normal", "ok", "good", "healthy", "benign"), 0.0),
    **dict.fromkeys(("true", "yes", "anomaly", "anomalous", "abnormal", "fault", "faulty", "attack"), 1.0),
}


def column_places(table: Table, schema: Schema) -> dict[str, int]:
    """Where the table has each column of the training files. Those that it lacks are left out."""
    return locate(table.header, schema.layout, schema.label, [column.name for column in schema.columns])


class Mender:
    """Makes gaps of the status words, such as Bad or I/O Timeout, that a historian writes for numbers.

    Words that look like numbers may be a whole column's misread decimals or units. They are refused in a
    file, and if they fill the first rows of a stream.
    """

    def __init__(self, schema: Schema, live: bool, warn: Warn) -> None:
        self.schema, self.live, self.warn = schema, live, warn
        self.noted: set[str | int] = set()
        self.rows = 0

    def __call__(self, table: Table) -> Table:
        places, gaps = column_places(table, self.schema), {}
        for column in self.schema.columns:
            if column.categories is not None or (j := places.get(column.name)) is None:
                continue
            words = stray_words(table, j)
            numeric = sum(count for word, count in words.items() if _LIKE_A_NUMBER.match(word))
            if numeric and (not self.live or (not self.rows and 2 * numeric > len(table))):
                continue
            rows = table.words[j].where(words.__contains__) if words else np.zeros(len(table), bool)
            if table.summary.huge[j]:
                rows |= np.abs(table.numbers[:, j]) > MAX_MAGNITUDE
            if rows.any():
                gaps[j], row = rows, int(rows.argmax())
                cause = f"column {quote(column.name)} holds {quote(table.text(j)[row])}"
                self.note(j, f"{table.place(row)}: {cause}; its cells that are no numbers are taken as gaps")
        self.rows += len(table)
        if not gaps:
            return table
        numbers, left = table.numbers.copy(), dict(table.words)
        for j, rows in gaps.items():
            numbers[rows, j] = np.nan
            if j in left:
                left[j] = left[j].only(~rows)
        return replace(table, numbers=numbers, words={j: cells for j, cells in left.items() if cells.levels})

    def note(self, subject: str | int, text: str) -> None:
        """Warn once of each subject, however long the stream."""
        if subject not in self.noted:
            self.noted.add(subject)
            self.warn(text)


def blank_wild_cells(
    table: Table, schema: Schema, X: Floats, count: Ints, mean: Floats, std: Floats, warn: Warn
) -> None:
    """Take cells of X as missing if they would blind the alarms. The moments are the federation's."""
    for j, rows in wild_cells(X, count, mean, std).items():
        more = f", as are {len(rows) - 1} more of its cells" * (len(rows) > 1)
        cause = (
            f"column {quote(schema.features[j])} holds {X[rows[0], j]:g}, which is far from all its other "
            f"values and is taken as missing{more}"
        )
        warn(str(table.error(cause, int(rows[0]))))
        X[rows, j] = np.nan


def without_copies(table: Table, X: Floats, warn: Warn) -> Floats:
    """Each repeated row once, since copies make a row look usual even when it is held out.

    A row that fills over a twentieth of the table is a state, such as a machine at rest, and stays.
    """
    if not repeated_rows(X):
        return X
    keys = np.fromiter((hash(row.tobytes()) for row in X), np.int64, len(X))
    _, first, group, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    kept = (first[group] == np.arange(len(X))) | (sizes[group] > max(len(X) / 20, 10))
    if kept.all():
        return X
    cause = (
        f"{(~kept).sum():,} repeated rows are left out, from this one on. If other sites hold copies too, "
        "false alarms will exceed the setting; keep each row at one site only"
    )
    warn(str(table.error(cause, int(kept.argmin()))))
    return X[kept]


def rows_to_learn(table: Table, schema: Schema, X: Floats, dictionary: Dictionary, warn: Warn) -> Floats:
    """The normal rows of a site that joins or updates, cleaned as for a fit."""
    family, columns = dictionary.family, dictionary.family.columns
    count = np.full(X.shape[1], columns.rows)
    blank_wild_cells(table, schema, X, count, columns.mean, columns.std, warn)
    return without_copies(table, X, warn) if family.continuous and not dictionary.ordered else X


def fault_labels(table: Table, j: int) -> Floats:
    """Column j as 1 for a faulty row, 0 for a normal one, and NaN where it does not say."""
    numbers, name = table.numbers[:, j], quote(table.header.names[j])
    if (negative := numbers < 0).any():
        # scikit-learn marks faults with -1 and normal rows with 1, and others do the opposite.
        cause = f"the label {name} holds {numbers[negative][0]:g}; use 0 for normal rows and 1 for faults"
        raise table.error(cause, int(negative.argmax()))
    labels = np.sign(numbers)
    codes, words = table.words[j][:2] if j in table.words else (np.empty(0), [])
    for code, word in enumerate(words):
        if (rows := codes == code).any() and word.casefold() not in _FAULT_WORDS:
            cause = f"the label {name} holds {quote(word)}; use 0 for normal rows and 1 for faults"
            raise table.error(cause, int(rows.argmax()))
        labels[rows] = _FAULT_WORDS.get(word.casefold(), np.nan)
    return labels


def describe_event(event: Event, schema: Schema, origins: Ints | None = None) -> dict[str, Any]:
    """An event in the file's own terms. Its moments are times where the rows have any, and else rows.

    `origins` are the rows' places in the file, if they were sorted.
    """
    moments = {"start": event.start, "end": event.end, "peak": event.peak}
    if origins is not None:
        moments = {name: moment._replace(row=int(origins[moment.row])) for name, moment in moments.items()}
    return {
        "event": event.number,
        **{name: moment.row if moment.time is None else moment.time for name, moment in moments.items()},
        **{f"{name}_row": moment.row for name, moment in moments.items()},
        "alarms": event.alarms,
        "peak_score": event.peak_score,
        "blame": [_describe_cause(cause, schema.columns[cause.variable]) for cause in event.causes],
        "standing": event.standing,
        "open": event.open,
    }


def _describe_cause(cause: Cause, column: Column) -> dict[str, Any]:
    value, expected = (_reading(values, column) for values in (cause.value, cause.expected))
    if cause.state or column.categories or value is None:
        direction = cause.state or "changed"
    else:
        direction = "high" if cause.value[0] > cause.expected[0] else "low"
    return {"variable": column.name, "direction": direction, "value": value, "expected": expected}


def _reading(values: Floats, column: Column) -> float | str | None:
    """A number, or the likeliest category."""
    if np.isnan(values).any():
        return None
    if column.categories is None:
        return float(values[0])
    levels = column.categories.levels
    return levels[int(values.argmax()) if len(levels) > 2 else int(values[0] > 0.5)]
