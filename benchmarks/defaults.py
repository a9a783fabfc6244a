"""Whole commands with default settings, tuning included, on 2 ranks.

If PPDM_BASELINE names another checkout of ppdm, that one runs beside this one.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import ROOT, command, in_turn, training

ADULT = data.PUBLIC / "tables" / "adult-train.csv.gz"

#: What a LightGBM user would run on the pooled file. Its arguments: fit or score, the model, the table.
_LIGHTGBM = """
import json, pickle, sys, lightgbm, pandas
X = pandas.read_csv(sys.argv[-1])
y = X.pop(X.columns[-1])
X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
if sys.argv[1] == "fit":
    model = lightgbm.LGBMClassifier(n_estimators=300, learning_rate=0.05, reg_lambda=1, verbose=-1).fit(X, y)
    with open(sys.argv[2], "wb") as file:
        pickle.dump(model, file)
else:
    print(json.dumps({"accuracy": pandas.read_pickle(sys.argv[2]).score(X, y)}))
"""


def run(quick: bool = False) -> dict[str, Any]:
    classes, sites, rounds = (20, 40, 1) if quick else (500, 1000, 3)
    skipped = {"skipped": "it needs a full run, and tables/adult-{train,test}.csv.gz under PPDM_DATA"}
    return {
        "Adult, 6 sites": adult(rounds) if ADULT.exists() and not quick else skipped,
        f"{classes:,} classes": many_classes(classes, rounds),
        f"A committee of {sites:,} sites of 50 rows": many_sites(sites),
    }


def adult(rounds: int) -> dict[str, Any]:
    test, split = ADULT.with_name("adult-test.csv.gz"), [ADULT, "--sites", 6, "--scheme", "paper"]
    with tempfile.TemporaryDirectory() as folder:

        def lightgbm() -> dict[str, Any]:
            script, model = (sys.executable, "-c", _LIGHTGBM), f"{folder}/model.pickle"
            found = command(*script, "fit", model, ADULT)
            return found | json.loads(command(*script, "score", model, test)["output"])

        pooled = partial(training, [*split, "--method", "pooled"], test, Path(folder, "model.h5"))
        contenders = {"LightGBM": lightgbm, **_checkouts(split, test, folder), "ppdm, pooled": pooled}
        return in_turn(contenders, rounds)


def many_classes(classes: int, rounds: int) -> dict[str, Any]:
    """Ten training rows of each class, in a tight cluster among 8 features, at four sites."""
    rng = np.random.default_rng(0)
    y = rng.permutation(12 * classes) % classes
    X = rng.normal(size=(classes, 8))[y] + 0.15 * rng.normal(size=(len(y), 8))
    parts = {"test": slice(10 * classes, None)} | {site: slice(site, 10 * classes, 4) for site in range(4)}
    with tempfile.TemporaryDirectory() as folder:
        for name, part in parts.items():
            data.write_rows(Path(folder, f"{name}.csv"), X[part], y[part])
        sites = [f"{folder}/{{site}}.csv", "--sites", 4]
        return in_turn(_checkouts(sites, Path(folder, "test.csv"), folder), rounds)


def many_sites(count: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        sites = data.write_sites(Path(folder), count, 50, 20)
        return in_turn(_checkouts(sites, Path(folder, "test.csv"), folder), 1)


def _checkouts(arguments: list[Any], test: Path, folder: str) -> dict[str, Callable[[], dict[str, Any]]]:
    roots = {"ppdm": ROOT, "baseline": os.environ.get("PPDM_BASELINE")}
    return {
        name: partial(training, arguments, test, Path(folder, f"{name}.h5"), Path(root))
        for name, root in roots.items()
        if root
    }
