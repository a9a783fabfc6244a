"""The geometry of the charts other than heat maps. templates/charts.html draws them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.report.axes import Axis, Form, Scale, Tick
from ppdm_mpi.report.formats import number

#: More sites than this are drawn as a ranking, without their numbers.
MOST_PAIRS = 24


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

    site: int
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


@dataclass(frozen=True)
class Curve:
    x: Axis
    y: Axis
    points: str


def curve(values: Floats, x_title: str, y_title: str, least_span: float) -> Curve:
    """The values at the steps 0, 1, and so on."""
    across, up = Scale.around([0, max(len(values) - 1, 5)], 5), Scale.around(values.tolist(), least_span)
    digits = max(3, 1 + int(np.log10(max(abs(up.low), abs(up.high)) / up.step) + 1))
    points = " ".join(f"{across.across(i):.2f},{up.down(value):.2f}" for i, value in enumerate(values))
    y = up.axis(y_title, lambda value: number(value, digits), upright=True)
    return Curve(across.axis(x_title, number), y, points)
