"""Table 1: each column within each group, and how the groups differ.

All sites learn each group's counts, moments and histograms, but for what `small_cells` merges or withholds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.describing import comparisons
from ppdm_mpi.study.describing.groups import Groups
from ppdm_mpi.study.describing.numbers import describe_numbers, is_flag
from ppdm_mpi.study.describing.small_cells import cells_in, merge_levels, withheld_groups

GROUP_COUNTS = Release(
    "counts by group",
    "All sites learned, for each group of --by, its rows, each column's gaps and common categories, and the "
    "same moments and histograms as for all rows. Small cells were merged or withheld first.",
)

#: A column's figures, as `describe` gives them.
Described = dict[str, Any]


async def by_group(
    fed: Federation, groups: Groups, cells: Mapping[str, Floats], overall: Mapping[str, Described]
) -> dict[str, Any]:
    """The `groups`, the levels that were `merged`, and each column's `smd` and `tests`.

    `cells` holds this site's number or level's code in each row, and NaN for a gap. `overall` describes the
    same columns over all groups.
    """
    members = [groups.codes == code for code in range(len(groups.names))]
    present = [[rows.sum(), *(np.isfinite(x[rows]).sum() for x in cells.values())] for rows in members]
    totals = await fed.sum_counts(GROUP_COUNTS, present)
    found: dict[str, list[Described]] = {
        name: [{"count": int(n), "missing": int(size - n)} for size, n in totals[:, [0, at]]]
        for at, name in enumerate(cells, 1)
    }
    levels = {name: overall[name]["categories"] for name in cells if "categories" in overall[name]}
    numbers = [name for name in cells if name not in levels]

    by_level = [np.array([_counts(cells[c][rows], len(levels[c])) for rows in members]) for c in levels]
    lines = await merge_levels(fed, by_level, [list(counts.values()) for counts in levels.values()])
    own = dict(zip(levels, map(cells_in, by_level, lines), strict=True))
    fewest = limits.fewest_rows(fed)
    own |= {c: np.array([_kinds(cells[c][rows], overall[c], fewest) for rows in members]) for c in numbers}
    withheld = dict(zip(own, await withheld_groups(fed, list(own.values()), totals[:, 0]), strict=True))

    merged: dict[str, dict[str, list[str]]] = {}
    shown = [(own[name] * ~withheld[name][:, None]).ravel() for name in levels]
    summed = iter((await fed.sum_counts(GROUP_COUNTS, np.concatenate([*shown, np.arange(0)]))).tolist())
    for name, joined in zip(levels, lines, strict=True):
        parts = [np.array(list(levels[name]), object)[line].tolist() for line in joined]
        titles = [" | ".join(part) for part in parts]
        if len(parts) < len(levels[name]):
            merged[name] = {title: part for title, part in zip(titles, parts, strict=True) if len(part) > 1}
        for figures, hidden in zip(found[name], withheld[name], strict=True):
            counts = {title: next(summed) for title in titles}
            figures["categories"] = dict.fromkeys(titles) if hidden else counts

    for code, rows in enumerate(members if numbers else ()):
        X = np.column_stack([np.where(withheld[name][code], np.nan, cells[name][rows]) for name in numbers])
        described = await describe_numbers(fed, X, await column_moments(fed, X), for_table=True)
        for name, figures in zip(numbers, described, strict=True):
            found[name][code] |= figures

    compared = {name: _compared(found[name], overall[name]) for name in cells}
    return {
        "groups": {
            group: {"rows": int(totals[code, 0]), "columns": {name: found[name][code] for name in cells}}
            for code, group in enumerate(groups.names)
        },
        "merged": merged,
        "smd": {name: smd for name, (smd, _) in compared.items()},
        "tests": {name: test for name, (_, test) in compared.items()},
    }


def _counts(codes: Floats, levels: int) -> Ints:
    return np.bincount(codes[np.isfinite(codes)].astype(np.int64), minlength=levels)


def _kinds(numbers: Floats, overall: Described, fewest: int) -> Ints:
    """The rows of each kind of value that a sum would show if they were few."""
    if is_flag(overall):
        return np.array([np.count_nonzero(numbers == value) for value in (0, 1)])
    return limits.count_unusual(numbers[:, None], np.arange(1), fewest)[:, 0]


def _compared(groups: list[Described], overall: Described) -> tuple[float | None, dict[str, Any] | None]:
    """The standardised difference and the test of the groups with values. None if any is withheld."""
    groups = [each for each in groups if each["count"]]
    coded = "categories" in overall
    rows = [list(g["categories"].values()) if coded else [g["count"], g["mean"], g["std"]] for g in groups]
    if len(rows) < 2 or any(None in row for row in rows):
        return None, None
    if coded:
        counts = np.array(rows)
        smd, test = comparisons.difference_of_shares(counts), comparisons.compare_shares(counts)
    else:
        n, means, deviations = np.transpose(rows)
        smd = comparisons.difference_of_means(means, deviations)
        if is_flag(overall):
            test = comparisons.compare_shares(np.rint([n * means, n - n * means]).T.astype(np.int64))
        else:
            test = comparisons.compare_means(n, means, deviations)
    return smd if math.isfinite(smd) else None, test._asdict() if math.isfinite(test.statistic) else None
