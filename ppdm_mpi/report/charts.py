"""The geometry of the charts other than heat maps. templates/charts.html draws them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.report.axes import Axis, Form, Scale, Tick
from ppdm_mpi.report.formats import number

#: More sites than this are drawn as a ranking, without their numbers.
MOST_PAIRS = 24
#: Of more estimates than this in a forest plot, only some are named.
MOST_NAMED = 40


class Bar(NamedTuple):
    name: str
    length: float
    text: str


def bars(values: Iterable[tuple[object, float]], form: Form) -> list[Bar]:
    values = list(values)
    longest = max((value for _, value in values), default=0.0) or 1.0
    return [Bar(str(name), 100 * value / longest, form(value)) for name, value in values]


class Result(NamedTuple):
    """How one site did on its own rows."""

    site: int | str
    alone: float | None
    together: float

    @property
    def gain(self) -> float | None:
        return None if self.alone is None else self.together - self.alone


@dataclass(frozen=True)
class Pairs:
    """A line for each site, from its result alone to its result together."""

    x: Axis
    y: Axis
    #: Each site's result, and its places: down, alone and together.
    lines: list[tuple[Result, float, float | None, float]]


def pairs(results: Sequence[Result], title: str, form: Form, least_span: float) -> Pairs:
    scale = Scale.around([v for result in results for v in result[1:] if v is not None], least_span)
    y = Axis.of_names("Site", [result.site for result in results], MOST_PAIRS)
    lines = [
        (r, tick.at, None if r.alone is None else scale.across(r.alone), scale.across(r.together))
        for r, tick in zip(results, y.ticks, strict=True)
    ]
    return Pairs(scale.axis(title, form), y, lines)


@dataclass(frozen=True)
class Ranking:
    """Many values as adjoining columns, the highest first: the outlines above and below zero."""

    x: Axis
    y: Axis
    above: str
    below: str


def ranking(values: Sequence[float], title: str, form: Form, least_span: float) -> Ranking:
    scale, n = Scale.around([0.0, *values], least_span), len(values)
    ordered = sorted(values, reverse=True)

    def outline(heights: Iterable[float]) -> str:
        steps = "".join(f"V{scale.down(h):.2f}H{100 * (i + 1) / n:.2f}" for i, h in enumerate(heights))
        return f"M0 {scale.down(0):.2f}{steps}V{scale.down(0):.2f}z"

    x = Axis("Sites, from the highest to the lowest", [Tick(0, "1"), Tick(100, f"{n:,}")])
    above, below = outline(max(v, 0) for v in ordered), outline(min(v, 0) for v in ordered)
    return Ranking(x, scale.axis(title, form, upright=True), above, below)


class Estimate(NamedTuple):
    name: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Forest:
    """A line for each estimate and its interval. The last is that of all rows."""

    x: Axis
    y: Axis
    #: For each estimate its text, and its places: down, and across for the value and the interval's ends.
    lines: list[tuple[object, ...]]


def forest(estimates: Sequence[Estimate], title: str, form: Form, least_span: float) -> Forest:
    scale = Scale.around([value for estimate in estimates for value in estimate[1:]], least_span)
    lines = [
        (
            f"{name}: {form(value)} ({form(low)} to {form(high)})",
            100 * (place + 0.5) / len(estimates),
            *map(scale.across, (value, low, high)),
        )
        for place, (name, value, low, high) in enumerate(estimates)
    ]
    y = Axis.of_names("", [estimate.name for estimate in estimates], MOST_NAMED)
    return Forest(scale.axis(title, scale.label), y, lines)


class Line(NamedTuple):
    """A line through points (x, y). A point with an interval (low, high) of y is marked."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Lines:
    x: Axis
    y: Axis
    #: For each line its name, its points, and the places of its marks: across, down, low and high.
    lines: list[tuple[str, str, list[tuple[float, ...]]]]
    #: The points of a dashed line to compare with.
    guide: str


def lines(drawn: Sequence[Line], x_title: str, y_title: str, guide: Line | None = None) -> Lines:
    """Both axes have one scale, which takes in all points. The guide is by default the diagonal."""
    ends = [end for line in drawn for interval in line.intervals for end in interval]
    scale = Scale.around([*ends, *(value for line in drawn for value in (*line.x, *line.y))], 1e-12)

    def points(line: Line) -> str:
        return " ".join(
            f"{scale.across(x):.2f},{scale.down(y):.2f}" for x, y in zip(line.x, line.y, strict=True)
        )

    def marks(line: Line) -> list[tuple[float, ...]]:
        marked = zip(line.x, line.y, line.intervals, strict=False)
        return [(scale.across(x), *map(scale.down, (y, *interval))) for x, y, interval in marked]

    whole = (scale.low, scale.high)
    return Lines(
        scale.axis(x_title, scale.label),
        scale.axis(y_title, scale.label, upright=True),
        [(line.name, points(line), marks(line)) for line in drawn],
        points(guide or Line("", whole, whole)),
    )


@dataclass(frozen=True)
class Curve:
    x: Axis
    y: Axis
    points: str


def curve(values: Floats, x_title: str, y_title: str, least_span: float) -> Curve:
    """The values at the steps 0, 1, and so on."""
    across, up = Scale.around([0, max(len(values) - 1, 5)], 5), Scale.around(values.tolist(), least_span)
    points = " ".join(f"{across.across(i):.2f},{up.down(value):.2f}" for i, value in enumerate(values))
    y = up.axis(y_title, up.label, upright=True)
    return Curve(across.axis(x_title, number), y, points)
