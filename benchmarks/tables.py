"""Default settings on twelve real tables, beside LightGBM and CatBoost on the pooled rows.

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
from benchmarks.harness import PPDM, command, peer_training

FOLDER = data.PUBLIC / "tables"
TABLES = {
    "classify": ("adult", "electricity", "hotel", "hpc", "magic", "mammography", "phoneme", "satellite"),
    "regress": ("abalone", "bikeshare", "concrete", "whitewine"),
}
#: Each entry's flags.
METHODS = {
    "default": (),
    "committee": ("--method", "committee"),
    "trees": ("--method", "trees"),
    "pooled": ("--method", "pooled"),
}
PEERS = ("LightGBM", "CatBoost")


def run(quick: bool = False) -> dict[str, Any]:
    if not (FOLDER.is_dir() and all(find_spec(peer.lower()) for peer in PEERS)):
        return {"skipped": "it needs LightGBM, CatBoost, and tables/ under PPDM_DATA"}
    found = {}
    for task, names in ({"regress": ("concrete",)} if quick else TABLES).items():
        errors = {name: contest(name, task) for name in names}
        means = {key: float(np.mean([each[key] for each in errors.values()])) for key in (*PEERS, *METHODS)}
        found[task] = errors | {"mean": means}
    return found


def contest(name: str, task: str) -> dict[str, Any]:
    """Each peer's error; and each method's, with the error and the interval that `train` printed."""
    training, test = (FOLDER / f"{name}-{part}.csv.gz" for part in ("train", "test"))
    found: dict[str, Any] = {peer: peer_training(peer, [training], test, task)["error"] for peer in PEERS}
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
