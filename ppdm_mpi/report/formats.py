"""Numbers and tables as a reader wants them. What is unknown is a dash."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

DASH = "–"


def percent(share: float | None, digits: int = 1) -> str:
    return DASH if share is None or math.isnan(share) else _minus(f"{100 * share:.{digits}f}%")


def number(value: float | None, digits: int = 3) -> str:
    """So many significant digits, with an exponent only where that is much shorter."""
    if value is None:
        return DASH
    return _minus(f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e6 else f"{value:.{digits}g}")


def signed(value: float | None, digits: int = 1) -> str:
    if value is None:
        return DASH
    return _minus(f"{value:+,.{digits}f}") if round(value, digits) else f"{0:.{digits}f}"


def fixed(value: float | None, digits: int) -> str:
    return DASH if value is None else _minus(f"{round(value, digits) + 0.0:,.{digits}f}")


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else fixed(p, 3)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.0f} ms" if seconds >= 0.0005 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _minus(text: str) -> str:
    return text.replace("-", "−")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns: the first to the left, the others to the right. None shows as a dash."""
    cells = [
        ["-" if cell is None else " ".join(str(cell).split("\n")) for cell in row] for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells
    )
