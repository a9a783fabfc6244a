"""Whether a known record took part, from the counts and moments that come before any fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.disclosure.findings import Finding, judged
from benchmarks.disclosure.solving import leverages
from benchmarks.disclosure.watching import Seen
from ppdm_mpi.numerics import hashing
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.numerics.symmetric import unpacked
from ppdm_mpi.study.folds import DEALINGS


def histograms(seen: Seen) -> Iterator[Finding]:
    """An empty cell rules a record out, and cells that are fuller than their neighbours speak for it."""
    rows = seen.read(seen.study.candidates)
    empty, excess = np.zeros((2, len(rows)))
    for j, (edges, counts) in seen.histograms.items():
        padded = np.r_[0, counts, 0]
        cells = edges.searchsorted(rows[:, j], "right")
        present = ~np.isnan(rows[:, j])
        empty += present & (padded[cells] == 0)
        # What the two cells on either side lead one to expect.
        around, widths = (
            np.convolve(np.r_[0, each, 0], [1, 1, 0, 1, 1])[2:-2] for each in (counts, np.diff(edges))
        )
        expected = (around + 0.5) * np.r_[0, np.diff(edges), 0] / np.maximum(widths, 1e-300)
        excess += (
            present * np.log((padded + 0.1) / (np.clip(expected, padded / 4, 4 * padded + 1) + 0.1))[cells]
        )
    yield judged(seen.study, None, {"empty cells": -empty, "full cells": excess - 3 * empty})


def fold_sizes(seen: Seen) -> Iterator[Finding]:
    """Where a record's folds follow from a public hash, a member makes its own a little fuller."""
    rows = seen.study.candidates
    if len(seen.sums["fold sizes"]) < 3:
        return
    _, dealings = folds_of(seen)
    codes = np.zeros(len(rows), np.int64) if seen.study.numeric else seen.targets(rows).argmax(axis=1)
    counts = seen.sums["fold sizes"][-2].others.reshape(len(dealings), -1, seen.model.predictor.classes)
    shares = (counts + 0.1) / (counts.mean(axis=1, keepdims=True) + 0.1)
    scores = sum(np.log(each[folds, codes]) for each, folds in zip(shares, dealings, strict=True))
    yield judged(seen.study, None, {"full folds": np.asarray(scores)})


def folds_of(seen: Seen) -> tuple[Ints, Ints]:
    """Each candidate's fold in the dealing that was taken, and in all that were counted."""
    assert seen.hashed_by
    (scaler, order), rows = seen.hashed_by, seen.study.candidates
    if len(seen.sums["fold sizes"]) < 3:
        return np.zeros(len(rows), np.int64), np.zeros((1, len(rows)), np.int64)
    counted, taken = (each.total for each in seen.sums["fold sizes"][-2:])
    keys = hashing.row_keys(np.nan_to_num(scaler.apply(seen.read(rows))), hashing.scrambled(order.argsort()))
    count = np.uint64(taken.size // seen.model.predictor.classes)
    dealings = np.array(
        [hashing.scrambled(keys, seen.study.seed * DEALINGS + k) % count for k in range(len(counted))],
        np.int64,
    )
    return dealings[np.abs(counted - taken).sum(axis=1).argmin()], dealings


def class_moments(seen: Seen) -> Iterator[Finding]:
    """A member lies nearer to some class's mean, by the other sites' covariances or else their variances."""
    X = seen.mapped(seen.study.candidates)
    d, triangle = X.shape[1], X.shape[1] * (X.shape[1] + 1) // 2
    counts = seen.sums["values in each class"][-1].others.max(axis=1).clip(1)
    means = seen.sums["class means"][-1].others / counts[:, None]
    variances = [np.diag(each) for each in seen.sums["class variances"][-1].others / counts[:, None]]
    spreads = {"variances": variances}
    for summed in seen.sums["class covariances"][-1:]:
        if summed.total.size == triangle:
            spreads["covariances"] = [unpacked(summed.others) / counts.sum()] * len(counts)
        elif summed.total.size == triangle * len(counts):
            spreads["covariances"] = list(
                map(unpacked, summed.others.reshape(-1, triangle) / counts[:, None])
            )
    tests = {
        name: -np.min(
            [leverages(S + 1e-6 * np.eye(d), X - mean) for S, mean in zip(each, means, strict=True)], 0
        )
        for name, each in spreads.items()
    }
    yield judged(seen.study, None, tests)
