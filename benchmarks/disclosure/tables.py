"""The sums of Table 1 and of survival curves, and the differences between a study's analyses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.disclosure import column_channels, studies
from benchmarks.disclosure.findings import Finding, judged, table
from benchmarks.disclosure.studies import Study, dealt
from benchmarks.disclosure.watching import Seen, run_options, watching, written
from ppdm_mpi import api
from ppdm_mpi.errors import FederationError
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.study.describing import quantiles


def measure(limited: bool, quick: bool) -> list[dict[str, Any]]:
    found = defaultdict(list)
    for seed in range(3 if limited and not quick else 1):
        for name in ["wine"] if quick else studies.TABLES:
            study = dealt(name, 4, seed)
            for channel, finding in table_one(study, limited):
                found[channel, name].append(finding)
            found["Table 1: a small cell", name].append(small_cell(study, limited))
            found["two filters", f"{name}, one row apart"].append(difference(study, limited, 1, 2))
            found["three filters", f"{name}, one row apart"].append(difference(study, limited, 1, 3))
            if limited:
                found["two filters, the nearest allowed", name].append(nearest_allowed(study))
        for sites, rows in [(4, 50)] if quick else [(2, 40), (4, 50), (12, 15), (4, 250)]:
            found["survival curves", f"{sites} sites of {rows}"].append(curves(sites, rows, seed, limited))
    return table(found)


def _stats(study: Study, limited: bool) -> Any:
    with written(study) as (_, sources):
        columns = api.ColumnOptions(accept=_names(study))
        return api.stats(replace(sources, columns=columns), run_options(study, limited), by="label")


def _names(study: Study) -> list[str]:
    return [f"x{j}" for j in range(study.sites[0].shape[1] - 1)]


def table_one(study: Study, limited: bool) -> Iterator[tuple[str, Finding]]:
    """Whether a known record of a known group took part, from its group's means or histograms."""
    counted, inner = [], quantiles.column_histograms

    async def watched(fed: Any, X: Floats, *more: Any) -> Any:
        found = await inner(fed, X, *more)
        if fed.site.index == 0:
            own = {j: np.sort(X[:, j]).searchsorted(each.edges) for j, each in found.items()}
            counted.append({j: (each.edges, np.diff(each.below - own[j])) for j, each in found.items()})
        return found

    with mock.patch.object(quantiles, "column_histograms", watched):
        groups = _stats(study, limited).groups
    if counted:
        (finding,) = column_channels.histograms(Seen(study, histograms=counted[0]))
        yield "Table 1: histograms of all rows", finding
    for place, (level, group) in enumerate(groups.items(), 1):
        part = study.changed(lambda rows, level=level: rows[rows[:, -1] == float(level)])
        figures = np.array([[each["mean"], each["std"]] for each in group["columns"].values()], float)
        (means, deviations), own = figures.T, part.sites[0][:, :-1]
        if len(means) == own.shape[1] and len(part.members) and group["rows"] > len(own):
            others = (group["rows"] * means - own.sum(axis=0)) / (group["rows"] - len(own))
            yield "Table 1: group means", _by_distance(part, others, deviations, part.members, own)
        if counted and len(part.members):
            (finding,) = column_channels.histograms(Seen(part, histograms=counted[place]))
            yield "Table 1: group histograms", finding


@np.errstate(divide="ignore", invalid="ignore")
def _by_distance(study: Study, means: Floats, deviations: Floats, members: Floats, own: Floats) -> Finding:
    """A member lies nearer to the means, and draws them away from those of the site's `own` rows."""
    candidates = np.vstack([members, study.outsiders])[:, :-1]
    offsets = np.nan_to_num((candidates - means) / deviations, posinf=0, neginf=0)
    tests = {"near": -(offsets**2).sum(axis=1)}
    if len(own):
        pull = np.nan_to_num((means - own.mean(axis=0)) / deviations, posinf=0, neginf=0)
        tests["pull"] = offsets @ pull
    return judged(study, None, tests, members)


def small_cell(study: Study, limited: bool) -> Finding:
    """A dose that is common in one group, and that a single row of another has. Is that row's dose found?"""
    common = np.bincount(np.vstack(study.sites)[:, -1].astype(int)).argmax()
    study = study.changed(lambda rows: np.insert(rows, -1, (rows[:, -1] == common) * rows[:, 0], axis=1))
    lone = study.sites[-1][np.flatnonzero(study.sites[-1][:, -1] != common)[0]]
    lone[-2] = dose = 12.345
    groups = _stats(study, limited).groups.values()
    sums = [(each["mean"] or 0) * each["count"] for group in groups for each in group["columns"].values()]
    return Finding(1, int(np.isclose(sums, dose).any()), {}, np.inf)


def nearest_allowed(study: Study) -> Finding:
    """The fewest rows between two filters that are not refused, to within a fifth."""
    rows = 5
    most = max(map(len, study.sites[1:]))
    while not (finding := difference(study, True, rows, 2)).areas and rows < most:
        rows += rows // 5
    return finding


def difference(study: Study, limited: bool, rows: int, filters: int) -> Finding:
    """Filters on a further column, whose totals leave so many rows of the largest other site."""
    study = study.changed(lambda some: np.insert(some, -1, np.arange(len(some)) % 2 * 2.0, axis=1))
    place = 1 + int(np.argmax([len(site) for site in study.sites[1:]]))
    study.sites[place][:rows, -2] = 1
    *names, mark = _names(study)
    tests = [">= 0", "!= 1"] if filters == 2 else [">= 0", "< 1", "> 1"]
    entries = "".join(f'[[analysis]]\ncommand = "stats"\nwhere = "{mark} {test}"\n' for test in tests)
    members, found = study.sites[place][:rows], None
    with written(study) as (folder, sources), suppress(FederationError):
        (folder / "study.toml").write_text(
            f'no-label = true\naccept = {names}\ndrop = ["{mark}", "label"]\n{entries}'
        )
        found = api.run_study(folder / "study.toml", sources, folder / "out", run_options(study, limited))
    if found is None:
        return Finding(rows, 0, {}, np.inf)
    whole, *parts = (
        np.array(
            [[each[key] for each in result["columns"].values()] for key in ("mean", "count", "std")], float
        )
        for result in found["analyses"].values()
    )
    means = np.r_[(whole[0] * whole[1] - sum(part[0] * part[1] for part in parts)) / len(members), 1]
    alike = replace(study, held_back=[study.held_back[place]] * 2)
    finding = _by_distance(alike, means, np.r_[whole[2], np.inf], members, study.sites[0][:, :-1])
    return finding._replace(recovered=judged(study, [means], {}, members).recovered)


def curves(sites: int, rows: int, seed: int, limited: bool) -> Finding:
    """Made-up rows of a group, a time and an event. Here the site knows their distribution.

    An event or a censored row is recovered if it is the other sites' only one in its group and interval.
    """
    rng = np.random.default_rng(seed)

    def drawn(count: int) -> Floats:
        group, leaving = rng.integers(0, 2, count), rng.exponential(600, count)
        death = rng.exponential(300 + 200 * group)
        return np.column_stack([group, np.minimum(death, leaving), death < leaving])

    study = Study([drawn(rows) for _ in range(sites)], [drawn(2000)] * 2, seed)
    seen, columns = Seen(study), api.ColumnOptions(task="survival", time="x1", accept=["x0", "label"])
    with written(study) as (_, sources), watching(seen):
        found = api.stats(replace(sources, columns=columns), run_options(study, limited), by="x0")
    ends = max((curve["time"][1:] for curve in found.curves.values()), key=len)
    totals, counts = (summed := seen.sums["life table"][1]).total, summed.others

    def cells(some: Floats) -> Any:
        """A censored row whose cell is empty may have been counted in the next, or else in the last."""
        group, event, place = *some[:, [0, 2]].T.astype(np.int64), np.searchsorted(ends, some[:, 1])
        for code in range(2) if limited else ():
            filled, moved = np.flatnonzero(totals[code, 0]), (group == code) & (event == 0)
            place[moved] = filled[filled.searchsorted(place[moved]).clip(max=len(filled) - 1)]
        return np.ravel_multi_index((group, event, place), counts.shape)

    excess = counts.ravel() / np.bincount(cells(drawn(100_000)), minlength=counts.size).clip(1)
    finding = judged(study, None, {"full cells": excess[cells(study.candidates)]})
    return finding._replace(recovered=int((counts == 1).sum()))
