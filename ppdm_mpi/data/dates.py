"""A feature that holds dates or times of day. It is read as years, such as 2021.4.

The clock counts as it is written, whatever its zone, since people keep to local hours. A time of day without
a date lies on 1 January 1970.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache

import numpy as np

from ppdm_mpi.data.cells import PLACEHOLDERS, quote
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.time_order import DAY, HOUR
from ppdm_mpi.data.times import DAY_FIRST, MONTH_FIRST, SHORT_DATE, TimeReader
from ppdm_mpi.numerics.arrays import Floats

YEAR = 365.2425 * DAY

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[ -]?{_MONTH}[ -]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}}",
    re.IGNORECASE,
)
DATE_OR_TIME = re.compile(rf"({_DATE.pattern})([ T,].*)?|\d\d?:\d\d(:\d\d.*| ?[ap]m)?", re.IGNORECASE)
_DATE_AND_CLOCK = (
    r"(?i)^(?P<date>.*?)(?:(?:^|,? |T)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-6]\d)(?:[.,]\d+)?)? ?(?P<half>[ap]m\b)?"
    r" ?[a-z]{0,5} ?(?:[+-]\d\d(?::?\d\d)?)? ?(?:\[?[a-z]+/[\w/-]+\]?)?)?$"
)
#: What databases and spreadsheets write where they have no date, beside the years 0, 1 and 9999.
NO_DATES = frozenset({date(1753, 1, 1), date(1899, 12, 30), date(1899, 12, 31), date(1900, 1, 1)})
_SAMPLE_WORDS = 200


def seconds_of(years: Floats) -> Floats:
    """Whole seconds since 1970."""
    return np.rint((years - 1970) * YEAR)


def holds_dates(table: Table, j: int) -> bool:
    """Whether nearly all words of column j look like dates or times."""
    if j not in table.words or j in table.value_labels:
        return False
    codes, levels = table.words[j]
    words = [levels[code] for code in np.unique(codes[codes >= 0])[:_SAMPLE_WORDS].tolist()]
    dated = [bool(DATE_OR_TIME.fullmatch(word)) for word in words if word.casefold() not in PLACEHOLDERS]
    return sum(dated) > 0.8 * len(dated)


@dataclass
class DateReader:
    """Reads the columns of dates in consecutive batches of one file, each column in one way."""

    #: What --dates says.
    told: str | None = None
    #: By position, whether the day or the month comes first, once that has mattered.
    orders: dict[int, str | None] = field(default_factory=dict)

    def read(self, table: Table, j: int, usual: str | None = None) -> Floats:
        """Column j in years, with NaN for gaps. Dates that do not show their order have the `usual` one."""
        years, order = _read(table, j, self.told or self.orders.get(j), usual)
        self.orders[j] = order or self.orders.get(j)
        return years


def _read(table: Table, j: int, order: str | None, usual: str | None) -> tuple[Floats, str | None]:
    import pyarrow as pa  # slow to import
    import pyarrow.compute as pc

    codes, levels = table.words[j] if j in table.words else (np.full(len(table), -1), [])
    parts = pc.extract_regex(pa.array(levels, pa.string()), _DATE_AND_CLOCK)
    written = pc.dictionary_encode(parts.field("date"))
    dates = written.dictionary.to_pylist()
    short = [match for text in dates if (match := SHORT_DATE.match(text))]
    order = (order or _order_of(table, j, short, usual)) if short else None

    def number(name: str) -> Floats:
        return pc.cast(pc.utf8_lpad(parts.field(name), 1, "0"), pa.float64()).to_numpy()

    half = pc.utf8_lower(parts.field("half")).to_numpy(zero_copy_only=False)
    hours = np.where(half == "", number("hour"), number("hour") % 12 + 12 * (half == "pm"))
    midnights = np.array([_midnight(text, order or DAY_FIRST) for text in dates])
    seconds = midnights[written.indices.to_numpy()] + HOUR * hours + 60 * number("minute") + number("second")
    years = np.append(1970 + seconds / YEAR, np.inf)[codes]
    if (wrong := np.isnan(years) | ~np.isnan(table.numbers[:, j])).any():
        row, name = int(wrong.argmax()), quote(table.header.names[j])
        cell = quote(table.text(j)[row])
        how = f" with the {order.replace('-', ' ')} (see --dates)" if order else ""
        raise table.error(
            f"column {name} holds {cell}, which is not a date or time{how}; correct it or use --missing "
            f"{cell}, or in training --drop {name} or --categorical {name}",
            row,
        )
    return np.where(np.isinf(years), np.nan, years), order


def _order_of(table: Table, j: int, short: Sequence[re.Match[str]], usual: str | None) -> str | None:
    """By a day above 12, as usual, or by dots. None if it makes no difference."""
    if proofs := [int(m[1]) > 12 for m in short if (int(m[1]) > 12) != (int(m[3]) > 12)]:
        return DAY_FIRST if 2 * sum(proofs) >= len(proofs) else MONTH_FIRST
    if all(m[2] == "." for m in short):
        return DAY_FIRST
    if usual or not (unclear := [m[0] for m in short if int(m[1]) != int(m[3])]):
        return usual
    raise table.error(
        f"column {quote(table.header.names[j])} holds dates such as {quote(unclear[0])}, whose day may come "
        f"first or second; say which with --dates {DAY_FIRST} or --dates {MONTH_FIRST}"
    )


@lru_cache(1 << 16)
def _midnight(text: str, order: str) -> float:
    """The seconds at which a date begins. NaN if it is no date, and infinity if it stands for a gap."""
    if not text:
        return 0.0
    if text.casefold() in PLACEHOLDERS or (_DATE.fullmatch(text) and re.search("000[01]|9999", text)):
        return np.inf
    if not _DATE.fullmatch(text) or np.isnan(seconds := TimeReader().seconds(text, order)):
        return np.nan
    day = date.fromordinal(date(1970, 1, 1).toordinal() + int(seconds // DAY))
    if day.year > date.today().year + 10 and str(day.year) not in text:  # as for a birth on 3/4/65
        day = day.replace(day.year - 100)
    return np.inf if day in NO_DATES else (day - date(1970, 1, 1)).days * DAY
