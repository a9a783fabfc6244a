"""A matrix as coloured cells, from 1 × 1 to many thousands square."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.report.axes import Axis, Form

#: Beyond this many rows or columns, neighbours share a cell.
MOST_CELLS = 125
#: Up to these sizes, a cell has its value written in it, and has a tooltip.
MOST_WRITTEN_COLUMNS, MOST_WRITTEN_ROWS, MOST_TOOLTIPS = 16, 40, 1600

_SHADES = 33
_BLUES = [(246, 249, 252), (190, 215, 236), (110, 165, 212), (43, 108, 176), (16, 52, 104)]
_ORANGES = [(246, 249, 252), (250, 214, 175), (238, 156, 84), (190, 88, 20), (118, 46, 8)]


class Cell(NamedTuple):
    row: int
    column: int
    text: str
    dark: bool
    tooltip: str


@dataclass(frozen=True)
class HeatMap:
    rows: Axis
    columns: Axis
    #: The size of the matrix, and how many of its rows and columns share a cell.
    shape: tuple[int, int]
    block: tuple[int, int]
    #: For each colour, the outline of its cells.
    paths: dict[str, str]
    cells: list[Cell]
    written: bool
    height: int
    #: The legend: its colours, and the values at its ends.
    ramp: list[str]
    ends: tuple[str, str]


def heat_map(
    values: Floats,
    rows: tuple[str, Sequence[object]],
    columns: tuple[str, Sequence[object]],
    form: Form,
    *,
    span: tuple[float, float] | None = None,
    text: Callable[[int, int], str] | None = None,
) -> HeatMap:
    """`rows` and `columns` are each a title and names. `text` gives what a cell says, if not its value.

    The colours cover `span`, or else the values. If that takes in both signs, zero is the palest.
    """
    n, m = values.shape
    block = (math.ceil(n / MOST_CELLS), math.ceil(m / MOST_CELLS))
    means = _block_means(_block_means(values, block[0]).T, block[1]).T
    low, high = span or (float(means.min()), float(means.max()))
    stops = _BLUES
    if low < 0:
        high = max(high, -low)
        low, stops = -high, _ORANGES[:0:-1] + _BLUES
    elif low == high:
        low, high = 0.0, high or 1.0
    shades = np.rint(np.clip((means - low) / (high - low), 0, 1) * (_SHADES - 1)).astype(int)
    palette = _palette(stops)
    colours = ["#{:02x}{:02x}{:02x}".format(*colour) for colour in palette.tolist()]

    outlines = defaultdict(list)
    for (i, j), shade in np.ndenumerate(shades):
        outlines[colours[shade]].append(f"M{j * block[1]} {i * block[0]}h{block[1]}v{block[0]}h-{block[1]}z")
    cells, dark = [], palette @ (0.3, 0.59, 0.11) < 140
    for i, j in np.ndindex(n, m) if n * m <= MOST_TOOLTIPS and block == (1, 1) else ():
        said = text(i, j) if text else form(float(values[i, j]))
        tooltip = f"{rows[0]} {rows[1][i]}, {columns[0].lower()} {columns[1][j]}: {said}"
        cells.append(Cell(i, j, said, bool(dark[shades[i, j]]), tooltip))

    numbered = [all(isinstance(name, int) for name in names) for _, names in (rows, columns)]
    written = m <= MOST_WRITTEN_COLUMNS and n <= MOST_WRITTEN_ROWS
    return HeatMap(
        Axis.of_names(*rows, most=MOST_WRITTEN_ROWS if written or not numbered[0] else 20),
        Axis.of_names(*columns, most=MOST_WRITTEN_COLUMNS if written else 10 if numbered[1] else 26),
        (n, m),
        block,
        {colour: "".join(parts) for colour, parts in outlines.items()},
        cells,
        written,
        min(44 * n, max(320, 19 * n)) if written else min(44 * n, 400 if numbered[0] else 520),
        colours[:: (_SHADES - 1) // 8],
        (form(low), form(high)),
    )


def _block_means(values: Floats, size: int) -> Floats:
    starts = np.arange(0, len(values), size)
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))[:, None]


def _palette(stops: Sequence[tuple[int, int, int]]) -> Floats:
    places = np.linspace(0, len(stops) - 1, _SHADES)
    channels = [np.interp(places, np.arange(len(stops)), channel) for channel in zip(*stops, strict=True)]
    return np.rint(channels).astype(int).T
