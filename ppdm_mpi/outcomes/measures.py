"""The names and forms of an outcome's figures, for the terminal and for the report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

decimal, percent = "{:.3f}".format, "{:.1%}".format


def significant(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}"


class Headline(NamedTuple):
    value: str | None
    caption: str
    interval: str | None = None


class Measure(NamedTuple):
    key: str
    title: str
    form: Callable[[float], str] = decimal
    #: Its title in the table of sites or subgroups, if it has a column there.
    column: str = ""

    def value(self, found: Mapping[str, Any]) -> str | None:
        return None if found.get(self.key) is None else self.form(found[self.key])

    def interval(self, found: Mapping[str, Any]) -> str | None:
        ends = found.get("intervals", {}).get(self.key) or found.get(f"{self.key}_interval")
        return " to ".join(map(self.form, ends)) if ends else None

    def headline(self, found: Mapping[str, Any]) -> Headline:
        return Headline(self.value(found), self.title, self.interval(found))

    def text(self, found: Mapping[str, Any]) -> str:
        interval = self.interval(found)
        return f"{self.title} {self.value(found)}" + (f" (95% interval {interval})" if interval else "")


CALIBRATION = (
    Measure("calibration_slope", "calibration slope", decimal, "slope"),
    Measure("calibration_intercept", "calibration intercept", significant),
)
