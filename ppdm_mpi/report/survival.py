"""The survival curves of `stats` in words and figures, for the page and for the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdm_mpi.report.formats import DASH, number, p_value
from ppdm_mpi.report.life_curves import LifeCurve, LifeCurves, life_curves

TITLES = ["", "rows", "events", "median time"]
_OF_A_CURVE = ("time", "survival", "lower", "upper", "at_risk", "at_risk_is_exact")


def survival_rows(found: Mapping[str, Any]) -> list[list[str]]:
    rows = []
    for group, curve in found["curves"].items():
        counts = [curve["at_risk"][0], curve["all_events"]] if curve else [None, None]
        cells = (DASH if count is None else f"{count:,}" for count in counts)
        rows.append([_name(found, group), *cells, number(curve["median"]) if curve else DASH])
    return rows


def log_rank_text(found: Mapping[str, Any]) -> str:
    if not (test := found["log_rank"]):
        return ""
    if test["statistic"] is None:
        return "There is no log-rank test: too few events lie at sites that have more than one group."
    p = p_value(test["p_value"])
    verdict = f"p{p}" if p[0] == "<" else f"p={p}"
    return f"Log-rank test, stratified by site: χ²({test['df']})={test['statistic']:.2f}, {verdict}."


def survival_chart(found: Mapping[str, Any]) -> LifeCurves | None:
    curves = [
        LifeCurve(_name(found, group), *(curve[key] for key in _OF_A_CURVE))
        for group, curve in found["curves"].items()
        if curve and len(curve["time"]) > 1
    ]
    return life_curves(curves, found["time"]) if curves else None


def _name(found: Mapping[str, Any], group: str) -> str:
    return f"{found['by']} = {group}" if found.get("by") else group
