"""A table's label, and any time, weight or exposure: which rows have them, and their values."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

import numpy as np

from ppdm_mpi.data.cells import counted, listing, number_text, quote
from ppdm_mpi.data.codes import value_key
from ppdm_mpi.data.dates import DateReader
from ppdm_mpi.data.groups import group_hashes
from ppdm_mpi.data.matching import find_column, no_such_column
from ppdm_mpi.data.numeric import (
    Warn,
    check_formulas,
    check_numbers,
    number_words,
    read_number_words,
    stray_words,
)
from ppdm_mpi.data.options import EXPOSURE, TIME, WEIGHTS, ColumnOptions
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.vocabulary import UNKNOWN, Vocabulary
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints


def with_class(table: Table, j: int, listed: Container[str] | None, warn: Warn) -> tuple[Table, Ints]:
    """The rows in which column j holds a class, and their positions. See `Table.categories` for `listed`."""
    check_formulas(table, j, warn)
    numbers = table.numbers[:, j]
    if table.summary.present[j]:
        rounded = (np.abs(numbers) >= 2**53) & np.isfinite(numbers)
        if j in table.spellings:
            rounded &= table.spellings[j].codes < 0
        if rounded.any():
            cause = "this label has too many digits to be told from its neighbours; put a letter before it"
            raise table.error(cause, int(rounded.argmax()))
    gaps = table.categories(j, listed).codes < 0
    marks = table.spellings[j].only(gaps).levels if j in table.spellings and gaps.any() else []
    words = [mark for mark in marks if mark.isalpha()]
    hint = f'; if {listing(words)} is a class, list it under "classes" in a --schema file' if words else ""
    return _without(table, gaps, warn, hint)


def with_number(table: Table, j: int, warn: Warn) -> tuple[Table, Ints]:
    """The rows in which column j is not missing, and their positions. Words are left to be refused."""
    check_formulas(table, j, warn)
    return _without(table, _lacks_number(table, j), warn)


def _lacks_number(table: Table, j: int) -> Flags:
    gaps = np.isnan(table.numbers[:, j])
    if j in table.words:
        meant = {*stray_words(table, j), *number_words(table, j)}
        gaps &= ~table.words[j].where(meant.__contains__)
    return gaps


def with_amounts(
    table: Table, places: Mapping[str, int], warn: Warn
) -> tuple[Table, Ints, dict[str, Floats]]:
    """The rows that have a time, a weight and an exposure, their positions, and those numbers by flag."""
    rows = np.arange(len(table))
    amounts: dict[str, Floats] = {}
    for flag, j in places.items():
        name, values = quote(table.header.names[j]), table.numbers[:, j].copy()
        check_formulas(table, j, warn)
        check_numbers(table, j)
        read_number_words(table, j, values, warn)
        if (wrong := np.flatnonzero(values <= 0 if flag == EXPOSURE else values < 0)).size:
            value, least = (
                number_text(float(values[wrong[0]])),
                "above zero" if flag == EXPOSURE else "0 or more",
            )
            raise table.error(
                f"column {name} holds {value}, but {flag} needs numbers that are {least}, never "
                f"negative ones; correct it, or use --missing {quote(f'{table.header.names[j]}={value}')}",
                int(wrong[0]),
            )
        gaps = np.isnan(values) | ((values == 0) & (flag == WEIGHTS))
        if len(gaps) and gaps.all():
            raise table.error(f"{flag}: no row has a usable value in column {name}")
        table, kept = _without(
            table, gaps, warn, what=f"a {'weight' if flag == WEIGHTS else 'value'} in {name}"
        )
        rows, amounts = (
            rows[kept],
            {key: each[kept] for key, each in (amounts | {flag: np.abs(values)}).items()},
        )
    return table, rows, amounts


def has_gaps(table: Table, j: int, categorical: bool, listed: Container[str] | None) -> Flags:
    """The rows in which the feature in column j is missing. Among categories, "none" may be one."""
    if categorical or stray_words(table, j) or not table.summary.present[j]:
        return table.categories(j, listed).codes < 0
    return _lacks_number(table, j)


def label_numbers(table: Table, j: int, warn: Warn) -> Floats:
    """The numeric label (n,) of a table from `with_number`."""
    if not table.summary.present[j] and (words := stray_words(table, j)):
        raise table.error(
            f"the label {quote(table.header.names[j])} holds text, such as {quote(next(iter(words)))}, but "
            "this --task needs numbers; choose another column with --label",
        )
    check_numbers(table, j)
    numbers = table.numbers[:, j].copy()
    read_number_words(table, j, numbers, warn)
    return numbers


def labelled_rows(
    table: Table,
    schema: Schema,
    options: ColumnOptions,
    warn: Warn,
    *,
    impute: bool = True,
    unknown_tolerated: int | None = None,
) -> SiteData:
    """A table's labelled rows in a model's encoding, reusing its memory. An unknown class gets the code -1.

    A table that has no known class, and more than `unknown_tolerated` others, is refused.
    """
    table, places = schema.align(table, warn, options)
    j = _place(table, "--label", options.label, places.get(str(schema.label)))
    if j is None:
        raise table.error(f"there is no label column {quote(str(schema.label))}; name the label with --label")
    if j in {places[column.name] for column in schema.columns}:
        raise table.error(f"--label {quote(str(options.label))} is one of the model's features")
    classes = schema.events if schema.time else None if schema.numeric else schema.labels
    table, rows = with_number(table, j, warn) if classes is None else with_class(table, j, classes, warn)
    if not len(table):
        raise table.error(f"no row has a value for the label {quote(table.header.names[j])}")
    needed = {EXPOSURE: places[schema.exposure]} if schema.exposure else {}
    if schema.time:
        if (time := _place(table, TIME, options.time, places.get(schema.time))) is None:
            raise table.error(f"there is no column {quote(schema.time)} of times; name it with --time")
        needed[TIME] = time
    table, kept, amounts = with_amounts(table, needed, warn)
    if schema.time:
        y = np.where(events_in(table, j, schema.events), amounts[TIME], -amounts[TIME])
    else:
        y = (
            label_numbers(table, j, warn)
            if schema.numeric
            else _codes(table, j, schema, warn, unknown_tolerated)
        )
    grouping = _place(table, "--group", options.group, None)
    groups = None if grouping is None else group_hashes(table, grouping, warn)
    X = schema.matrix(table, places, warn, consume=True, dates=DateReader(options.dates))
    origin, rows = table.without_cells(), rows[kept]
    if options.complete_cases:
        what, hint = "all features", ", as in training with --complete-cases"
        origin, kept = _without(origin, np.isnan(X.sum(axis=1)), warn, hint, what)
        X, y, rows, groups = X[kept], y[kept], rows[kept], None if groups is None else groups[kept]
    return SiteData(schema, schema.impute(X) if impute else X, y, groups, origin, rows)


def _place(table: Table, flag: str, column: str | int | None, default: int | None) -> int | None:
    if column is None:
        return default
    if (name := find_column(table.header, column)) is None:
        raise table.error(no_such_column(flag, column, table.header))
    return table.header.names.index(name)


def _codes(table: Table, j: int, schema: Schema, warn: Warn, unknown_tolerated: int | None) -> Ints:
    cells = table.categories(j, schema.labels)
    y = schema.labels.encode(cells)
    if unknown := [word for word in cells.levels if schema.labels.code(word) == UNKNOWN]:
        cause = (
            f"the model does not know the label {listing(unknown)}; its classes are {listing(schema.classes)}"
        )
        foreign = unknown_tolerated is not None and len(unknown) == len(cells.levels) > unknown_tolerated
        if foreign or _are_renumbered(cells.levels, schema.classes):
            raise table.error(cause, 0)
        warn(str(table.error(f"{cause}. Such rows count as errors", int((y < 0).argmax()))))
    return np.maximum(y, -1)


def events_in(table: Table, j: int, known: Vocabulary) -> Flags:
    """A model that saw no censoring takes any one other value for that."""
    cells = table.categories(j, known)
    codes = known.encode(cells)
    if len(unknown := [word for word in cells.levels if known.code(word) == UNKNOWN]) + len(known.levels) > 2:
        cause = f"the label holds {listing(unknown)}, but the model knows only {listing(known.levels)}"
        raise table.error(f"{cause}, of which the last is the event", int((codes < 0).argmax()))
    return np.asarray(codes == len(known.levels) - 1)


def _are_renumbered(held: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether the labels are the classes counted from another start, as 1/2 are for 0/1."""
    keys = [sorted(map(value_key, words)) for words in (held, classes)]
    from_0, from_1 = (sorted(map(str, range(start, start + len(classes)))) for start in (0, 1))
    return len(held) > 1 and sorted(keys) in ([from_0, from_1], [["-1", "1"], ["0", "1"]])


def _without(
    table: Table, gaps: np.ndarray, warn: Warn, hint: str = "", what: str = "a label"
) -> tuple[Table, Ints]:
    rows = np.flatnonzero(~gaps)
    if not gaps.any():
        return table, rows
    if not gaps.all():
        cause = f"{counted(int(gaps.sum()), 'row')} without {what} left out{hint}"
        warn(str(table.error(cause, int(gaps.argmax()))))
    return table.take(rows), rows
