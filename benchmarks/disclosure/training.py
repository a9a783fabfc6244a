"""The runs of `train` with a kernel, and the channels that are measured on each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.disclosure import column_channels, kernel_channels, studies
from benchmarks.disclosure.findings import Finding, table
from benchmarks.disclosure.studies import Study, dealt
from benchmarks.disclosure.watching import Seen, watch_training

Channels = dict[str, Callable[[Seen], Iterator[Finding]]]
#: A case, its study, the channels to measure, and the arguments of `watch_training`.
Run = tuple[str, Study, Channels, dict[str, Any]]

POOLED: Channels = {
    "normal equations": kernel_channels.normal_equations,
    "a rare class's sums": kernel_channels.rare_class,
    "fold differences": kernel_channels.fold_differences,
    "model file: pooled": kernel_channels.model_file,
}
COMMITTEE: Channels = {
    "tuning sums": kernel_channels.tuning_sums,
    "travelling modules": kernel_channels.travelling_modules,
    "summed committee": kernel_channels.summed_committee,
    "model file: committee": kernel_channels.model_file,
    "column histograms": column_channels.histograms,
    "fold sizes": column_channels.fold_sizes,
    "class means and covariances": column_channels.class_moments,
}
ITERATIVE: Channels = {"iterative solver": kernel_channels.preconditioner}
ALONE: Channels = {"model of a large site alone": kernel_channels.model_file}


def measure(limited: bool, quick: bool) -> list[dict[str, Any]]:
    """Under the limits each case has three seeds. Without them, one is enough to show a leak."""
    found = defaultdict(list)
    for seed in range(3 if limited and not quick else 1):
        for case, study, channels, settings in (_quick_runs if quick else _runs)(seed):
            seen = watch_training(study, limited, **{"method": "committee", **settings})
            for name, channel in channels.items():
                found[name, case] += channel(seen)
    return table({key: runs for key, runs in found.items() if runs})


def _quick_runs(seed: int) -> Iterator[Run]:
    two, four = dealt("wine", 2, seed), dealt("wine", 4, seed)
    yield "wine, a 10-row site", studies.with_small_site(four), COMMITTEE, {}
    yield "wine, a 2-row class", studies.with_rare_class(two), POOLED, {"method": "pooled"}


def _runs(seed: int) -> Iterator[Run]:
    for name in studies.TABLES:
        two, four = dealt(name, 2, seed), dealt(name, 4, seed)
        cases = {
            "2 sites": two,
            "4 sites": four,
            "a 10-row site": studies.with_small_site(four),
            "a 2-row class": studies.with_rare_class(four),
        }
        if name in ("wine", "vehicle"):
            cases |= {"12 sites": dealt(name, 12, seed), "regression": studies.for_regression(four)}
        for case, study in cases.items():
            yield f"{name}, {case}", study, COMMITTEE, {}
            yield f"{name}, {case}", study, POOLED, {"method": "pooled"}

    wine, vehicle = dealt("wine", 4, seed), dealt("vehicle", 4, seed)
    pooled, iterative = {"method": "pooled"}, {"method": "pooled", "solver": "iterative"}
    yield "wine, a 10-row site beside one", studies.with_small_site(dealt("wine", 2, seed)), COMMITTEE, {}
    yield "wine, a label that is 0 but for two rows", studies.with_rare_number(wine), POOLED, pooled
    yield "wine, resumed", wine, POOLED, pooled | {"stop_at": "normal equations"}
    yield "wine, resumed", wine, COMMITTEE, {"stop_at": "gradient products"}
    yield "vehicle, 30 landmarks", vehicle, ITERATIVE, iterative | {"basis_size": 30}
    for rows in (400, 560):
        yield f"vehicle, {rows} rows", studies.with_large_site(vehicle, rows), ALONE, {}
    if studies.PHONEME.exists():
        yield "phoneme, 100 landmarks", dealt("phoneme", 4, seed), ITERATIVE, iterative | {"basis_size": 100}
        yield "phoneme, 2,000 rows", studies.with_large_site(dealt("phoneme", 2, seed), 2000), ALONE, {}
