"""The result of `stats` as the first table of a paper, for the page, for CSV and for the terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ppdm_mpi.report.formats import DASH, fixed, p_value, percent
from ppdm_mpi.study.describing.numbers import is_flag

Described = Mapping[str, Any]


class TableOne(NamedTuple):
    titles: list[str]
    #: Each begins with its column's name, if it is that column's first, and with what it counts or measures.
    rows: list[list[str]]
    #: How to read it.
    notes: list[str]


def table_one(found: Mapping[str, Any]) -> TableOne:
    groups = found.get("groups") or {}
    parts = [_columns(part) for part in (found, *groups.values())]
    compared = ["SMD", "p", "Test"] * bool(groups)
    rows = [["Rows", "", *(f"{part['rows']:,}" for part in (found, *groups.values())), *[""] * len(compared)]]
    for name, overall in parts[0].items():
        if name == found.get("by"):
            continue
        if not groups and overall.get("std"):
            n = overall["count"]
            overall = {**overall, "std": overall["std"] * math.sqrt(n / (n - 1))}
        within = [part.get(name) for part in parts[1:]]
        lines = list(_lines(overall, within, (found.get("merged") or {}).get(name, {})))
        for place, line in enumerate(lines):
            verdict = _verdict(found, name) if groups and not place else [""] * len(compared)
            rows.append(["" if place else name, *line, *verdict])
    titles = ["", "", "All", *(f"{found['by']} = {group}" for group in groups), *compared]
    return TableOne(titles, rows, list(_notes(found, rows)))


def _columns(part: Mapping[str, Any]) -> dict[str, Described]:
    label = {"count": part["rows"], "missing": 0, "categories": part["classes"]}
    return part["columns"] | ({part["label"]: label} if part["classes"] else {})


def _lines(
    overall: Described, within: Sequence[Described | None], merged: Mapping[str, Sequence[str]]
) -> Iterator[list[str]]:
    """A column that no model could use has no figures `within` groups."""

    def line(title: str, cell: Any) -> list[str]:
        return [title, *(DASH if each is None else cell(each) for each in (overall, *within))]

    if "categories" in overall:
        counts = overall["categories"]
        titles = list((next(iter(within), None) or overall)["categories"])
        overall = {**overall, "categories": {t: sum(map(counts.get, merged.get(t, [t]))) for t in titles}}
        for title in titles:
            further = ", with rarer values" * (overall.get("holds_rare") in merged.get(title, [title]))
            yield line(f"{title}{further}", lambda c, title=title: _share(c["categories"][title], c["count"]))
    elif is_flag(overall):
        yield line("1", lambda c: _share(c["mean"] and round(c["mean"] * c["count"]), c["count"]))
    else:
        spread = overall["std"] or abs(overall["mean"] or 1)
        digits = max(int(spread < 100), 1 - math.floor(math.log10(spread)))
        yield line("mean (SD)", lambda c: _with(digits, "{} ({})", c["mean"], c["std"]))
        quartiles = ("0.5", "0.25", "0.75")
        yield line(
            "median [Q1, Q3]", lambda c: _with(digits, "{} [{}, {}]", *map(c["quantiles"].get, quartiles))
        )
    if overall["missing"]:
        yield line("missing", lambda c: _share(c["missing"], c["count"] + c["missing"]))


def _share(part: float | None, whole: int) -> str:
    return DASH if part is None or not whole else f"{int(part):,} ({percent(part / whole)})"


def _with(digits: int, form: str, *values: float | None) -> str:
    return DASH if values[0] is None else form.format(*(fixed(value, digits) for value in values))


def _verdict(found: Mapping[str, Any], name: str) -> list[str]:
    test = found["tests"].get(name) or {}
    return [fixed(found["smd"].get(name), 2), p_value(test.get("p_value")), test.get("test", "")]


def _notes(found: Mapping[str, Any], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield "A category's percentage is of the rows that have a value. SD is the sample deviation."
    if found.get("groups"):
        pairs = ", averaged over all pairs of groups" * (len(found["groups"]) > 2)
        yield f"SMD is the standardised difference{pairs}. Rows without a group are left out."
    if not found["exact_quantiles"]:
        yield "Medians and quartiles come from histograms, and may be a few rows from the pooled ones."
    if found.get("merged"):
        yield "Categories joined by | had too few rows apart."
    if any(DASH in cell for row in rows for cell in row[2:]):
        yield "A dash is a figure with too few rows behind it, or one that would give such a figure away."
