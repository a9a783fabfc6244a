"""One column of a model: a number or a category, as the files hold it or derived from what they hold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.dates import YEAR, seconds_of
from ppdm_mpi.data.limits import MAX_MAGNITUDE
from ppdm_mpi.data.time_order import DAY, HOUR
from ppdm_mpi.data.times import DAY_FIRST, MONTH_FIRST
from ppdm_mpi.data.vocabulary import ABSENT, Vocabulary
from ppdm_mpi.numerics.arrays import Floats, Ints

TREND = "trend"
#: A trend has so many steps, so that a model cannot learn single days by it.
TREND_STEPS = 32


class Cycle(NamedTuple):
    seconds: float
    levels: tuple[str, ...]


CYCLES = {
    "month": Cycle(
        YEAR, ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
    ),
    "weekday": Cycle(7 * DAY, ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")),
    "hour": Cycle(DAY, tuple(f"{hour:02}" for hour in range(24))),
}


@dataclass(frozen=True)
class Calendar:
    """A part of a column of dates: its trend, or one of the `CYCLES`. Without a part, the years as read."""

    source: str
    #: Whether the day or the month came first, if all training files had it the same way.
    order: str | None = None
    part: str | None = None
    #: In years, where the training rows begin and end. The trend stays level outside.
    period: tuple[float, float] = (0.0, 1.0)

    def codes(self, years: Floats) -> Ints:
        """Each date's step of the trend, or its place in the cycle. ABSENT for a gap."""
        seconds, (start, end) = seconds_of(np.nan_to_num(years)), seconds_of(np.array(self.period))
        if self.part == TREND:
            codes = ((seconds // HOUR * HOUR - start) * TREND_STEPS // (end - start)).clip(0, TREND_STEPS - 1)
        elif self.part == "month":
            codes = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12
        else:
            codes = seconds // HOUR % 24 if self.part == "hour" else (seconds // DAY + 3) % 7
        return np.where(np.isnan(years), ABSENT, codes).astype(np.int64)

    def values(self, categories: Vocabulary | None) -> Floats:
        """For each code, and last for a gap, the encoded features. A cycle has these `categories`."""
        if categories is None:
            middles = np.linspace(*self.period, 2 * TREND_STEPS + 1)[1::2]
            return np.append(middles, np.nan)[:, None]
        codes = [*map(categories.code, CYCLES[str(self.part)].levels), ABSENT]
        return as_indicators(np.array(codes), len(categories.levels))


@dataclass(frozen=True)
class LevelMeans:
    """A category with too many levels for indicators. Each level's mean outcome stands for it."""

    source: str
    levels: Vocabulary
    means: tuple[float, ...]

    @cached_property
    def values(self) -> Floats:
        """For each level, and last for a gap, the encoded feature."""
        return np.append(self.means, np.nan)[:, None]


@dataclass(frozen=True)
class Column:
    """A number, or a category that becomes indicators."""

    name: str
    #: The federation's mean of each encoded feature, which stands in for a missing or unknown value.
    fill: tuple[float, ...]
    categories: Vocabulary | None = None
    #: The federation's deviation of a number, by which new rows are judged. None if it was not recorded.
    spread: float | None = None
    #: How it follows from a column of the files, if it is not that column as it stands.
    derived: Calendar | LevelMeans | None = None

    @property
    def source(self) -> str:
        """The name of the files' column."""
        return self.derived.source if self.derived else self.name

    @property
    def spellings(self) -> Vocabulary | None:
        """The values that the files' column may hold, if they are categories."""
        if self.derived:
            return self.derived.levels if isinstance(self.derived, LevelMeans) else None
        return self.categories

    @property
    def is_wide(self) -> bool:
        """Whether it is a category whose one feature is its level's code. A rare level's comes last."""
        return self.categories is not None and len(self.categories.levels) > 2 and len(self.fill) == 1

    @property
    def is_dated(self) -> bool:
        return isinstance(self.derived, Calendar)

    @property
    def is_measured(self) -> bool:
        """Whether it is a number in the files too."""
        return self.categories is None and self.derived is None

    @property
    def features(self) -> list[str]:
        if self.categories is None or self.is_wide:
            return [self.name]
        return [f"{self.name}={level}" for level in self.categories.levels[-len(self.fill) :]]

    def encode(self, read: NDArray[Any]) -> Floats:
        """The features (n, k), from dates in years or from the codes of `spellings`."""
        if not isinstance(self.derived, Calendar):
            return self.of_codes(read)
        return self.of_codes(self.derived.codes(read)) if self.derived.part else read[:, None]

    def of_codes(self, codes: Ints) -> Floats:
        """The features of rows with these codes: those of `spellings`, or of a calendar. Below 0 is a gap."""
        if isinstance(self.derived, Calendar):
            return self.derived.values(self.categories)[codes]
        if self.derived:
            return self.derived.values[np.maximum(codes, ABSENT)]
        if self.is_wide:
            return np.where(codes < 0, np.nan, codes)[:, None]
        assert self.categories
        return as_indicators(codes, len(self.categories.levels))


def indicators(levels: int) -> slice:
    """The levels that get an indicator. Two levels share one, so that no/yes weighs the same as 0/1."""
    return slice(1 if levels == 2 else 0, levels)


def as_indicators(codes: Ints, levels: int) -> Floats:
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(levels)[indicators(levels)])


def columns_to_json(columns: Sequence[Column]) -> Iterator[dict[str, Any]]:
    """The levels of a wide category are written once, with its first column."""
    listed = set()
    for c in columns:
        stored: dict[str, Any] = {
            "name": c.name,
            "fill": list(c.fill),
            "categories": c.categories and c.categories.to_json(),
        }
        if c.spread is not None:
            stored["spread"] = c.spread
        if isinstance(c.derived, Calendar):
            stored["calendar"] = vars(c.derived) | {"period": list(c.derived.period)}
        elif c.derived:
            levels = None if c.source in listed else c.derived.levels.to_json()
            stored["level_means"] = {"source": c.source, "levels": levels, "means": list(c.derived.means)}
            listed.add(c.source)
        yield stored


def columns_from_json(values: Any) -> Iterator[Column]:
    """Raises KeyError, TypeError or ValueError for anything that `columns_to_json` cannot have written."""
    listed: dict[str, Vocabulary] = {}
    for value in values:
        categories = None if value["categories"] is None else Vocabulary.from_json(value["categories"])
        width = 1 if categories is None else len(categories.levels[indicators(len(categories.levels))])
        if not 0 < len(fill := _numbers(value["fill"])) == width:
            raise ValueError("a column's fill values are wrong")
        if (spread := value.get("spread")) is not None and not 0 <= spread <= 2 * MAX_MAGNITUDE:
            raise ValueError("a column's deviation is wrong")
        derived: Calendar | LevelMeans | None = None
        if (given := value.get("calendar")) is not None:
            derived = _calendar_from_json(given, categories)
        elif (given := value.get("level_means")) is not None:
            if (source := given["source"]) not in listed:
                listed[source] = Vocabulary.from_json(given["levels"])
            derived = LevelMeans(source, listed[source], _numbers(given["means"]))
            if categories or len(derived.means) != len(derived.levels.levels):
                raise ValueError("a column's means do not fit its levels")
        yield Column(value["name"], fill, categories, spread, derived)


def _calendar_from_json(value: Any, categories: Vocabulary | None) -> Calendar:
    start, end = _numbers(value["period"])
    if (
        value["part"] not in (CYCLES if categories else [TREND, None])
        or value["order"] not in (None, DAY_FIRST, MONTH_FIRST)
        or not -1e5 < start < end - 1 / YEAR < 1e5
    ):
        raise ValueError("a column of dates is described wrongly")
    return Calendar(value["source"], value["order"], value["part"], (start, end))


def _numbers(values: Any) -> tuple[float, ...]:
    if not all(math.fabs(number) <= 2 * MAX_MAGNITUDE for number in values):
        raise ValueError("a column's fill values are wrong")
    return tuple(map(float, values))
