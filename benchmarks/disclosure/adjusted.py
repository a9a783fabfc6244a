"""Thin cells, weights, `site` and Cox's model, on the first columns of each table with outcomes made up."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.disclosure import studies
from benchmarks.disclosure.findings import Finding, judged, table
from benchmarks.disclosure.solving import leverages
from benchmarks.disclosure.studies import Study
from benchmarks.disclosure.watching import Seen, watching
from ppdm_mpi import CoxRegressor, InputError, LinearRegressor, PpdmWarning
from ppdm_mpi.methods.linear.likelihood import Derivatives
from ppdm_mpi.numerics.arrays import Floats

NAMES = ["x0", "x1", "x2", "x3"]
TERMS = " + ".join(NAMES)


def measure(limited: bool, quick: bool) -> list[dict[str, Any]]:
    found = defaultdict(list)
    for name in ["wine"] if quick else [name for name in studies.TABLES if name != "hospitals"]:
        for sites in (2,) if quick else (2, 4):
            for seed in range(3 if limited and not quick else 1):
                study = studies.dealt(name, sites, seed).changed(_with_follow_up)
                for channel, finding in _channels(study, limited):
                    found[channel, f"{name}, {sites} sites"].append(finding)
    return table(found)


def _with_follow_up(rows: Floats) -> Floats:
    """The label is a time that follows the first column, and is negative where it is censored."""
    rng, first = np.random.default_rng(len(rows)), rows[:, 0]
    event, end = (
        rng.exponential(np.exp((first.mean() - first) / first.std() / 2)),
        rng.uniform(0, 3, len(rows)),
    )
    return np.column_stack([rows[:, : len(NAMES)], np.where(event < end, event, -end)])


class Fit(NamedTuple):
    """What the watched site holds, in the data's units. Without an intercept, sums are about the means."""

    model: Any
    names: list[str]
    #: The other sites' first gradient and last Hessian, all sites' last Hessian, and the others' first.
    gradient: Floats
    others: Floats
    total: Floats
    first_hessian: Floats

    def mean_row(self, name: str) -> Floats:
        """Of the rows elsewhere that have this flag."""
        sums = self.others[self.names.index(name)] if name in self.names else np.zeros(len(self.names))
        return sums[1 : 1 + len(NAMES)] / sums[0] if sums[0] > 1e-6 else np.full(len(NAMES), np.inf)


def _fit(study: Study, limited: bool, kind: Any, columns: dict[str, Floats], **settings: Any) -> Fit | None:
    """None if the run is refused."""
    rows, seen = np.vstack(study.sites), Seen(study)
    X, y = pd.DataFrame(rows[:, :-1], columns=NAMES).assign(**columns), rows[:, -1]
    estimator = kind(allow_row_sharing=not limited, ridge=1e-6, accept=[*X, "rows"], **settings)
    sites = np.repeat(np.arange(len(study.sites)), list(map(len, study.sites)))
    with watching(seen), warnings.catch_warnings():
        warnings.simplefilter("ignore", PpdmWarning)
        try:
            model = estimator.fit(X, np.c_[abs(y), y > 0] if kind is CoxRegressor else y, sites)
        except InputError as error:
            if "allow_row_sharing" not in error.cause:
                raise
            return None
    predictor, first = model._model.predictor, int(kind is CoxRegressor)
    # All sites were told the means of the rows that took part, which come first.
    encoded = model._rows(X)
    values = np.vstack([_columns(predictor, encoded[sites == s], s) for s in range(len(study.sites))])
    to_raw = np.diag(np.r_[1, predictor.deviations[predictor.terms]])
    to_raw[1:, 0] = values[: model.summary_["rows"], predictor.terms].mean(axis=0)
    to_raw, sums = to_raw[first:, first:], seen.sums["Newton sums"]
    start, last, total = (
        Derivatives.unpacked(part, len(to_raw)) for part in (sums[0].others, sums[-1].others, sums[-1].total)
    )
    hessians = (to_raw @ each.hessian @ to_raw.T for each in (last, total, start))
    return Fit(model, list(model.coefficients_), to_raw @ start.gradient, *hessians)


def _columns(predictor: Any, X: Floats, site: int) -> Floats:
    return predictor.design.values(X, site) if predictor.design else X


def _channels(study: Study, limited: bool) -> Iterator[tuple[str, Finding]]:
    rows = np.vstack(study.sites)
    back = np.arange(len(rows))[::-1]

    flags = {"a": 1.0 * (back < 10), "b": 1.0 * ((back >= 9) & (back < 19))}
    fit = _fit(study, limited, LinearRegressor, flags, formula=f"{TERMS} + a * b")
    yield "formula: a cell of one row", judged(study, [fit.mean_row("a:b")] if fit else [], {})

    fit = _fit(study, limited, LinearRegressor, {"w": 1.0 + (back == 0)}, weights="w")
    surplus = fit and fit.total[0, 1:] * (1 + 1 / len(rows)) - rows[:, :-1].sum(axis=0)
    yield "weights: one that stands out", judged(study, [surplus] if fit else [], {})

    for size, channel in (1, "`site`: a site of one row"), (20, "`site`: the smallest site that it takes"):
        *large, before, last = study.sites
        small = replace(study, sites=[*large, np.vstack([before, last[size:]]), last[:size]])
        fit = _fit(small, limited, LinearRegressor, {}, formula=f"{TERMS} + site")
        mean, tests = fit.mean_row(f"site={len(study.sites) - 1}") if fit else np.full(len(NAMES), np.inf), {}
        if size > 1 and np.isfinite(mean).all():
            tested, centre = np.vstack([last[:size], study.outsiders])[:, :-1], rows[:, :-1].mean(axis=0)
            tests = {"nearness": (tested - centre) @ np.linalg.solve(np.cov(rows[:, :-1].T), mean - centre)}
        yield channel, judged(small, [mean], tests, last[:size])
    yield from _survival(study, limited)


def _survival(study: Study, limited: bool) -> Iterator[tuple[str, Finding]]:
    """A site's mean is taken as known."""
    if fit := _fit(study, limited, CoxRegressor, {}):
        X, y = study.candidates[:, :-1], study.candidates[:, -1]
        centred, risks = X - np.vstack(study.sites)[:, :-1].mean(axis=0), fit.model.predict(X)
        baseline = fit.model._model.predictor.baseline
        expected = baseline.cumulative(abs(y)) * np.exp(risks)
        residuals, hazards = (y > 0) - expected, baseline.hazards[baseline.starts.searchsorted(abs(y)) - 1]
        tests = {
            "leverage": -leverages(fit.others, centred),
            "likelihood": (y > 0) * (np.log(hazards) + risks) - expected,
            "gradient": -residuals * (centred @ np.linalg.solve(fit.others, fit.gradient)),
        }
        yield "Cox: Newton sums and baseline", judged(study, None, tests)

    lone = study.changed(np.copy)
    for site in lone.sites[1:]:
        site[:, -1] = -abs(site[:, -1])
    last = lone.sites[-1]
    last[-1, -1] = 1e-6
    fit = _fit(lone, limited, CoxRegressor, {})
    guesses = [last[:, :-1].mean(axis=0) - fit.gradient] if fit else []
    yield "Cox: a lone event", judged(lone, guesses, {})

    # Of ten flagged rows, nine are censored before any event.
    flagged = study.changed(np.copy)
    last, back = flagged.sites[-1], np.arange(sum(map(len, study.sites)))[::-1]
    last[-10:, -1] = [*np.linspace(-1e-7, -1e-8, 9), 1e-6]
    fit, guesses = _fit(flagged, limited, CoxRegressor, {"flag": 1.0 * (back < 10)}), []
    if fit and "flag" in fit.names:
        at_risk, sums = np.vstack([last[:-10], last[-1:]])[:, :-1], fit.first_hessian[-1]
        guesses = [at_risk.mean(axis=0) + (1 - 1 / len(at_risk)) * sums[:-1] / sums[-1]]
    yield "Cox: a flag of one row at risk", judged(flagged, guesses, {})
