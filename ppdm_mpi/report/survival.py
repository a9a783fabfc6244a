"""The survival curves of `stats` in words and figures, for the page and for the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdm_mpi.report.formats import DASH, number, p_value
from ppdm_mpi.report.steps import StepCurve, Steps, steps

TITLES = ["", "rows", "events", "median time"]


def survival_rows(found: Mapping[str, Any]) -> list[list[str]]:
    return [
        [_name(found, group), f"{curve['at_risk'][0]:,}", f"{curve['all_events']:,}", number(curve["median"])]
        if curve
        else [_name(found, group), *[DASH] * 3]
        for group, curve in found["curves"].items()
    ]


def log_rank_text(found: Mapping[str, Any]) -> str:
    if not (test := found["log_rank"]):
        return ""
    if test["statistic"] is None:
        return "There is no log-rank test: too few events lie at sites that have more than one group."
    p = p_value(test["p_value"])
    verdict = f"p{p}" if p[0] == "<" else f"p={p}"
    return f"Log-rank test, stratified by site: χ²({test['df']})={test['statistic']:.2f}, {verdict}."


def survival_chart(found: Mapping[str, Any]) -> Steps | None:
    curves = [
        StepCurve(
            _name(found, group), *(curve[key] for key in ("time", "survival", "lower", "upper", "at_risk"))
        )
        for group, curve in found["curves"].items()
        if curve and len(curve["time"]) > 1
    ]
    return steps(curves, found["time"]) if curves else None


def _name(found: Mapping[str, Any], group: str) -> str:
    return f"{found['by']} = {group}" if found.get("by") else group
