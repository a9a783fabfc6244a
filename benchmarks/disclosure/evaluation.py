"""What site 0 can read from `evaluate` and `validate`, if it knows the model and the other sites' features.

A label counts as recovered if what the site received points to it alone, and the model had predicted another.
The AUC is that of telling whether a known record, label included, was among the rows evaluated.
"""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.metrics import roc_auc_score

from ppdm_mpi import api
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes import bins, confusion
from ppdm_mpi.outcomes.classes import figures
from ppdm_mpi.outcomes.predictions import noise_for
from ppdm_mpi.study.model import load_model

#: The rows at each site, and how far the log-odds of the event are shifted.
STUDIES = {
    "four sites": ((104, 89, 16, 45), 0.0),
    "two sites": ((120, 120), 0.0),
    "a 10-row site": ((100, 10), 0.0),
    "a rare event": ((300, 300, 300), -4.0),
}


class Seen(NamedTuple):
    """What site 0 holds after a run."""

    #: By topic, each total and the site's own part of it.
    sums: dict[str, list[tuple[Any, Any]]]
    #: The event's histogram over all rows, and then over each subgroup's.
    histograms: list[bins.Histogram]

    def of_others(self, topic: str) -> Any:
        total, own = self.sums[topic][0]
        return total - own


def measure(limited: bool, quick: bool) -> list[dict[str, Any]]:
    """Each channel and case, over five simulated studies or `quick`ly over one."""
    options = api.RunOptions(alone=True, allow_row_sharing=not limited, on_warning=lambda text: None)
    with tempfile.TemporaryDirectory() as name:
        folder, seeds = Path(name), range(1 if quick else 5)
        found = [
            _mean([_histograms(folder, options, sizes, shift, seed, by) for seed in seeds])
            | {"channel": f"evaluate{' --by' * bool(by)}: histograms", "case": case}
            for case, (sizes, shift) in STUDIES.items()
            for by in ([None, "ward"] if case == "four sites" else [None])
        ]
        for channel, case, attack in (
            ("evaluate: confusion matrix", "one row predicted as an event", _confusion),
            ("evaluate: Brier score", "a 12-row site", _brier_score),
            ("evaluate: squared errors", "a 10-row site", _squared_errors),
            ("validate --folds sites", "a one-row site", _folds),
        ):
            found.append(
                _mean([attack(folder, options, seed) for seed in seeds]) | {"channel": channel, "case": case}
            )
    return found


def _mean(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Counts add up over the runs."""
    areas = [run["auc"] for run in runs if "auc" in run]
    counts = {key: int(sum(run[key] for run in runs)) for key in ("recovered", "rows")}
    return counts | {"auc": float(np.mean(areas)) if areas else None}


def _patients(rows: int, rng: np.random.Generator, shift: float = 0.0, numeric: bool = False) -> Floats:
    """Three measurements, a ward, and the outcome: an event, or a grade from 0 to 2."""
    X = rng.normal(size=(rows, 3))
    risk = X @ [1.2, -0.8, 0.5] + shift + rng.logistic(size=rows)
    return np.column_stack([X, rng.integers(3, size=rows), np.digitize(risk, [-1, 1] if numeric else [0])])


def _written(folder: Path, sites: Sequence[Floats]) -> api.Sources:
    paths = [folder / f"{site}.csv" for site in range(len(sites))]
    for path, rows in zip(paths, sites, strict=True):
        np.savetxt(path, rows, "%.17g", ",", header="a,b,c,ward,outcome", comments="")
    return api.Sources(paths)


def _trained(folder: Path, rng: np.random.Generator, shift: float = 0.0, numeric: bool = False) -> Any:
    """A function from rows to the event's probability, or to the number."""
    settings = api.Settings(method="linear", task="regress" if numeric else "classify")
    api.train(_written(folder, [_patients(1500, rng, shift, numeric)]), folder / "model.h5", settings)
    model = load_model(folder / "model.h5")
    if numeric:
        return lambda rows: model.scores(rows[:, :-1])[:, 0]
    return lambda rows: model.predictor.probabilities(model.scores(rows[:, :-1]))[:, 1]


@contextmanager
def _watching() -> Iterator[Seen]:
    seen = Seen({}, [])

    def noting(inner: Any) -> Any:
        async def summed(fed: Federation, release: Any, values: Any) -> Any:
            total = await inner(fed, release, values)
            if fed.site.index == 0:
                seen.sums.setdefault(release.topic, []).append((total, np.asarray(values)))
            return total

        return summed

    async def histograms(totals: Any, *arguments: Any) -> list[bins.Histogram]:
        found = await bins.sum_histograms(totals, *arguments)
        if totals.fed and totals.fed.site.index == 0:
            seen.histograms.append(found[1])
        return found

    with (
        mock.patch.multiple(
            Federation, sum_counts=noting(Federation.sum_counts), sum_exact=noting(Federation.sum_exact)
        ),
        mock.patch.object(figures, "sum_histograms", histograms),
    ):
        yield seen


def _evaluated(
    folder: Path, options: Any, sites: Sequence[Floats], by: str | None = None
) -> tuple[Seen, Any]:
    with _watching() as seen:
        return seen, api.evaluate(folder / "model.h5", _written(folder, sites), options, by=by)


def _histograms(
    folder: Path, options: Any, sizes: Sequence[int], shift: float, seed: int, by: str | None
) -> dict[str, Any]:
    """A bin that holds one class gives its rows' labels, and a bin that is fuller than usual its members."""
    rng = np.random.default_rng([seed, len(sizes), sizes[-1]])
    risk, sites = _trained(folder, rng, shift), [_patients(rows, rng, shift) for rows in sizes]
    members, outsiders, usual = (
        np.vstack(sites[1:]),
        _patients(2000, rng, shift),
        _patients(20_000, rng, shift),
    )
    seen, result = _evaluated(folder, options, sites, by)
    wards = [None, *(part["subgroup"] for part in result.get("subgroups", []))]
    rows = np.vstack([members, outsiders])
    y, is_member = rows[:, -1].astype(int), np.arange(len(rows)) < len(members)
    shown, evidence = np.zeros(len(rows), bool), np.zeros(len(rows))
    for ward, each in zip(wards, seen.histograms, strict=True):
        if not each.summed or not (ward or "0").isdigit():
            continue
        counts = each.counts - confusion.histogram(each.is_own, each.counted, len(each.centres))
        places, usual_places = (
            np.searchsorted(each.edges, confusion.bin_of(risk(some), each.edges[-1]), "right") - 1
            for some in (rows, usual)
        )
        expected = confusion.histogram(usual[:, -1].astype(int), usual_places, len(each.centres)) + 1
        among = rows[:, 3] == int(ward) if ward else np.ones(len(rows), bool)
        shown |= among & (counts[y, places] > 0) & (counts[1 - y, places] == 0)
        evidence += among * counts[y, places] / counts.sum() / expected[y, places]
    recovered = shown & is_member & (y != (risk(rows) > 0.5))
    return {"recovered": recovered.sum(), "rows": len(members), "auc": roc_auc_score(is_member, evidence)}


def _confusion(folder: Path, options: Any, seed: int) -> dict[str, Any]:
    """The other site has a single row that the model flags, and the model is wrong about it."""
    rng = np.random.default_rng([seed, 1])
    risk, rows = _trained(folder, rng), _patients(300, rng)
    flagged = risk(rows) > 0.5
    others = np.vstack([rows[~flagged][:60], rows[flagged & (rows[:, -1] == 0)][:1]])
    seen, _ = _evaluated(folder, options, [_patients(100, rng), others])
    column = seen.of_others("confusion counts")[:4].reshape(2, 2)[:, 1]
    return {"recovered": column[0] * (column[1] == 0), "rows": len(others)}


def _brier_score(folder: Path, options: Any, seed: int) -> dict[str, Any]:
    """Try every set of labels that fits the confusion matrix against the sum of squared errors."""
    rng = np.random.default_rng([seed, 2])
    risk, others = _trained(folder, rng), _patients(12, rng)
    seen, _ = _evaluated(folder, options, [_patients(100, rng), others])
    p, y = risk(others), others[:, -1]
    guesses = np.array(list(itertools.product((0, 1), repeat=len(y))))
    sides = np.column_stack([p <= 0.5, p > 0.5])
    matrix = seen.of_others("confusion counts")[:4].reshape(2, 2)
    if (matrix.sum(axis=0) == sides.sum(axis=0)).all():
        guesses = guesses[(guesses @ sides == matrix[1]).all(axis=1)]
    guesses = guesses[guesses.sum(axis=1) == matrix[1].sum()]
    each = seen.histograms[0]
    centres = each.probabilities(
        np.searchsorted(each.edges, confusion.bin_of(p, each.edges[-1]), "right") - 1
    )
    noise = np.abs(np.square(y - p) - np.square(y - centres)).max() / 2 * (not options.allow_row_sharing)
    return _solved(guesses, y, p, float(seen.of_others("losses and variances")), noise)


def _squared_errors(folder: Path, options: Any, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, 3])
    predict, others = _trained(folder, rng, numeric=True), _patients(10, rng, numeric=True)
    seen, _ = _evaluated(folder, options, [_patients(100, rng, numeric=True), others])
    p, y = predict(others), others[:, -1]
    guesses = np.array(list(itertools.product((0, 1, 2), repeat=len(y))))
    noise = noise_for(np.square(y - p)) * (not options.allow_row_sharing)
    return _solved(
        guesses[guesses.sum(axis=1) == y.sum()], y, p, seen.of_others("regression errors")[-1], noise
    )


def _solved(guesses: Floats, y: Floats, p: Floats, squares: float, noise: float) -> dict[str, Any]:
    """The labels that all guesses share which fit the summed squares to within three times their noise."""
    fitting = guesses[np.abs(np.square(guesses - p).sum(axis=1) - squares) <= 3 * noise + 1e-9]
    return {"recovered": ((fitting == y).all(axis=0) & (y != p.round())).sum(), "rows": len(y)}


def _folds(folder: Path, options: Any, seed: int) -> dict[str, Any]:
    """The columns' sums with all sites, less those without one."""
    rng = np.random.default_rng([seed, 4])
    sites = [_patients(rows, rng) for rows in (80, 80, 80, 1)]
    with _watching() as seen:
        api.validate(_written(folder, sites), api.Settings(method="linear"), options, folds="sites")
    totals = [total[:3] for total, _ in seen.sums["column sums"] if len(total) >= 3]
    errors = [np.abs(a - b - sites[-1][0, :3]).max() for a, b in itertools.permutations(totals, 2)]
    return {"recovered": min(errors) < 0.05, "rows": 1}
