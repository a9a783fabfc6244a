"""The coefficients, tests and charts of `--method linear`, for the page and for the terminal."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.methods.linear.predictor import FAMILIES, INTERCEPT
from ppdm_mpi.outcomes.survival.baseline import Baseline
from ppdm_mpi.report import charts
from ppdm_mpi.report.axes import Axis, Scale, Tick
from ppdm_mpi.report.formats import number, percent, table

#: Longer tables are left to --json.
MOST_SHOWN = 100
#: Counts that scatter so many times as much as the model allows make its standard errors too small.
OVERDISPERSED = 1.5
#: The forest plot's axis reaches no further from 1 than this factor.
_WIDEST = 1e3

Summary = Mapping[str, Any]


class Listed(NamedTuple):
    titles: list[str]
    rows: list[list[str]]
    #: How to read it.
    caption: str


def coefficient_table(found: Summary) -> Listed:
    """From a model's summary. Where there are ratios, the interval is that of the ratio."""
    if encoded := found.get("target_encoded"):
        return Listed(
            ["term", "weight"],
            [[name, _number(each["estimate"])] for name, each in found["coefficients"].items()],
            f"These weights serve prediction, and are no estimates of effects: the levels of "
            f"{listing(encoded)} stand in the model as their mean outcomes, which hold part of the other "
            "terms' effects.",
        )
    key = FAMILIES[found["family"]][1]
    rows = [
        [
            name,
            _number(each["estimate"]),
            _number(each["std_error"]),
            *([_number(each[key])] if key else []),
            _interval(each[f"{key}_interval" if key else "interval"]),
            _p(each),
        ]
        for name, each in found["coefficients"].items()
    ]
    titles = ["term", "estimate", "std error", *([key.replace("_", " ")] if key else []), "95% interval", "p"]
    return Listed(titles, rows, " ".join(_caption(found)))


def _caption(found: Summary) -> list[str]:
    others = [name for name in found["classes"] if name != found["reference_class"]]
    if others:
        compared = f"class {others[0]!r}" if len(others) == 1 else "each class"
        effect = f"the log-odds of {compared} against class {found['reference_class']!r}"
    else:
        logarithms = {"cox": "the log hazard", "poisson": f"the log rate of {found['label']}"}
        effect = logarithms.get(found["family"], str(found["label"]))
    sentences = [f"An estimate is the change in {effect} for one unit of its term."]
    if len(others) == 1:
        sentences.append(f"Odds ratios are for {others[0]!r}; --positive names the event.")
    if "events" in found:
        sentences.append(
            f"{found['events']:,} rows had the event, {found['label']} = {found['event']!r}. Each site has a "
            "baseline hazard of its own, and ties follow Efron's rule."
        )
    if levels := found["reference_levels"]:
        sentences.append(f"Categories are compared with {', '.join(map('='.join, levels.items()))}.")
    if aliased := found.get("aliased"):
        sentences.append(f"Left out as collinear with earlier terms: {listing(aliased, MOST_SHOWN)}.")
    for name, knots in found.get("knots", {}).items():
        sentences.append(f"{name} has knots at {', '.join(map(_number, knots))}.")
    if found["ridge"]:
        sentences.append("The penalty shrinks the estimates, so intervals and p-values are only a guide.")
    if found["robust"]:
        sentences.append("The standard errors are robust.")
    elif found.get("dispersion", 0) > OVERDISPERSED:
        sentences.append(
            f"The counts' variance is {found['dispersion']:.1f} times the model's, so the standard errors "
            "are too small without --robust or --group."
        )
    elif found["weights"] is not None:
        sentences.append("Sampling or propensity weights need --robust or --group.")
    return sentences


def tests_of_terms(found: Summary) -> Listed | None:
    """The tests of whole terms, if they say more than the coefficients do."""
    tests, trends = found["term_tests"], found.get("proportional_hazards")
    if not trends and all(test["degrees"] == 1 for test in tests.values()):
        return None
    titles, caption = (
        ["term", "coefficients", "joint p"],
        "Wald's test asks if all of a term's coefficients are 0.",
    )
    rows = [[term, str(test["degrees"]), _p(test)] for term, test in tests.items()]
    if trends:
        titles.append("proportional hazards p")
        rows = [[*row, _p(trends["terms"].get(row[0]))] for row in rows]
        rows.append(["(all)", str(trends["degrees"]), "", _p(trends)])
        caption += " A small p for proportional hazards says that the term's hazard ratio changes over time."
    return Listed(titles, rows, caption)


def ratio_plot(found: Summary) -> dict[str, Any] | None:
    """The ratios on a logarithmic axis. An interval that reaches beyond the axis ends at its edge."""
    key = FAMILIES[found["family"]][1]
    # The coefficients of a spline mean nothing one by one.
    hidden = [INTERCEPT, *(f"{name}[" for name in found.get("knots", ()))]
    slopes = {
        name: each for name, each in found["coefficients"].items() if not any(h in name for h in hidden)
    }
    if not key or "target_encoded" in found or not 0 < len(slopes) <= charts.MOST_NAMED:
        return None
    logs = np.array([[each["estimate"], *each["interval"]] for each in slopes.values()])
    logs = logs.clip(-math.log(_WIDEST), math.log(_WIDEST))
    margin = max(float(np.ptp([0, *logs.flat])), 1e-6) / 20
    scale = Scale(min(logs.min(), 0) - margin, max(logs.max(), 0) + margin, margin)
    # Each tick is the roundest ratio near an even step from 1.
    step, ticks = (scale.high - scale.low) / 5, {}
    for at in step * np.arange(math.ceil(scale.low / step), math.floor(scale.high / step) + 1):
        near = (float(f"{math.exp(at):.{digits}g}") for digits in range(1, 17))
        ratio = next(each for each in near if abs(math.log(each) - at) < step / 5)
        ticks[scale.across(math.log(ratio))] = number(ratio, 12)
    title = key.replace("_", " ").capitalize()
    texts = [
        f"{name}: {_number(each[key])} ({_interval(each[f'{key}_interval'])})"
        for name, each in slopes.items()
    ]
    return {
        "title": title,
        "x": Axis(f"{title}, with its 95% interval", [Tick(*t) for t in ticks.items() if 0 <= t[0] <= 100]),
        "y": Axis.of_names("", list(slopes), charts.MOST_NAMED),
        "one": scale.across(0),
        "lines": [(text, *map(scale.across, row)) for text, row in zip(texts, logs.tolist(), strict=True)],
    }


def survival_curve(found: Summary) -> charts.Curve | None:
    """That of the average row."""
    if "baseline" not in found:
        return None
    baseline = Baseline.from_json(found["baseline"])
    at = np.union1d(baseline.starts, np.linspace(0, baseline.horizon, 50))
    across, up = Scale.around([0, baseline.horizon], 1e-12), Scale(0, 1, 0.25)
    shares = zip(at, baseline.survival(np.zeros(1), at)[0], strict=True)
    return charts.Curve(
        across.axis(str(found["time"]), across.label),
        up.axis("Without the event", lambda share: percent(share, 0), upright=True),
        " ".join(f"{across.across(time):.2f},{up.down(share):.2f}" for time, share in shares),
    )


def sections(found: Summary) -> dict[str, Any]:
    """What templates/coefficients.html shows."""
    tables = {"coefficients": coefficient_table(found), "tests": tests_of_terms(found)}
    return tables | {"ratios": ratio_plot(found), "survival": survival_curve(found)}


def _p(test: Summary | None) -> str:
    return "" if test is None else "<0.001" if test["p_value"] < 0.001 else f"{test['p_value']:.3f}"


def _number(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1e300 else "∞"


def _interval(ends: Sequence[float]) -> str:
    return " to ".join(map(_number, ends))


def coefficients_text(summary: Summary) -> list[str]:
    lines = []
    for titles, rows, caption in filter(None, [coefficient_table(summary), tests_of_terms(summary)]):
        more = [f"and {len(rows) - MOST_SHOWN:,} more; see --json"] * (len(rows) > MOST_SHOWN)
        lines += ["", table(titles, rows[:MOST_SHOWN]), *more, textwrap.fill(caption, 100)]
    return lines
