"""Default settings on twelve real tables, beside LightGBM on the pooled rows.

Figures are test errors in per cent; for a number, the RMSE in per cent of the test rows' deviation.
"""

from __future__ import annotations

import json
import math
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import PPDM, command

FOLDER = data.PUBLIC / "tables"
TABLES = {
    "classify": ("adult", "electricity", "hotel", "hpc", "magic", "mammography", "phoneme", "satellite"),
    "regress": ("abalone", "bikeshare", "concrete", "whitewine"),
}
#: Each entry's flags.
METHODS = {
    "committee": ("--method", "committee"),
    "committee, no limits": ("--method", "committee", "--allow-row-sharing"),
    "pooled": ("--method", "pooled"),
    "trees": ("--method", "trees"),
}
#: Not tuned, as our defaults are not.
BOOSTING: dict[str, Any] = {"n_estimators": 300, "learning_rate": 0.05, "reg_lambda": 1, "verbose": -1}


def run(quick: bool = False) -> dict[str, Any]:
    if not (FOLDER.is_dir() and find_spec("lightgbm")):
        return {"skipped": "it needs LightGBM, and tables/ under PPDM_DATA"}
    found = {}
    for task, names in ({"regress": ("concrete",)} if quick else TABLES).items():
        errors = {name: contest(name, task) for name in names}
        means = {
            key: float(np.mean([each[key] for each in errors.values()])) for key in ("lightgbm", *METHODS)
        }
        found[task] = errors | {"mean": means}
    return found


def contest(name: str, task: str) -> dict[str, Any]:
    """LightGBM's error; and each method's, with the error and the interval that `train` printed."""
    training, test = (FOLDER / f"{name}-{part}.csv.gz" for part in ("train", "test"))
    found: dict[str, Any] = {"lightgbm": _boosted(training, test, task)}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.h5"
        for method, own_flags in METHODS.items():
            flags = ("--sites", 6, "--scheme", "paper", "--task", task, *own_flags)
            printed = _ppdm("train", training, *flags, "-o", model)
            tested = _ppdm("evaluate", model, test)
            error = 1 - tested["r2" if task == "regress" else "accuracy"]
            shares = (error, printed["validation_error"], *printed["validation_interval"])
            error, *claimed = (100 * (math.sqrt(share) if task == "regress" else share) for share in shares)
            found[method] = error
            found[f"{method}, printed"] = dict(zip(("error", "low", "high"), claimed, strict=True))
    return found


def _ppdm(*arguments: Any) -> dict[str, Any]:
    return dict(json.loads(command(*PPDM, *arguments, "--json", "--quiet")["output"]))


def _boosted(training: Path, test: Path, task: str) -> float:
    import lightgbm
    import pandas

    parts = [pandas.read_csv(path, na_values="?") for path in (training, test)]
    table, n = pandas.concat(parts, ignore_index=True), len(parts[0])
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    model = (lightgbm.LGBMRegressor if task == "regress" else lightgbm.LGBMClassifier)(n_jobs=1, **BOOSTING)
    predicted, wanted = model.fit(X[:n], y[:n]).predict(X[n:]), y[n:]
    if task == "regress":
        return float(100 * np.sqrt(np.square(predicted - wanted).mean()) / wanted.std())
    return float(100 * np.mean(predicted != wanted))
