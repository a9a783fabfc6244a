"""Accuracy and time under --epsilon, from files to a model, with the exact sampler and four sites.

diffprivlib needs an older scikit-learn, so PPDM_DIFFPRIVLIB_PYTHON may name another environment's Python.
"""

from __future__ import annotations

import csv
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import command, compare, timed
from ppdm_mpi import api
from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.splitting import stratified_split
from ppdm_mpi.jobs.run import RunOptions
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.privacy import sampler
from ppdm_mpi.study.settings import Settings

SITES = 4
EPSILONS = (0.5, 1, 2, 4, 8)
RUNS = 5
#: The sets whose accuracy is plotted against ε, with the runs for each point.
CURVES = {"Vehicle": 3, "four hospitals": 5, "Satellite": 1}
FILES = {
    "Vehicle": bundled_path("vehicle"),
    "Wisconsin": bundled_path("wisconsin"),
    "four hospitals": data.PUBLIC / "heart" / "flamby",
    "red wine": data.PUBLIC / "raw" / "winequality-red.csv",
    "Satellite": data.PUBLIC / "large" / "satellite.csv",
    "Shuttle": data.PUBLIC / "large" / "shuttle.csv",
    "Letter": data.LETTER,
}
_HOSPITAL_CATEGORIES = {"cp": ["1", "2", "3", "4"], "restecg": ["0", "1", "2"]}
_QUIET = RunOptions(alone=True, on_warning=lambda text: None)


class Study:
    """A data set as four sites' files, a test file, and a schema without bounds."""

    def __init__(self, name: str, folder: str, seed: int = 0) -> None:
        self.folder, self.task = Path(folder), "regress" if name == "red wine" else "classify"
        header, self.sites, self.test = _hospitals() if name == "four hospitals" else _split(name, seed)
        for stem, rows in {"test": self.test, **dict(enumerate(self.sites))}.items():
            with open(self.folder / f"{stem}.csv", "w", newline="") as file:
                csv.writer(file).writerows([header, *rows])
        columns = {column: _HOSPITAL_CATEGORIES.get(column, "number") for column in header[:-1]}
        self.schema: dict[str, Any] = {"label": header[-1], "columns": columns}
        if self.task == "classify":
            self.schema["classes"] = sorted({str(row[-1]) for rows in self.sites for row in rows})

    def train(self, **settings: Any) -> None:
        files = [self.folder / f"{site}.csv" for site in range(SITES)]
        sources = Sources(files, columns=ColumnOptions(schema=self.schema))
        api.train(sources, self.folder / "model.h5", Settings(task=self.task, **settings), _QUIET)

    def score(self, **settings: Any) -> float:
        """A new model's test accuracy, or R², in per cent."""
        self.train(**settings)
        found = api.evaluate(self.folder / "model.h5", Sources([self.folder / "test.csv"]), _QUIET)
        assert found
        return 100 * float(found["r2" if self.task == "regress" else "accuracy"])


def _rows(path: Path) -> list[list[str]]:
    lines = path.read_text().splitlines()
    return list(csv.reader(lines, delimiter=";" if ";" in lines[0] else ","))


def _split(name: str, seed: int) -> tuple[list[str], list[Any], Any]:
    header, *rows = _rows(FILES[name])
    cells, rng = np.array(rows), np.random.default_rng(seed)
    training, test = stratified_split(cells[:, -1], 0.2, rng)
    return header, np.array_split(cells[rng.permutation(training)], SITES), cells[test]


def _hospitals() -> tuple[list[str], list[Any], Any]:
    """FLamby's own split, with a site for each hospital."""
    folder = FILES["four hospitals"]
    training, test = (list(map(_rows, sorted(folder.glob(f"{part}-*.csv")))) for part in ("train", "test"))
    return training[0][0], [rows[1:] for rows in training], [row for rows in test for row in rows[1:]]


def run(quick: bool) -> dict[str, Any]:
    if not sampler.installed():
        return {"skipped": "OpenDP is not installed"}
    names = ["Wisconsin"] if quick else [name for name, path in FILES.items() if path.exists()]
    curves = {"Wisconsin": 1} if quick else {name: runs for name, runs in CURVES.items() if name in names}
    return {
        "at epsilon 1": {name: at_epsilon_one(name, 1 if quick else RUNS) for name in names},
        "curves": {name: curve(name, runs, (0.5, 1) if quick else EPSILONS) for name, runs in curves.items()},
        "time": training_time("Letter" if "Letter" in names else "Wisconsin"),
    }


def at_epsilon_one(name: str, runs: int) -> dict[str, Any]:
    """Each run has its own split. The large sets' models without noise are trained on the first alone."""
    private, plain = [], []
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            study = Study(name, folder, seed)
            private.append(study.score(epsilon=1))
            if not seed or (len(study.test) < 1000 and name != "four hospitals"):
                plain.append(study.score(method="pooled"))
    return {"private": np.mean(private), "without noise": np.mean(plain), "runs": private}


def curve(name: str, runs: int, epsilons: tuple[float, ...]) -> dict[str, Any]:
    """With SITES - 1 colluders, each site adds all the noise, as it would have to without masks."""
    found: dict[str, list[Any]] = {"ppdm": [], "each site alone": [], "diffprivlib": []}
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            study = Study(name, folder, seed)
            found["ppdm"].append([study.score(epsilon=epsilon) for epsilon in epsilons])
            found["each site alone"].append([study.score(epsilon=e, colluders=SITES - 1) for e in epsilons])
            found["diffprivlib"] += _diffprivlib(study, epsilons)
    means = {method: np.mean(scores, axis=0) for method, scores in found.items() if scores}
    if "diffprivlib" in means:  # the best of its classifiers at each ε
        means["diffprivlib"] = means["diffprivlib"].max(axis=0)
    return {
        method: dict(zip(map(str, epsilons), mean.tolist(), strict=True)) for method, mean in means.items()
    }


def _diffprivlib(study: Study, epsilons: tuple[float, ...]) -> list[Any]:
    """One table of accuracies, by classifier and ε, or none if diffprivlib cannot be imported."""
    python = os.environ.get("PPDM_DIFFPRIVLIB_PYTHON", sys.executable)
    path = study.folder / "pooled.npz"
    np.savez(path, training=np.concatenate(study.sites), test=study.test, epsilons=epsilons)
    return list(json.loads(command(python, Path(__file__).with_name("privacy_peer.py"), path)["output"]))


def training_time(name: str) -> dict[str, Any]:
    """From reading the files to writing the model, each in a fresh process."""
    return compare({"default": (train_once, name, None), "epsilon 1": (train_once, name, 1)}, rounds=1)


def train_once(name: str, epsilon: float | None) -> dict[str, Any]:
    draw, spent = sampler.discrete_gaussian, {"sampling seconds": 0.0, "draws": 0.0}

    def timed_draw(scale: int, size: int) -> Any:
        seconds, noise = timed(lambda: draw(scale, size))
        spent["sampling seconds"] += seconds
        spent["draws"] += size
        return noise

    sampler.discrete_gaussian = timed_draw
    with tempfile.TemporaryDirectory() as folder:
        study = Study(name, folder)
        seconds, _ = timed(lambda: study.train(epsilon=epsilon))
    return {"seconds": seconds, **spent, "sampling share": spent["sampling seconds"] / seconds}


def plot(result: dict[str, Any], out: Path) -> None:
    from matplotlib.figure import Figure

    if not (curves := result.get("curves")):
        return
    figure = Figure(figsize=(3.3 * len(curves), 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    styles = {"ppdm": ("#0072b2", "o"), "each site alone": ("#d55e00", "s"), "diffprivlib": ("#777777", "^")}
    for axes, (name, methods) in zip(panels, curves.items(), strict=True):
        for method, scores in methods.items():
            colour, marker = styles[method]
            axes.plot(
                list(map(float, scores)), list(scores.values()), color=colour, marker=marker, label=method
            )
        axes.axhline(
            result["at epsilon 1"][name]["without noise"], color="black", ls=":", label="without noise"
        )
        axes.set(xscale="log", xlabel="ε", title=name)
        axes.set_xticks(EPSILONS, map(str, EPSILONS))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test accuracy, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(out / "privacy.png", dpi=100)
