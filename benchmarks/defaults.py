"""Whole commands with default settings, tuning included, on 2 ranks.

If PPDM_BASELINE names another checkout of ppdm, that one runs beside this one.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import ROOT, in_turn, peer_training, training

ADULT = data.PUBLIC / "tables" / "adult-train.csv.gz"


def run(quick: bool = False) -> dict[str, Any]:
    classes, counts, rounds = (20, [40], 1) if quick else (200, [40, 100], 3)
    skipped = {"skipped": "it needs a full run, and tables/adult-{train,test}.csv.gz under PPDM_DATA"}
    return {
        "Adult, 6 sites": adult(rounds) if ADULT.exists() and not quick else skipped,
        f"{classes:,} classes": many_classes(classes, rounds),
        **{f"{sites} sites of 50 rows": many_sites(sites, rounds) for sites in counts},
    }


def adult(rounds: int) -> dict[str, Any]:
    test, split = ADULT.with_name("adult-test.csv.gz"), [ADULT, "--sites", 6, "--scheme", "paper"]
    with tempfile.TemporaryDirectory() as folder:
        peers = {peer: partial(peer_training, peer, [ADULT], test) for peer in ("LightGBM", "CatBoost")}
        contenders = peers | _checkouts(split, test, folder)
        return in_turn(contenders, rounds)


def many_classes(classes: int, rounds: int) -> dict[str, Any]:
    """Forty training rows of each class, in a tight cluster among 8 features, at four sites."""
    rng = np.random.default_rng(0)
    y = rng.permutation(48 * classes) % classes
    X = rng.normal(size=(classes, 8))[y] + 0.15 * rng.normal(size=(len(y), 8))
    parts = {"test": slice(40 * classes, None)} | {site: slice(site, 40 * classes, 4) for site in range(4)}
    with tempfile.TemporaryDirectory() as folder:
        for name, part in parts.items():
            data.write_rows(Path(folder, f"{name}.csv"), X[part], y[part])
        sites = [f"{folder}/{{site}}.csv", "--sites", 4]
        return in_turn(_checkouts(sites, Path(folder, "test.csv"), folder), rounds)


def many_sites(count: int, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        sites, test = data.write_sites(Path(folder), count, 50, 20), Path(folder, "test.csv")
        pooled = partial(training, [*sites, "--method", "pooled"], test, Path(folder, "pooled.h5"))
        return in_turn(_checkouts(sites, test, folder) | {"ppdm, pooled": pooled}, rounds)


def _checkouts(arguments: list[Any], test: Path, folder: str) -> dict[str, Callable[[], dict[str, Any]]]:
    roots = {"ppdm": ROOT, "baseline": os.environ.get("PPDM_BASELINE")}
    return {
        name: partial(training, arguments, test, Path(folder, f"{name}.h5"), Path(root))
        for name, root in roots.items()
        if root
    }
