"""How whole commands grow with rows and with sites, and what tuning adds. All run on 2 ranks."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import in_turn, training

METHODS = ("pooled", "committee")
FEATURES = 20
FIXED = ("--sigma", 3, "--ridge", 1e-6)


def run(quick: bool = False) -> dict[str, Any]:
    rows, sites, rounds = (2000, 6, 1) if quick else (100_000, 100, 2)
    result: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        by_rows = {n: data.write_sites(folder / f"rows-{n}", 4, n // 4, FEATURES) for n in (rows, 10 * rows)}
        by_sites = {n: data.write_sites(folder / f"sites-{n}", n, 50, FEATURES) for n in (sites, 10 * sites)}
        test = folder / f"rows-{rows}" / "test.csv"
        for method in METHODS:
            chosen = ("--method", method)
            fixed = (*chosen, *FIXED, "--basis-size", 256 if quick else 1024)
            groups = {
                "rows": {f"{n:,} rows": (*files, *fixed) for n, files in by_rows.items()},
                "sites": {f"{n:,} sites of 50 rows": (*files, *chosen) for n, files in by_sites.items()},
                "tuning": {"fixed": (*by_rows[rows], *chosen, *FIXED), "tuned": (*by_rows[rows], *chosen)},
            }
            result[method] = {title: _trainings(runs, test, rounds) for title, runs in groups.items()}
    return result | {"megabytes_of_data": {f"{n:,} rows": 8 * n * FEATURES / 2**20 for n in by_rows}}


def _trainings(runs: Mapping[str, Sequence[Any]], test: Path, rounds: int) -> dict[str, Any]:
    model = test.with_name("model.h5")
    return in_turn({name: partial(training, given, test, model) for name, given in runs.items()}, rounds)
