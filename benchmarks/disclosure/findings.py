"""Judging what a channel gave against the truth, which only this module compares it with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from benchmarks.disclosure.studies import Study
from ppdm_mpi.numerics.arrays import Floats

#: A row is recovered if a guess is within so many deviations of it in every column.
NEAR = 0.05


class Finding(NamedTuple):
    rows: int
    #: None if the channel is only tested for membership.
    recovered: int | None
    #: By test of membership, its AUC.
    areas: dict[str, float]
    #: The variance that chance alone gives each AUC.
    variance: float


def judged(
    study: Study,
    guesses: Sequence[Floats] | Floats | None,
    tests: Mapping[str, Floats],
    members: Floats | None = None,
) -> Finding:
    """`guesses` are rows in the data's units. Each test scores the members and then outsiders."""
    members = study.members if members is None else members
    recovered = None
    if guesses is not None:
        deviations = np.vstack(study.sites)[:, :-1].std(axis=0)
        errors = np.abs(np.reshape(guesses, (-1, 1, len(deviations))) - members[:, :-1])
        recovered = int((errors <= NEAR * deviations).all(axis=2).any(axis=0).sum())
    areas, variance, m = {}, np.inf, len(members)
    for name, scores in tests.items():
        if m and (n := len(scores) - m):
            areas[name] = float((rankdata(scores)[:m].mean() - (m + 1) / 2) / n)
            variance = (m + n + 1) / (12 * m * n)
    return Finding(m, recovered, areas, variance)


def table(found: Mapping[tuple[str, str], Sequence[Finding]]) -> list[dict[str, Any]]:
    """A row for each channel and case. Counts add up over the runs, and the best test gives the AUC."""
    rows = []
    for (channel, case), runs in found.items():
        by_test = defaultdict(list)
        for run in runs:
            for name, area in run.areas.items():
                by_test[name].append((area, 1 / run.variance))
        means = {
            name: float(np.average(*np.transpose(each)[:1], weights=np.transpose(each)[1]))
            for name, each in by_test.items()
        }
        counts = [run.recovered for run in runs if run.recovered is not None]
        rows.append(
            {
                "channel": channel,
                "case": case,
                "recovered": sum(counts) if counts else None,
                "rows": sum(run.rows for run in runs),
                "auc": max(means.values(), default=None),
                "auc_by_test": means,
                "auc_error": sum(1 / run.variance for run in runs) ** -0.5 if means else None,
            }
        )
    return rows
