"""Ticks and scales. Every position is in per cent of a plot, so that text keeps its size at any width."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppdm_mpi.report.formats import number

Form = Callable[[float], str]

LONGEST = 18


class Tick(NamedTuple):
    at: float
    text: str

    @property
    def short(self) -> str:
        """Long names often differ only at the end, so the middle goes."""
        return self.text if len(self.text) <= LONGEST else f"{self.text[: LONGEST - 8]}…{self.text[-7:]}"


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[Tick]

    @property
    def longest(self) -> int:
        return max((len(tick.short) for tick in self.ticks), default=0)

    @classmethod
    def of_names(cls, title: str, names: Sequence[object], most: int) -> Axis:
        """A band for each name. Of more than `most`, every few get a tick."""
        step = 1 if len(names) <= most else max(1, round(round_step(len(names) / most)))
        shown = range(0, len(names), step)
        return cls(title, [Tick(100 * (i + 0.5) / len(names), str(names[i])) for i in shown])


@dataclass(frozen=True)
class Scale:
    """A range that starts and ends on a round number."""

    low: float
    high: float
    step: float

    @classmethod
    def around(cls, values: Sequence[float], least_span: float) -> Scale:
        low, high = min(values), max(values)
        step = round_step(max(high - low, least_span, 1e-9 * abs(high)) / 5)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(min(first, last - 1) * step, last * step, step)

    def across(self, value: float) -> float:
        return 100 * (value - self.low) / (self.high - self.low)

    def down(self, value: float) -> float:
        return 100 - self.across(value)

    def label(self, value: float) -> str:
        """With enough digits to tell the ticks apart."""
        return number(value, max(3, 2 + int(math.log10(max(abs(self.low), abs(self.high)) / self.step))))

    def axis(self, title: str, form: Form, upright: bool = False) -> Axis:
        first, last = round(self.low / self.step), round(self.high / self.step)
        place = self.down if upright else self.across
        return Axis(title, [Tick(place(n * self.step), form(n * self.step)) for n in range(first, last + 1)])


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
