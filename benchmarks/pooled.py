"""Pooled ridge, with masks on, against scikit-learn's Nystroem and Ridge on all the rows, and bare BLAS."""

from __future__ import annotations

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import PPDM, command, compare, in_turn, isolated, plot_seconds, timed

SITES = 4
GENERATED = {"sigma": 3.0, "ridge": 1e-6}
#: On pixels from 0 to 1. These settings were chosen by leave-one-out on the training rows.
FASHION = {"sigma": 5.8, "ridge": 5e-7}
DTYPES = ("float64", "float32")

#: What a scikit-learn user would run on the pooled files.
_SCRIPT = """
import glob, pickle, sys, numpy, pandas
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
folder, dtype, size, sigma, ridge = *sys.argv[1:3], int(sys.argv[3]), *map(float, sys.argv[4:])
X = pandas.concat(map(pandas.read_csv, glob.glob(f"{folder}/[0-9]*.csv")))
y = X.pop("class")
features = Nystroem(gamma=0.5 / sigma**2, n_components=size, random_state=0)
last = RidgeClassifier(len(y) * ridge, fit_intercept=False, copy_X=False)
model = make_pipeline(StandardScaler(), features, last)
with open(f"{folder}/{dtype}.pickle", "wb") as file:
    pickle.dump(model.fit(X.astype(dtype), y), file)
"""


def run(quick: bool = False) -> dict[str, Any]:
    rows, size, rounds = (10_000, 256, 1) if quick else (200_000, 1024, 3)
    generated = {"ppdm": (ours, [rows, 16], size, GENERATED)}
    generated |= {f"Nystroem + Ridge {t}": (peer, [rows, 16], size, GENERATED, t) for t in DTYPES}
    generated |= {f"syrk alone {t}": (bare_syrk, rows, size, t) for t in DTYPES}
    generated["ppdm, float64 sums"] = (ours, [rows, 16], size, GENERATED | {"precision": "double"})
    result = {f"Pooled, {rows:,} × 16, {size:,} landmarks": compare(generated, rounds)}

    fashion = {"ppdm": (ours, "fashion", 4000, FASHION)}
    fashion |= {f"Nystroem + Ridge {t}": (peer, "fashion", 4000, FASHION, t) for t in DTYPES}
    fashion["ppdm, 8,000 landmarks"] = (ours, "fashion", 8000, FASHION)
    skipped = {"skipped": "it needs a full run, and Debian's dataset-fashion-mnist or PPDM_FASHION"}
    result["Fashion-MNIST, 4,000 landmarks"] = (
        compare(fashion, 2) if data.FASHION.is_dir() and not quick else skipped
    )

    rows, size = (10_000, 256) if quick else (250_000, 1500)
    return result | {
        f"CSV files to model, {rows:,} × 20, {size:,} landmarks": whole_command(rows, size, rounds)
    }


def plot(result: dict[str, Any], folder: Path) -> None:
    plot_seconds(result, folder / "pooled.png")


def ours(source: Any, size: int, settings: dict[str, Any]) -> dict[str, Any]:
    """All of training at four sites: scaling, the basis, the sums, the solve and its assessment."""
    split = data.load(source)
    if source == "fashion":
        # The peer's kernel, in units of the pixels' common scale.
        scale = np.sqrt(split.X.var(axis=0).mean())
        settings = settings | {"scaling": "common", "sigma": settings["sigma"] / scale}
    sites = list(zip(np.array_split(split.X, SITES), np.array_split(split.y, SITES), strict=True))
    data.train(data.dealt(data.load([50, 2]), 2), sigma=1, ridge=1, basis_size=5)  # finishes the imports
    seconds, trained = timed(lambda: data.train(sites, method="pooled", basis_size=size, **settings))
    accuracy = split.accuracy(trained.predictor.scores(split.test_X))
    return {"seconds": seconds, "accuracy": accuracy, "sums": trained.sum_form}


def peer(source: Any, size: int, settings: dict[str, Any], dtype: str) -> dict[str, Any]:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    split = data.load(source)
    X, Y = split.X.astype(dtype, copy=False), np.eye(split.y.max() + 1, dtype=dtype)[split.y]
    features = Nystroem(gamma=0.5 / settings["sigma"] ** 2, n_components=size, random_state=0)
    model = make_pipeline(features, Ridge(len(X) * settings["ridge"], fit_intercept=False, copy_X=False))
    seconds, _ = timed(lambda: model.fit(X, Y))
    return {"seconds": seconds, "accuracy": split.accuracy(model.predict(split.test_X.astype(dtype)))}


def bare_syrk(rows: int, size: int, dtype: str) -> dict[str, Any]:
    """The one product that a direct solver cannot skip, on features that are already there."""
    from scipy.linalg import get_blas_funcs

    features = np.random.default_rng(0).random((rows, size), dtype)
    syrk = get_blas_funcs("syrk", [features])
    # OpenBLAS is quicker on one triangle than on the other.
    return {"seconds": min(timed(partial(syrk, 1.0, features.T, lower=lower))[0] for lower in (0, 1))}


def whole_command(rows: int, size: int, rounds: int) -> dict[str, Any]:
    """From starting the process to the model on disk."""
    with tempfile.TemporaryDirectory() as folder:
        sites, model = data.write_sites(Path(folder), SITES, rows // SITES, 20), f"{folder}/model.h5"
        flags = ["--method", "pooled", "--basis-size", size, *(f"--{k}={v}" for k, v in GENERATED.items())]
        commands = {"ppdm, 2 ranks": ["mpiexec", "-n", 2, *PPDM, "train", *sites, *flags, "-o", model]}
        for dtype in DTYPES:
            commands[f"pandas + Nystroem + Ridge {dtype}"] = [
                sys.executable,
                "-c",
                _SCRIPT,
                folder,
                dtype,
                size,
                *GENERATED.values(),
            ]
        found = in_turn({name: partial(command, *words) for name, words in commands.items()}, rounds)
        tested = json.loads(command(*PPDM, "evaluate", model, f"{folder}/test.csv", "--json")["output"])
        accuracies = [tested, *(isolated(pickled_accuracy, folder, dtype) for dtype in DTYPES)]
    return {
        name: found[name] | {"accuracy": a["accuracy"]} for name, a in zip(found, accuracies, strict=True)
    }


def pickled_accuracy(folder: str, dtype: str) -> dict[str, Any]:
    import pandas

    X = pandas.read_csv(f"{folder}/test.csv")
    y = X.pop("class")
    return {"accuracy": pandas.read_pickle(f"{folder}/{dtype}.pickle").score(X.astype(dtype), y)}
