"""A column of times, as people export it: dates and epoch times become seconds, and other numbers stay."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.numeric import Warn
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.time_order import DAY, HOUR
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats

TIME_NAME = re.compile(r"(?i)(.*[\W_])?(time|date|datetime|timestamp|epoch|elapsed|seconds)([\W_].*)?|t|ts")
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_SAMPLE_ROWS = 50
_EPOCH = datetime(1970, 1, 1)
#: A date whose day and month may stand either way round.
SHORT_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_PLAIN_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?", re.ASCII)
_DATE = re.compile(r"(\d{1,4}([./ -])\w{1,9}\2\d{1,4}|\w{3,9} \d\d?, \d{4})([ T]00:00(:00(\.0+)?)?)?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[A-Za-z]{1,5}|[+-]\d\d:?\d\d)?")
_MIDNIGHT = re.compile(r"(?<![\d:+-])24(?=:00(:00([.,]0+)?)?(?![\d:.,]))")
_ZONE_BEFORE_OFFSET = re.compile(r"(UTC|GMT)(?=[+-]\d)")  # which dateutil would read with the other sign
_PLACE = re.compile(r"[ \[]+([A-Z][a-z]+/[\w/-]+)\]?$")
#: Dates that are written as one number, by their digits.
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
#: Hours east of Greenwich. Only the step from winter to summer time matters, so a name with several meanings
#: has the one that changes its clocks.
_ZONES = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "BST": 1,
    "IST": 1,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "MEZ": 1,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
    "NST": -3.5,
    "NDT": -2.5,
    "AST": -4,
    "ADT": -3,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
}


@dataclass
class TimeReader:
    """Reads the times in consecutive batches of one file. What it decides of their form holds for all."""

    dates: str | None = None  # DAY_FIRST or MONTH_FIRST, once the user or the rows have said which
    unit: float | None = None  # of numbers, in a second
    zone: str | None = None  # the first zone's name
    last: str | None = None  # the last time that was read, as typed
    last_seconds: float = np.nan
    #: Added to every time, so that a stream runs on when its first date proves to have had the month first.
    offset: float = 0.0

    def read(self, table: Table, places: Sequence[int], warn: Warn | None = None) -> tuple[Floats, list[str]]:
        """The times (n,), NaN where a row has none, and their text. A time without a zone is taken as UTC.

        `places` are one column, or those of a date and a clock. With `warn`, a cell that is no time is a gap.
        """
        spelled = table.text(places[0])
        if len(places) > 1:
            spelled = list(map(_date_and_clock, *map(table.text, places)))
        name = quote(table.header.names[places[0]])
        seconds = np.full(len(table), np.nan)
        if len(places) == 1 and table.summary.present[places[0]]:
            seconds = self._numbers(table.numbers[:, places[0]])
        worded = np.zeros(len(table), bool)
        for j in table.words.keys() & places:
            worded |= table.words[j].codes >= 0
        rows = np.flatnonzero(worded)
        if len(rows) and self.unit is None:
            try:
                seconds[rows] = self._words([spelled[row].strip() for row in rows.tolist()])
            except InputError as error:
                raise table.error(f"the time column {name} {error.cause}", int(rows[0])) from None
        if (bad := worded & np.isnan(seconds)).any():
            row = int(bad.argmax())
            cause = f"the time column {name} holds {quote(spelled[row])}, which is not a time like its others"
            if warn is None or (self.last is None and self.unit is None) or bad.sum() > max(len(bad) / 4, 3):
                raise table.error(cause, row)
            warn(f"{table.place(row)}: {cause}; such a row is taken to follow the one before it")
        return seconds, spelled

    def _numbers(self, numbers: Floats) -> Floats:
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        if not len(known := numbers[~np.isnan(numbers)]) or self.last is not None:
            return np.full(len(numbers), np.nan)
        size = abs(float(np.median(known)))
        if 19 <= size / 10 ** ((digits := len(f"{size:.0f}")) - 2) < 21 and digits in _COMPACT:
            with suppress(ValueError):
                moments = [datetime.strptime(f"{each:.0f}", _COMPACT[digits]) for each in known.tolist()]
                numbers[~np.isnan(numbers)] = [(moment - _EPOCH).total_seconds() for moment in moments]
                self.unit = 1.0
                return numbers
        # As seconds, 1e11 would lie in the year 5138.
        self.unit = self.unit or next((unit for unit in (1e9, 1e6, 1e3) if size >= 1e8 * unit), 1.0)
        return numbers / self.unit

    def _words(self, texts: list[str]) -> Floats:
        before = self.dates or DAY_FIRST
        if self.dates is None:
            self._choose_order(texts if self.last is None else [self.last, *texts])
        order = self.dates or DAY_FIRST
        if self.last is not None and order != before:
            self.offset = self.last_seconds - self.seconds(self.last, order)
        seconds = self._all_seconds(texts, order) + self.offset
        if len(known := np.flatnonzero(~np.isnan(seconds))):
            if _CLOCK.fullmatch(texts[known[0]]):
                start = seconds[known[0]] if self.last is None else self.last_seconds
                seconds[known] = np.unwrap(np.append(start, seconds[known]), period=DAY)[1:]
            self.last, self.last_seconds = texts[known[-1]], float(seconds[known[-1]])
        return seconds

    def _all_seconds(self, texts: list[str], order: str) -> Floats:
        if all(map(_PLAIN_ISO.fullmatch, texts)):
            with suppress(ValueError):  # such as 24:00
                return np.array(texts, "datetime64[s]").astype(np.float64)
        found = {text: self.seconds(text, order) for text in dict.fromkeys(texts)}
        return np.array([found[text] for text in texts])

    def _choose_order(self, texts: list[str]) -> None:
        """By a day above 12, by dots, or by rows that run on across midnight."""
        matches = [match for text in texts if text[4:5] != "-" and (match := SHORT_DATE.search(text))]
        dates = {(int(m[1]), int(m[3]), m[4]) for m in matches}
        if proofs := [first > 12 for first, second, _ in dates if (first > 12) != (second > 12)]:
            self.dates = DAY_FIRST if 2 * sum(proofs) >= len(proofs) else MONTH_FIRST
        elif len(dates) > 1 and matches[0][2] != "." and any(first != second for first, second, _ in dates):
            smooth = [order for order in (DAY_FIRST, MONTH_FIRST) if self._passes_midnight(matches, order)]
            if len(smooth) == 1:
                self.dates = smooth[0]
            else:
                raise InputError(
                    f"holds dates such as {quote(matches[-1][0])}, whose day may come first or second; say "
                    f"which with --dates {DAY_FIRST} or --dates {MONTH_FIRST}"
                )

    def _passes_midnight(self, matches: list[re.Match[str]], order: str) -> bool:
        times = np.unique([self.seconds(match.string, order) for match in matches])
        return bool(((np.diff(times // DAY) == 1) & (np.diff(times) < DAY)).any())

    def seconds(self, text: str, order: str) -> float:
        """NaN for what is no time."""
        try:
            text, late = _MIDNIGHT.subn("00", text) if "24:00" in text else (text, 0)
            try:
                moment = datetime.fromisoformat(text)
            except ValueError:
                moment = self._parsed(text, order)
            return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp() + late * DAY
        except (ValueError, OverflowError):
            return np.nan

    def _parsed(self, text: str, order: str) -> datetime:
        from dateutil import parser, tz  # slow, and only needed for other forms than ISO 8601

        def zone(name: str | None, offset: int | None) -> tzinfo | None:
            if name and offset is None:
                self.zone = self.zone or name
                if name != self.zone and not {name, self.zone} <= _ZONES.keys():
                    raise InputError(f"has the zones {self.zone} and {name}; write offsets such as +01:00")
                offset = int(_ZONES.get(name, 0) * HOUR)
            return None if offset is None else tz.tzoffset(name, offset)

        place, short = _PLACE.search(text), SHORT_DATE.search(text)
        text = _ZONE_BEFORE_OFFSET.sub("", text[: place.start()] if place else text)
        if not re.search(r"\d", text):  # the likes of "Sat" and "May"
            raise ValueError(text)
        moment = parser.parse(text, default=_EPOCH, dayfirst=bool(short) and order == DAY_FIRST, tzinfos=zone)
        if short and moment.day != int(short[1 if order == DAY_FIRST else 3]):  # dateutil has swapped them
            raise ValueError(text)
        return moment.replace(tzinfo=tz.gettz(place[1])) if place and not moment.tzinfo else moment


def _date_and_clock(date: str, clock: str) -> str:
    """A spreadsheet's date comes with a clock at midnight, which gives way."""
    date, clock = date.strip(), clock.strip()
    if _CLOCK.fullmatch(date):
        date, clock = clock, date
    return f"{match[1] if (match := _DATE.fullmatch(date)) else date} {clock}" if date and clock else ""


def with_other_half(table: Table, places: Sequence[int], features: Collection[int] = ()) -> list[int]:
    """Add a column of clocks to one of dates, or the reverse, if one stands beside it or is so named."""

    def holds(j: int, form: re.Pattern[str]) -> bool:
        cells = list(table.words[j].levels[:_SAMPLE_ROWS]) if j in table.words else []
        return 2 * sum(bool(form.fullmatch(cell)) for cell in cells) > len(cells)

    for own, other in ((_DATE, _CLOCK), (_CLOCK, _DATE)):
        if len(places) == 1 and holds(places[0], own):
            for j in sorted(table.words, key=lambda j: abs(j - places[0])):
                near = abs(j - places[0]) == 1 or TIME_NAME.fullmatch(table.header.names[j])
                if near and j not in features and holds(j, other):
                    return [places[0], j]
    return list(places)


def find_time_column(table: Table) -> str | None:
    """The first column that holds dates, or numbers under a name such as `time`, and that rises or falls."""
    start = table.take(np.arange(min(len(table), _SAMPLE_ROWS)))
    for j, name in enumerate(table.header.names):
        if j in table.words or TIME_NAME.fullmatch(name):
            with suppress(InputError):
                intervals = np.diff(TimeReader().read(start, [j])[0])
                if np.count_nonzero(intervals) > 2 and (intervals.min() >= 0 or intervals.max() <= 0):
                    return name
    return None
