"""How a default run's time and memory grow with rows and with columns, at four sites on 2 ranks."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import in_turn, training

SITES = 4


def run(quick: bool = False) -> dict[str, Any]:
    rows, columns = 2000 if quick else 100_000, 20
    with tempfile.TemporaryDirectory() as name:
        runs = {}
        for n, d in ((rows, columns), (10 * rows, columns), (rows, 10 * columns)):
            folder = Path(name, f"{n}-{d}")
            sites = data.write_sites(folder, SITES, n // SITES, d, data.stepped)
            runs[f"{n:,} × {d}"] = partial(training, sites, folder / "test.csv", folder / "model.h5")
        return in_turn(runs, 1)
