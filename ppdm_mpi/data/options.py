"""What the user says about the files: which columns to use, and how to read them where that is unclear."""

from __future__ import annotations

import codecs
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

from ppdm_mpi.data.conditions import Condition, parse
from ppdm_mpi.data.declared import Declared, read_declared
from ppdm_mpi.errors import InputError
from ppdm_mpi.options import Choice, Options, Switch, Text, Unchecked, Whole, option
from ppdm_mpi.registry import OUTCOMES

if TYPE_CHECKING:
    from ppdm_mpi.outcomes.outcome import Outcome

_MOST_SKIPPED = 10**12
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}

#: What `--accept` calls the rows themselves.
ROWS = "rows"
TIME, WEIGHTS, EXPOSURE = "--time", "--weights", "--exposure"

#: The heading, in `--help`, of the flags that say how a file is written.
READING = "Reading files"


class _LineCount(Whole):
    def checked(self, value: Any) -> int:
        if not (isinstance(value, Integral) and 0 <= int(value) <= _MOST_SKIPPED):
            raise ValueError(f"a number of lines from 0 to {_MOST_SKIPPED:,}")
        return int(value)


@dataclass(frozen=True)
class ColumnOptions(Options):
    """A column is a name or a 0-based position. Whatever is None is found out from the file."""

    section = "Columns"

    label: str | int | None = option(
        None,
        "The column to predict, by name or 0-based position (default: the last; none for a dictionary)",
        Unchecked(),
        "COL",
    )
    drop: Sequence[str | int] = option((), "Leave a column out", Unchecked(), "COL", repeatable=True)
    categorical: Sequence[str | int] = option(
        (), "Take a column's values as categories", Unchecked(), "COL", repeatable=True
    )
    accept: Sequence[str | int] = option(
        (),
        "Take a column as it stands, though it looks wrong; or 'rows', though they look like copies",
        Unchecked(),
        "COL",
        repeatable=True,
    )
    where: Sequence[str] = option(
        (), "Keep only the rows that pass, such as 'age >= 18'", Unchecked(), "FILTER", repeatable=True
    )
    #: From Python, also a dictionary of such a file's contents.
    schema: str | os.PathLike[str] | Mapping[str, Any] | None = option(
        None, "JSON that fixes columns, categories and classes", Unchecked(), "FILE"
    )
    header: bool | None = option(
        None, "Whether a row names the columns (default: detect)", Switch(), section=READING
    )
    delimiter: str | None = option(
        None, "comma, semicolon, tab, space or a mark (default: detect)", Text(), "CHAR", section=READING
    )
    decimal: str | None = option(
        None, "The decimal mark (default: detect)", Text(), "point|comma", section=READING
    )
    encoding: str | None = option(
        None, "Text encoding, such as cp1251 (default: detect)", Text(), "NAME", section=READING
    )
    skip_lines: int = option(0, "Ignore the first N lines", _LineCount(), "N", section=READING)
    missing: Sequence[str] = option(
        (),
        "A value that means missing, in every column or only in COL",
        Unchecked(),
        "[COL=]VALUE",
        section=READING,
        repeatable=True,
    )
    table: str | None = option(
        None, "The sheet, array or data set to read, if a file has several", Text(), "NAME", section=READING
    )
    dates: str | None = option(
        None,
        "Whether 03/04/2024 has the day or the month first (default: as the other dates show)",
        Choice("day-first", "month-first"),
        section=READING,
        parameter=False,
    )
    group: str | int | None = option(
        None, "The column that ties rows together, such as one patient's; never a feature", Unchecked(), "COL"
    )
    task: str = option("classify", "Whether the label is a class, a number, a count or an event", OUTCOMES)
    time: str | int | None = option(
        None, "For --task survival, the column of times to the event or to censoring", Unchecked(), "COL"
    )
    positive: str | None = option(
        None, "For --task survival, the label's value for the event (default: the later)", Text(), "VALUE"
    )
    #: The settings of training that bear on the columns and rows. See `Settings.reading`.
    formula: str | None = None
    weights: str | int | None = None
    exposure: str | int | None = None
    complete_cases: bool = False
    #: Keep rows of empty cells, which are otherwise left out. In a sensor's log they mean something.
    keep_empty_rows: bool = False
    #: Leave out a line that cannot be parsed, with a note. One such must not end a sensor's stream.
    skip_broken_lines: bool = False
    #: Guess nothing from the rows, so that no row changes how another is read, and none stops the reading.
    guess_nothing: bool = False

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.task]

    @property
    def numeric_label(self) -> bool:
        return self.outcome.numeric

    @property
    def amounts(self) -> dict[str, str | int]:
        """The columns without whose number a row cannot be used, by their flags."""
        given = {TIME: self.time, WEIGHTS: self.weights, EXPOSURE: self.exposure}
        return {flag: column for flag, column in given.items() if column is not None}

    @cached_property
    def declared(self) -> Declared:
        """What the schema file says."""
        return read_declared(self.schema)

    @cached_property
    def filters(self) -> list[list[list[Condition]]]:
        return [parse(text) for text in self.where]

    @property
    def conditions(self) -> list[Condition]:
        return [each for alternatives in self.filters for together in alternatives for each in together]

    def shared(self) -> dict[str, Any]:
        """What all sites must have been told alike about the columns. Reading flags may differ."""
        declared = self.declared
        listed = [
            [name, getattr(values, "levels", values)] for name, values in sorted(declared.columns.items())
        ] + [declared.classes and declared.classes.levels, sorted(declared.bounds.items())]
        return {
            "label": self.label,
            "group": self.group,
            **({"time": self.time, "positive": self.positive} if self.time is not None else {}),
            "drop": sorted(map(str, self.drop)),
            "accept": sorted(map(str, self.accept)),
            "--where": sorted(self.filters),
            # An estimator adds the positions of a DataFrame's categories, which may differ between sites.
            "categorical": sorted(name for name in self.categorical if isinstance(name, str)),
            "digest of the schema file": hashlib.sha256(repr(listed).encode()).hexdigest()[:12],
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("drop", "categorical", "accept", "missing", "where"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str | int | float) else tuple(value))
        object.__setattr__(self, "missing", tuple(map(str, self.missing)))
        object.__setattr__(self, "where", tuple(map(str, self.where)))
        self.filters  # noqa: B018 - refuses one that cannot be read
        if self.delimiter is not None:
            delimiter = _DELIMITERS.get(self.delimiter, self.delimiter)
            if (
                len(delimiter) != 1
                or not delimiter.isascii()
                or delimiter.isalnum()
                or delimiter in '"\r\n\0'
            ):
                raise InputError("--delimiter takes one punctuation mark, or comma, semicolon, tab or space")
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal is not None:
            if self.decimal not in _DECIMALS:
                raise InputError(f"--decimal takes point or comma, not {self.decimal!r}")
            object.__setattr__(self, "decimal", _DECIMALS[self.decimal])
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                codecs.getincrementaldecoder(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f"--encoding: {self.encoding!r} is not a known text encoding") from None
