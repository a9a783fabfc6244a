"""The iterative solver against the direct one: the whole `ppdm train` command, from CSV files, on 2 ranks."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import fastest, training
from ppdm_mpi.study.model import load_model

SITES, FEATURES = 4, 24


def run(quick: bool = False) -> dict[str, Any]:
    rows, size = (20_000, 128) if quick else (1_000_000, 3000)
    flags = ["--method", "pooled", "--sigma", 3, "--ridge", 1e-6, "--basis-size", size]
    X, found, scores = data.generated(10_000, FEATURES)[0], {}, []
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), Path(name, "model.h5")
        sites = data.write_sites(folder, SITES, rows // SITES, FEATURES)
        for solver in ("iterative", "direct"):
            found[solver] = training([*sites, *flags, "--solver", solver], folder / "test.csv", model)
            scores.append(load_model(model).scores(X))
    return {
        f"Pooled, {rows:,} × {FEATURES}, {size:,} landmarks": fastest([found]),
        "rms_difference_in_scores": float(np.sqrt(np.square(scores[0] - scores[1]).mean())),
        "megabytes_of_data": 8 * rows * FEATURES / 2**20,
    }
