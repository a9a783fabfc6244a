"""The schema's encoding in ONNX: from one input for each column to the encoded features."""

from __future__ import annotations

import re
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import MISSING, PLACEHOLDERS
from ppdm_mpi.data.column import TREND, TREND_STEPS, Calendar, Column
from ppdm_mpi.data.dates import NO_DATES, seconds_of
from ppdm_mpi.data.limits import MAX_INDICATORS
from ppdm_mpi.data.missing import code_numbers
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.time_order import HOUR
from ppdm_mpi.data.vocabulary import ABSENT, Vocabulary
from ppdm_mpi.storage.onnx_graph import DOUBLE, INT64, STRING, Tensor, side_by_side

_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[\d.,]+)? ?(Z|[+-][\d:]+)?"
_ISO_DATE = rf"\d{{4}}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]{_CLOCK})?"
#: From 1 March, the days before each month. They follow a place for no month.
_DAYS_BEFORE = np.array([0.0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275])


class _Dates(NamedTuple):
    #: Whole ones since 1970.
    hours: Tensor
    #: From 1.
    months: Tensor
    gaps: Tensor


def encoded_columns(schema: Schema) -> tuple[list[Tensor], Tensor]:
    """The graph's inputs, and the features (n, d) with NaN for a gap."""
    inputs, features = [], []
    for name, group in groupby(schema.columns, lambda column: column.source):
        columns, missing = list(group), (*schema.missing, *schema.column_missing.get(name, ()))
        inputs.append(cells := Tensor.column(name, DOUBLE if columns[0].is_measured else STRING))
        if columns[0].is_measured:
            features.append(_numbers(cells, missing))
        elif known := columns[0].spellings:
            codes, possible = _codes(cells, known).take(0), np.r_[: len(known.levels), ABSENT]
            features += [codes.index(column.of_codes(possible)) for column in columns]
        else:
            dates = _dates(cells, missing)
            features += [_calendar_features(column, dates) for column in columns]
    return inputs, side_by_side(features)


def _calendar_features(column: Column, dates: _Dates) -> Tensor:
    calendar, (hours, months, gaps) = column.derived, dates
    assert isinstance(calendar, Calendar)
    if calendar.part is None:
        return gaps.to("Where", np.nan, hours * (1 / 24 / 365.2425) + 1970.0)
    if calendar.part == TREND:
        start, end = seconds_of(np.array(calendar.period))
        steps = (hours * float(HOUR) - start) * float(TREND_STEPS) / (end - start)
        codes = steps.clip(0.0, TREND_STEPS - 1.0).cast(INT64)
    elif calendar.part == "month":
        codes = months - 1
    elif calendar.part == "weekday":
        codes = ((hours / 24.0).to("Floor").cast(INT64) + 3).to("Mod", 7)
    else:
        codes = hours.cast(INT64).to("Mod", 24)
    return gaps.to("Where", ABSENT, codes).take(0).index(calendar.values(column.categories))


def _numbers(cells: Tensor, missing: tuple[str, ...]) -> Tensor:
    for number in sorted(set(code_numbers(missing, np.float64))):
        cells = cells.to("Equal", number).to("Where", np.nan, cells)
    return cells


def _codes(cells: Tensor, known: Vocabulary) -> Tensor:
    """Each level's code, or ABSENT. ONNX cannot fold text, so the usual other spellings are listed."""
    words = [*known.levels, *known.aliases]
    if len(words) <= MAX_INDICATORS:
        forms = (str.lower, str.upper, str.title, str.capitalize, "{}.0".format, " {}".format, "{} ".format)
        words += [form(word) for word in (*words, "true", "false", "0", "1") for form in forms]
    codes = {word: code for word in words if (code := known.code(word.strip())) >= 0}
    codes = {word: code for word, code in codes.items() if word in known or word.strip() not in MISSING}
    return cells.to(
        "LabelEncoder", keys_strings=list(codes), values_int64s=list(codes.values()), default_int64=ABSENT
    )


def _dates(cells: Tensor, missing: tuple[str, ...]) -> _Dates:
    """Text that is not ISO 8601 makes the run fail."""

    def matches(text: Tensor, pattern: str) -> Tensor:
        return text.to("RegexFullMatch", pattern=pattern)

    def split(text: Tensor, mark: str, parts: int) -> Tensor:
        return text.take(0).to("StringSplit", delimiter=mark, maxsplit=parts - 1)

    words = "|".join(
        re.escape(word).replace("\\ ", " ") for word in sorted({*MISSING, *PLACEHOLDERS, *missing})
    )
    gaps = matches(cells, rf"(?i){words}|((000[01]|9999)-|{'|'.join(map(str, sorted(NO_DATES)))}).*")
    text = matches(cells, _CLOCK).to("Where", Tensor("StringConcat", "1970-01-01 ", cells), cells)
    text = matches(text, _ISO_DATE).to("Where", text, "dates-must-be ISO:8601")
    date = split(gaps.to("Where", "1970-01-01", text), "-", 3)
    rest = date.take([2])
    by_letter, by_space = (split(rest.to("StringConcat", f"{mark}00:00"), mark, 2) for mark in "T ")
    rest = matches(rest, ".*T.*").to("Where", by_letter, by_space)
    year, month, day = date.take([0]).cast(), date.take([1]).cast(INT64), rest.take([0]).cast()
    year -= month.to("Less", 3).cast()
    days = year * 365.0 + month.index(_DAYS_BEFORE) + day - 719469.0
    for every, sign in ((4.0, 1.0), (100.0, -1.0), (400.0, 1.0)):
        days += (year / every).to("Floor") * sign
    return _Dates(days * 24.0 + split(rest.take([1]), ":", 2).take([0]).cast(), month, gaps)
