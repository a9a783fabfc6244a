"""Lone flags, classes, values and levels, in linear fits, the label check, `stats` and reports."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.disclosure import column_channels, studies
from benchmarks.disclosure.findings import Finding, judged, table
from benchmarks.disclosure.solving import leverages
from benchmarks.disclosure.studies import Study
from benchmarks.disclosure.watching import Seen, run_options, watch_training, watching, written
from ppdm_mpi import api
from ppdm_mpi.methods.linear.likelihood import Derivatives
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.symmetric import unpacked

LONE_VALUE = 137.25
#: The label check clips standardised values here.
_CLIP = 4.0
_OWN_ROWS = 5


def measure(limited: bool, quick: bool) -> list[dict[str, Any]]:
    found = defaultdict(list)
    for name in ["iris"] if quick else studies.TABLES:
        for sites in (4,) if quick else (2, 4):
            for seed in range(3 if limited and not quick else 1):
                for channel, finding in _channels(studies.dealt(name, sites, seed), limited):
                    found[channel, f"{name}, {sites} sites"].append(finding)
    return table(found)


def _channels(study: Study, limited: bool) -> Iterator[tuple[str, Finding]]:
    def linear(study: Study) -> Seen:
        return watch_training(study, limited, method="linear", ridge=1e-4)

    flagged = linear(_with_flag(study))
    yield "linear: a flag of one row", _flag(flagged)
    yield "label check: a lone value", _label_check(flagged)
    yield "linear: a class of one row", _class(linear(studies.with_rare_class(study, 1)))
    two_classes = study.changed(lambda rows: np.column_stack([rows[:, :-1], rows[:, -1] == 1]))
    paired = studies.with_column(studies.with_column(two_classes, slice(10)), slice(9, 19))
    yield "linear: two flags that share a row", _shared_row(linear(paired))
    copied = studies.with_column(studies.with_column(two_classes, slice(10)), slice(11))
    yield "linear: two flags that differ in a row", _differing_row(linear(copied))
    yield from _described(study, limited)


def _with_flag(study: Study, value: float = 1.0) -> Study:
    """One row elsewhere has the value. So have five of the watched site's, which --min-rows finds enough."""
    study = studies.with_column(study, slice(1), value)
    study.sites[0][:_OWN_ROWS, -2] = value
    return study


def _standardised(seen: Seen) -> tuple[Floats, Floats, Any]:
    """The means and deviations of all features, and those that have a coefficient."""
    means = np.concatenate([column.fill for column in seen.model.schema.columns])
    return means, seen.model.predictor.deviations, seen.model.predictor.terms


def _raw(seen: Seen, sums: Floats) -> Floats:
    """The mean rows that these weighted sums of (1, z) come from."""
    (means, deviations, terms), sums = _standardised(seen), sums[np.abs(sums[:, 0]) > 1e-9]
    rows = np.tile(means, (len(sums), 1))
    rows[:, terms] += deviations[terms] * sums[:, 1:] / sums[:, :1]
    return rows


def _steps(seen: Seen) -> tuple[list[Derivatives], list[Derivatives], Floats]:
    """Each Newton step's total and the other sites' part, and the map from (1, z) to (1, x)."""
    means, deviations, terms = _standardised(seen)
    size, sums = (1 + len(terms)) * (len(seen.model.schema.classes) - 1), seen.sums["Newton sums"]
    to_raw = np.diag(np.r_[1, deviations[terms]])
    to_raw[1:, 0] = means[terms]
    totals, others = (
        [Derivatives.unpacked(part, size) for part in parts]
        for parts in zip(*((each.total, each.others) for each in sums), strict=True)
    )
    return totals, others, to_raw


def _flag(seen: Seen) -> Finding:
    """The first Hessian is a multiple of Σ zzᵀ, whose row for a flag is the sum of the flagged rows."""
    (_, others, to_raw), (means, deviations, terms) = _steps(seen), _standardised(seen)
    products, rows = others[0].hessian[: len(to_raw), : len(to_raw)], seen.study.candidates
    Z = np.column_stack(
        [np.ones(len(rows)), np.nan_to_num((seen.read(rows)[:, terms] - means[terms]) / deviations[terms])]
    )
    return judged(seen.study, _raw(seen, to_raw[1:] @ products), {"leverage": -leverages(products, Z)})


def _differing_row(seen: Seen) -> Finding:
    """The difference of the flags' rows of the first Hessian is the one row in which they differ."""
    (_, others, to_raw), (means, _, terms) = _steps(seen), _standardised(seen)
    if len(means) < seen.study.members.shape[1] - 1 or terms[-1] < len(means) - 1:
        return judged(seen.study, [], {})
    return judged(seen.study, _raw(seen, np.diff(to_raw[-2:], axis=0) @ others[0].hessian), {})


def _class(seen: Seen) -> Finding:
    """The first gradient holds each class's sum of rows."""
    (totals, _, to_raw), counts = _steps(seen), seen.model.trained.class_counts
    sums = -totals[0].gradient.reshape(-1, len(to_raw))
    sums[:, 0] += counts.sum() / len(counts)
    return judged(seen.study, _raw(seen, sums), {})


def _shared_row(seen: Seen) -> Finding:
    """The flags' cell of each Hessian is p(1 - p) of their one row, which gives its score at that step."""
    (_, others, to_raw), (means, deviations, terms) = _steps(seen), _standardised(seen)
    if terms[-2:].tolist() != [len(means) - 2, len(means) - 1]:
        return judged(seen.study, [], {})
    B = np.array([np.ravel(step) for step in seen.broadcasts["Newton steps"]])
    cells = np.array([to_raw[-2] @ each.hessian @ to_raw[-1] for each in others[1:]])
    scores = 2 * np.arccosh(np.maximum(0.5 / np.sqrt(cells.clip(1e-300)), 1))
    flags = (1 - means[-2:]) / deviations[-2:]
    known = B[:, 0] + B[:, -2:] @ flags
    solved = [np.linalg.lstsq(B[:, 1:-2], sign * scores - known, None)[0] for sign in (1, -1)]
    return judged(seen.study, _raw(seen, np.array([np.r_[1, z, flags] for z in solved])), {})


def _label_check(seen: Seen) -> Finding:
    """The covariances with a lone value are its row, less its site's mean, which is taken as known."""
    (means, deviations, _), site, guesses = _standardised(seen), seen.study.sites[-1][:, :-1], []
    for each in seen.sums["label check covariances"]:
        products, d = unpacked(each.others[:-2]), len(means)
        height = np.ptp(np.clip((np.arange(2) - means[-1]) / (deviations[-1] or 1), -_CLIP, _CLIP)) * (
            1 - 1 / len(site)
        )
        for j in np.flatnonzero(products.diagonal() > 0) if len(products) >= d else ():
            others = site.mean(axis=0) + deviations * height * products[j, :d] / products[j, j]
            guesses.append(np.r_[others[:-1], 1])
    return judged(seen.study, guesses, {})


def _described(study: Study, limited: bool) -> Iterator[tuple[str, Finding]]:
    """Here it is a row's one value that counts as recovered."""
    seen, options = Seen(study), run_options(study, limited)
    with written(study) as (_, sources), watching(seen):
        api.stats(sources, options)
    if limited:  # otherwise the quantiles are exact, and there are no histograms
        yield "stats: histograms", next(column_channels.histograms(seen))

    def found(is_shown: bool) -> Finding:
        return Finding(1, int(is_shown), {}, np.inf)

    name, rows = f"x{study.members.shape[1] - 1}", sum(map(len, study.sites))
    with written(studies.with_column(study, slice(1), LONE_VALUE)) as (_, sources):
        column = api.stats(sources, options).columns[name]
    yield "stats: a lone value", found(bool(np.isclose((column["mean"] or 0) * rows, LONE_VALUE)))

    rare = studies.with_rare_class(study, 1)
    with written(rare) as (folder, sources):
        api.train(sources, folder / "model.h5", api.Settings(method="linear", ridge=0.01), options)
        api.report(folder / "model.h5", folder / "report.html")
        words = " ".join(re.sub("<[^>]*>", " ", (folder / "report.html").read_text()).split())
    classes = words.partition("Class Rows")[2].partition("Commonest mistakes")[0]
    yield "the report: a class of one row", found(f" {rare.sites[-1][0, -1]:.0f} 1 " in classes)

    levels = _with_flag(study, 2)
    for site in levels.sites:
        site[_OWN_ROWS::2, -2] = 1
    with written(levels, "level%d") as (_, sources):
        counts = api.stats(sources, options).columns[name]["categories"]
    yield "stats: a lone level", found(counts.get("level2") == _OWN_ROWS + 1)
