"""The coefficient table of `--method linear`, for the page and for the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ppdm_mpi.report.formats import table

#: Longer tables are left to --json.
MOST_SHOWN = 100


class CoefficientTable(NamedTuple):
    titles: list[str]
    rows: list[list[str]]
    #: How to read it.
    caption: str


def coefficient_table(found: Mapping[str, Any]) -> CoefficientTable:
    """From a model's summary. With classes, the interval is that of the odds ratio."""
    odds = found["reference_class"] is not None
    rows = [
        [
            name,
            _number(each["estimate"]),
            _number(each["std_error"]),
            *([_number(each["odds_ratio"])] if odds else []),
            _interval(each["odds_ratio_interval" if odds else "interval"]),
            "<0.001" if each["p_value"] < 0.001 else f"{each['p_value']:.3f}",
        ]
        for name, each in found["coefficients"].items()
    ]
    titles = ["term", "estimate", "std error", *["odds ratio"] * odds, "95% interval", "p"]
    return CoefficientTable(titles, rows, " ".join(_caption(found)))


def _caption(found: Mapping[str, Any]) -> list[str]:
    others = [name for name in found["classes"] if name != found["reference_class"]]
    if others:
        compared = f"class {others[0]!r}" if len(others) == 1 else "each class"
        effect = f"the log-odds of {compared} against class {found['reference_class']!r}"
    else:
        effect = str(found["label"])
    sentences = [f"An estimate is the change in {effect} for one unit of its term."]
    if len(others) == 1:
        sentences.append(f"Odds ratios are for {others[0]!r}; --positive names the event.")
    if levels := found["reference_levels"]:
        sentences.append(f"Categories are compared with {', '.join(map('='.join, levels.items()))}.")
    if found["ridge"]:
        sentences.append("The penalty shrinks the estimates, so intervals and p-values are only a guide.")
    return sentences


def _number(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1e300 else "∞"


def _interval(ends: Sequence[float]) -> str:
    return " to ".join(map(_number, ends))


def coefficients_text(summary: Mapping[str, Any]) -> list[str]:
    titles, rows, caption = coefficient_table(summary)
    more = [f"and {len(rows) - MOST_SHOWN:,} more; see --json"] * (len(rows) > MOST_SHOWN)
    return ["", table(titles, rows[:MOST_SHOWN]), *more, textwrap.fill(caption, 100)]
