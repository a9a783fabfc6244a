"""Survival curves as steps, with bands and the numbers at risk. templates/charts.html draws them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ppdm_mpi.report.axes import Axis, Scale, Tick
from ppdm_mpi.report.formats import percent

#: The least distance between two numbers at risk, in per cent of the plot.
_APART = 7.0


class StepCurve(NamedTuple):
    """Its values at some times from 0 up. Each step is drawn midway between two of them."""

    name: str
    times: Sequence[float]
    survival: Sequence[float]
    low: Sequence[float]
    high: Sequence[float]
    at_risk: Sequence[int]


@dataclass(frozen=True)
class Steps:
    x: Axis
    y: Axis
    #: For each curve its name, its points, the outline of its band, and its numbers at risk.
    lines: list[tuple[str, str, str, list[Tick]]]


def steps(curves: Sequence[StepCurve], x_title: str, y_title: str = "Without the event") -> Steps:
    across = Scale.around([0, *(time for curve in curves for time in curve.times)], 1e-12)
    up = Scale(0, 1, 0.2)

    def corners(times: Sequence[float], values: Sequence[float]) -> list[str]:
        falls = [times[0], *((a + b) / 2 for a, b in pairwise(times)), times[-1]]
        points = [(x, y) for span, y in zip(pairwise(falls), values, strict=True) for x in span]
        return [f"{across.across(x):.2f},{up.down(y):.2f}" for x, y in points]

    def numbers(curve: StepCurve) -> list[Tick]:
        ticks: list[Tick] = []
        for time, rows in zip(curve.times, curve.at_risk, strict=True):
            if not ticks or across.across(time) - ticks[-1].at >= _APART:
                ticks.append(Tick(across.across(time), f"{rows:,}"))
        return ticks

    lines = [
        (
            curve.name,
            " ".join(corners(curve.times, curve.survival)),
            " ".join([*corners(curve.times, curve.high), *corners(curve.times, curve.low)[::-1]]),
            numbers(curve),
        )
        for curve in curves
    ]
    y = up.axis(y_title, lambda share: percent(share, 0), upright=True)
    return Steps(across.axis(x_title, across.label), y, lines)
