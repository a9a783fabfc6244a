"""A column of times: numbers as they are, and dates as seconds."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timezone

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.arrays import Floats

TIME_NAME = re.compile(r"(?i)(.*[\W_])?(time|date|datetime|timestamp|epoch|elapsed|seconds)([\W_].*)?|t|ts")
_SAMPLE_ROWS = 50
_DAY_FIRST = re.compile(r"\d\d?[.-]\d\d?[.-]\d\d")
_EPOCH = datetime(1970, 1, 1)


def read_times(table: Table, j: int) -> Floats:
    """Column j (n,), with NaN where a row has no time. A time without a zone is taken as UTC."""
    times = np.where(np.isfinite(table.numbers[:, j]), table.numbers[:, j], np.nan)
    if j not in table.words:
        return times
    codes, levels = table.words[j]
    seconds = np.full(len(levels), np.nan)
    for code in np.unique(codes[codes >= 0]).tolist():
        try:
            seconds[code] = _seconds(levels[code])
        except (ValueError, OverflowError):
            raise table.error(
                f"the time column {quote(table.header.names[j])} holds {quote(levels[code])}, which is "
                "neither a date nor a number",
                int(np.argmax(codes == code)),
            ) from None
    return np.where(codes >= 0, seconds[codes], times)


def _seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse  # slow, and only needed for other forms than ISO 8601

        moment = parse(text, default=_EPOCH, dayfirst=bool(_DAY_FIRST.match(text)), ignoretz=True)
    return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()


def check_oldest_first(table: Table, column: str, times: Floats) -> None:
    """Refuse rows that are shuffled, or newest first. A clock may be set back now and then."""
    rows, name = np.flatnonzero(~np.isnan(times)), quote(column)
    if not len(rows):
        raise table.error(f"the time column {name} is empty")
    intervals = np.diff(times[rows])
    if (back := intervals < 0).sum() > max(np.count_nonzero(intervals) / 4, 1):
        raise table.error(
            f"the time column {name} goes back here, and at {back.sum() - 1:,} more rows; sort the rows by "
            "time, oldest first",
            int(rows[back.argmax() + 1]),
        )


def find_time_column(table: Table) -> str | None:
    """The first column that holds dates, or numbers under a name such as `time`, and that rises."""
    start = table.take(np.arange(min(len(table), _SAMPLE_ROWS)))
    for j, name in enumerate(table.header.names):
        if j in table.words or TIME_NAME.fullmatch(name):
            with suppress(InputError):
                intervals = np.diff(read_times(start, j))
                if len(intervals) > 2 and intervals.min() >= 0 and np.count_nonzero(intervals) > 2:
                    return name
    return None
