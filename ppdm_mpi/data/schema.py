"""The agreed columns and classes, which turn any site's table into the same kind of matrix."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data import missing
from ppdm_mpi.data.cells import is_number, listing, quote
from ppdm_mpi.data.column import Calendar, Column, columns_from_json, columns_to_json
from ppdm_mpi.data.dates import DateReader
from ppdm_mpi.data.groups import Hashes
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.matching import SHIFTED, by_position, counts_differently, locate, repeated_name
from ppdm_mpi.data.numeric import (
    Warn,
    check_formulas,
    check_numbers,
    not_a_number,
    read_number_words,
    truth_words,
)
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table, row_tiles
from ppdm_mpi.data.value_labels import as_expected
from ppdm_mpi.data.vocabulary import UNKNOWN, Vocabulary, strings
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.scaling import Moments

_VERSION = 1


def ignore(text: str) -> None:
    """A `Warn` that tells nobody."""


@dataclass(frozen=True)
class Schema:
    """The encoding that the sites agreed on. A model carries it, so that new files are read the same way."""

    columns: tuple[Column, ...]
    #: All columns of the training files in order, against which a file with no header is matched.
    layout: Header
    label: str | None = None
    labels: Vocabulary = field(default_factory=Vocabulary)
    #: Further values that stood for a missing one in the training files.
    missing: tuple[str, ...] = ()
    #: For labels from Python: the name of their type, and those that their class's name does not spell.
    label_type: str | None = None
    label_values: Mapping[str, str | int] = field(default_factory=dict)
    #: The label is a number, and there are no classes.
    numeric: bool = False
    #: The column that said which rows belong together.
    group: str | None = None
    #: Values that stood for a missing one in single columns.
    column_missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: What was doubtful about the training data. They name columns, but no site and no site's figures.
    warnings: tuple[str, ...] = ()
    #: For survival: the column of times, and the label's values, of which the last is the event.
    time: str | None = None
    events: Vocabulary = field(default_factory=Vocabulary)
    #: For counts: the feature to which they are proportional.
    exposure: str | None = None

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The names of the encoded columns."""
        return tuple(name for column in self.columns for name in column.features)

    @property
    def sources(self) -> tuple[str, ...]:
        """For each encoded column, the name of the file's column that it comes from."""
        return tuple(column.source for column in self.columns for _ in column.fill)

    @property
    def means(self) -> Floats:
        """(d,): those of the encoded columns."""
        return np.array([value for column in self.columns for value in column.fill])

    @property
    def inputs(self) -> list[str]:
        """The columns that a file must have."""
        return list(dict.fromkeys(column.source for column in self.columns))

    @property
    def variables(self) -> Ints:
        """(d,): for each encoded column, the position in `columns` of the one that it comes from."""
        return np.repeat(np.arange(len(self.columns)), [len(column.fill) for column in self.columns])

    @property
    def coded(self) -> list[str]:
        """The features whose cells a reader must keep as typed, since they hold categories."""
        return list(dict.fromkeys(column.source for column in self.columns if column.spellings))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.levels

    def encode(
        self,
        table: Table,
        warn: Warn = ignore,
        *,
        impute: bool = True,
        options: ColumnOptions | None = None,
        dates: DateReader | None = None,
    ) -> Floats:
        """The table's features (n, d), encoded but not standardised. Without `impute`, gaps are NaN."""
        dates = dates or DateReader(options.dates if options else None)
        X = self.matrix(*self.align(table, warn, options), warn, dates=dates)
        return self.impute(X) if impute else X

    def with_moments(self, moments: Moments) -> Schema:
        """This schema, with the means and deviations of its encoded columns."""
        columns, start = [], 0
        for column in self.columns:
            fill = tuple(moments.mean[start : start + len(column.fill)].tolist())
            spread = float(moments.std[start]) if column.categories is None else None
            columns.append(replace(column, fill=fill, spread=spread))
            start += len(fill)
        return replace(self, columns=tuple(columns))

    def impute(self, X: Floats) -> Floats:
        """Fill the gaps of X in place, and return it."""
        fill = self.means
        for rows in row_tiles(*X.shape):
            np.copyto(X[rows], fill, where=np.isnan(X[rows]))
        return X

    def align(
        self, table: Table, warn: Warn = ignore, options: ColumnOptions | None = None
    ) -> tuple[Table, dict[str, int]]:
        """A new table as the training files were read, and where it has each of their columns.

        `options` may give further missing codes for single columns.
        """
        table = missing.without(table, self.missing)
        if self.layout.sparse:
            if counts_differently(table.header, self.layout):
                warn(f"{SHIFTED} than in the training files")
            table = table.spanning(self.layout.names)
        names = self.inputs
        try:
            places = locate(table.header, self.layout, self.label, names)
        except InputError as error:
            raise table.error(error.cause) from None
        if absent := [name for name in names if name not in places]:
            raise table.error(
                f"the model needs the column{'s' * (len(absent) > 1)} {listing(absent)}, "
                f"but the file has only {listing(table.header.names)}"
            )
        for name, namesakes in table.header.namesakes.items():
            needed = {table.header.names[places[each]] for each in (*names, self.label) if each in places}
            if needed.intersection(namesakes) and len(self.layout.namesakes.get(name, ())) != len(namesakes):
                raise table.error(repeated_name(name, len(namesakes)).partition(", or")[0])
        if by_position(table.header, self.layout) and (table.header.named or self.layout.named):
            lacking = "the training files" if table.header.named else "this file"
            warn(f"columns are matched by position, because there is no header in {lacking}")
        expected = {column.source: column.spellings for column in self.columns}
        expected[str(self.label)] = self.labels
        table = as_expected(table, {j: expected[name] for name, j in places.items() if name in expected})
        codes = {places[name]: given for name, given in self.column_missing.items() if name in places}
        table = missing.without_in_columns(table, codes)
        if options is not None:
            table, _ = missing.apply_column_codes(table, options, self.layout, places)
        return table, {column.name: places[column.source] for column in self.columns} | places

    def matrix(
        self,
        table: Table,
        places: Mapping[str, int],
        warn: Warn = ignore,
        *,
        consume: bool = False,
        training: bool = False,
        dates: DateReader | None = None,
    ) -> Floats:
        """The features of a table that has each column at the given place, with NaN for gaps.

        With `consume`, they may overwrite the table's numbers, which saves a copy of the data. In `training`,
        categories that the schema lacks are the rare ones, and get no warning.
        """
        dates = dates or DateReader()
        read: dict[int, NDArray[Any]] = {}
        for column in {column.source: column for column in self.columns}.values():
            j = places[column.source]
            check_formulas(table, j, warn)
            if isinstance(column.derived, Calendar):
                read[j] = dates.read(table, j, column.derived.order)
            elif column.spellings:
                read[j] = _codes(table, j, column.source, column.spellings, None if training else warn)
            else:
                check_numbers(table, j)
                if not (training or 0 <= column.fill[0] <= 1) and (truths := truth_words(table, j)):
                    raise not_a_number(table, j, truths, "but the model's values are not 0 and 1")
        X, start = _gather(table, [places[name] for name in self.sources], consume), 0
        for column in self.columns:
            j, features = places[column.source], X[:, start : start + len(column.fill)]
            if j in read:
                for rows in row_tiles(*features.shape):
                    features[rows] = column.encode(read[j][rows])
            elif j in table.words:
                read_number_words(table, j, features[:, 0], warn)
            start += len(column.fill)
        return X

    def to_json(self) -> dict[str, Any]:
        optional = {
            "numeric": self.numeric,
            "group": self.group,
            "warnings": list(self.warnings),
            "time": self.time,
            "events": self.events.levels and self.events.to_json(),
            "exposure": self.exposure,
            "column_missing": {name: list(codes) for name, codes in self.column_missing.items()},
        }
        return {
            "version": _VERSION,
            "columns": list(columns_to_json(self.columns)),
            "layout": self.layout._asdict() | {"names": list(self.layout.names)},
            "label": self.label,
            "classes": self.labels.to_json(),
            "missing": list(self.missing),
            "label_type": self.label_type,
            "label_values": dict(self.label_values),
            **{key: value for key, value in optional.items() if value},
        }

    @classmethod
    def from_json(cls, value: Any) -> Schema:
        """The inverse of `to_json`. Raises InputError for anything that it cannot have written."""
        try:
            if value["version"] != _VERSION:
                raise ValueError(f"its version is not {_VERSION}")
            flags = [value["layout"][key] for key in Header._fields[1:]]
            layout = Header(strings(value["layout"]["names"]), *map(bool, flags))
            columns = tuple(columns_from_json(value["columns"]))
            label, labels = value["label"], Vocabulary.from_json(value["classes"])
            used = strings([column.name for column in columns] + ([] if label is None else [label]))
            needed = {label, *(column.source for column in columns)} - {None}
            if not columns or not needed <= set(layout.names) or (labels.levels and label is None):
                raise ValueError("its columns do not fit together")
            kind, values = value.get("label_type"), dict(value.get("label_values", {}))
            if not (isinstance(kind, str | None) and all(isinstance(v, str | int) for v in values.values())):
                raise TypeError("its labels have no known type")
            numeric, group = value.get("numeric", False), value.get("group")
            if (
                not isinstance(numeric, bool)
                or (numeric and labels.levels)
                or group not in (None, *layout.names)
            ):
                raise ValueError("its label or group does not fit its columns")
            codes = {name: strings(given) for name, given in value.get("column_missing", {}).items()}
            everywhere = strings(value["missing"])
            kept = strings(value.get("warnings", []))
            time, exposure = value.get("time"), value.get("exposure")
            if time not in (None, *layout.names) or exposure not in (None, *used):
                raise ValueError("its time or exposure is none of its columns")
            events = Vocabulary.from_json(value["events"]) if time else Vocabulary()
            read = cls(columns, layout, label, labels, everywhere, kind, values, numeric, group, codes, kept)
            return replace(read, time=time, events=events, exposure=exposure)
        except (KeyError, AttributeError, TypeError, ValueError, OverflowError) as error:
            cause = f"{error} is absent" if isinstance(error, KeyError) else str(error)
            raise InputError(f"the column schema is damaged: {cause}") from None


def _codes(table: Table, j: int, name: str, known: Vocabulary, warn: Warn | None) -> Ints:
    """Column j's codes. Without `warn`, unknown values are expected."""
    found = table.categories(j, known)
    if warn and (unknown := [word for word in found.levels if known.code(word) == UNKNOWN]):
        _refuse_other_coding(table, name, known, found.levels, unknown)
        held = f"column {quote(name)} holds {listing(unknown)}"
        warn(f"{held}, which the model does not know and takes as missing")
    return known.encode(found)


def _refuse_other_coding(
    table: Table, name: str, known: Vocabulary, held: Sequence[str], unknown: Sequence[str]
) -> None:
    """Refuse a column that has codes where the model has words, or the reverse, and so would be all gaps."""
    kinds = [set(map(is_number, words)) for words in (held, known.levels)]
    if len(unknown) == len(held) and kinds[0].isdisjoint(kinds[1]) and (True in kinds[0] or len(held) > 1):
        raise table.error(
            f"column {quote(name)} holds {listing(held)}, but the model knows its values as "
            f"{listing(known.levels)}; write them that way"
        )


def _gather(table: Table, sources: list[int], consume: bool) -> Floats:
    """table.numbers[:, sources] in C order."""
    (n, width), d = table.numbers.shape, len(sources)
    if consume and width / 2 < d <= width and table.numbers.flags.c_contiguous:
        # Rows only move towards the start, so none is overwritten before it is read.
        X = table.numbers.reshape(-1)[: n * d].reshape(n, d)
    else:
        check_size(n, d, table.file)
        X = np.empty((n, d))
    in_order = d > 0 and sources == list(range(sources[0], sources[0] + d))
    chosen = slice(sources[0], sources[0] + d) if in_order else np.array(sources, dtype=np.intp)
    for rows in row_tiles(n, max(width, d)):
        X[rows] = table.numbers[rows, chosen]
    return X


@dataclass(frozen=True, eq=False)
class SiteData:
    """One site's rows in the agreed encoding. It unpacks as `schema, X, y`."""

    schema: Schema
    #: (n, d) in C order; encoded, but not standardised. Gaps are NaN unless they were imputed.
    X: Floats
    #: (n,): positions in schema.classes, or floats if the label is numeric. None without a label.
    y: NDArray[Any] | None
    #: (n,): a hash of each row's group that is the same at every site. None without groups.
    groups: Hashes | None = None
    #: A table without columns, whose `error` names a row's file and line.
    origin: Table | None = None
    #: (n,): each row's position in the table that was given, from which unlabelled rows were left out.
    rows: Ints | None = None
    #: The federation's moments of the values that are present in X, if the sites have summed them.
    moments: Moments | None = None
    #: The columns that tie this site's rows together and are not its group, with their numbers of values.
    ties: Mapping[str, int] = field(default_factory=dict)
    #: The columns that the user takes as they stand.
    accepted: Collection[str] = ()
    #: (n,): the keys by which the rows must be dealt into folds, if their columns depend on that.
    keys: Hashes | None = None
    #: (n,): the columns of --time and --weights, if they were named.
    times: Floats | None = None
    weights: Floats | None = None
    #: The features in which the limits have replaced a few of this site's numbers by the usual one.
    flattened: Collection[str] = ()

    @classmethod
    def of_arrays(cls, X: Floats, y: NDArray[Any], classes: int, groups: Hashes | None = None) -> SiteData:
        """Rows that need no agreement: numbers without gaps, and class codes or, with no classes, numbers."""
        header = Header.numbered(X.shape[1])
        columns, labels = (
            tuple(Column(name, (0.0,)) for name in header.names),
            tuple(map(str, range(classes))),
        )
        return cls(Schema(columns, header, None, Vocabulary(labels), numeric=not classes), X, y, groups)

    @property
    def strata(self) -> Ints:
        """Each row's class, or 0 if there are no classes."""
        return self.y if self.schema.classes and self.y is not None else np.zeros(len(self.X), np.int64)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.schema, self.X, self.y))
