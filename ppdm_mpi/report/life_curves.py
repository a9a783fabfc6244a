"""Survival curves, with bands and the numbers at risk. templates/charts.html draws them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppdm_mpi.report.axes import Axis, Scale, Tick
from ppdm_mpi.report.formats import percent

#: The least distance between two numbers at risk, in per cent of the plot.
_APART = 7.0


class LifeCurve(NamedTuple):
    """Its values at some times from 0 up. Between them it is straight, which errs less than steps would."""

    name: str
    times: Sequence[float]
    survival: Sequence[float]
    low: Sequence[float]
    high: Sequence[float]
    at_risk: Sequence[int]
    at_risk_is_exact: Sequence[bool]


@dataclass(frozen=True)
class LifeCurves:
    x: Axis
    y: Axis
    #: For each curve its name, its points, the outline of its band, and its numbers at risk.
    lines: list[tuple[str, str, str, list[Tick]]]


def life_curves(curves: Sequence[LifeCurve], x_title: str, y_title: str = "Without the event") -> LifeCurves:
    across = Scale.around([0, *(time for curve in curves for time in curve.times)], 1e-12)
    up = Scale(0, 1, 0.2)

    def corners(times: Sequence[float], values: Sequence[float]) -> list[str]:
        return [f"{across.across(x):.2f},{up.down(y):.2f}" for x, y in zip(times, values, strict=True)]

    def numbers(curve: LifeCurve) -> list[Tick]:
        ticks: list[Tick] = []
        for time, rows, is_exact in zip(curve.times, curve.at_risk, curve.at_risk_is_exact, strict=True):
            if not ticks or across.across(time) - ticks[-1].at >= _APART:
                ticks.append(Tick(across.across(time), f"{rows:,}" if is_exact else f"≈{rows:,}"))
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
    return LifeCurves(across.axis(x_title, across.label), y, lines)
