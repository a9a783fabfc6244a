"""The benchmarks' data: generated rows, and public sets that the project does not ship."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm

from ppdm_mpi.data.schema import SiteData, ignore
from ppdm_mpi.data.splitting import partition, stratified_split
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.study.fitting import fit_model
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.settings import Settings

CLASSES = 4
#: Where Debian's `dataset-fashion-mnist` puts its files, unless PPDM_FASHION names another folder.
FASHION = Path(os.environ.get("PPDM_FASHION", "/usr/share/datasets/fashion-mnist"))
PUBLIC = Path(os.environ.get("PPDM_DATA", ".")).absolute()
LETTER = PUBLIC / "large" / "letter.csv"

#: From rows, features and a seed to the rows and their classes.
Generator = Callable[[int, int, int], tuple[Floats, Ints]]


class Split(NamedTuple):
    X: Floats
    y: Ints
    test_X: Floats
    test_y: Ints

    def accuracy(self, scores: Floats) -> float:
        return float(np.mean(scores.argmax(axis=1) == self.test_y))


def generated(rows: int, features: int, seed: int = 0) -> tuple[Floats, Ints]:
    """Four classes, each of eight overlapping Gaussians, with features of about unit variance."""
    centres = 0.6 * np.random.default_rng(0).standard_normal((8 * CLASSES, features))
    rng = np.random.default_rng([1, seed])
    owner, X = rng.integers(len(centres), size=rows), rng.normal(0, 0.8, (rows, features))
    for start in range(0, rows, 10_000):
        X[start : start + 10_000] += centres[owner[start : start + 10_000]]
    return X, owner % CLASSES


def stepped(rows: int, features: int, seed: int = 0) -> tuple[Floats, Ints]:
    """Two noisy classes. Their log-odds add up 40 rules, each on the thresholds of one to three features."""
    rules, rng = np.random.default_rng(0), np.random.default_rng([2, seed])
    X, log_odds = rng.standard_normal((rows, features)), np.zeros(rows)
    for conditions in rules.integers(1, 4, 40):
        columns = rules.choice(min(features, 20), conditions, replace=False)
        thresholds, weight = rules.normal(0, 0.7, conditions), rules.normal()
        log_odds += weight * ((X[:, columns] > thresholds).all(axis=1) - norm.sf(thresholds).prod())
    return X, (rng.logistic(size=rows) < log_odds).astype(np.int64)


def load(source: Any) -> Split:
    """ "letter", "fashion", or the (rows, features) to generate."""
    if source == "fashion":
        return Split(*_fashion("train"), *_fashion("t10k"))
    if source != "letter":
        return Split(*generated(*source), *generated(10_000, source[1], seed=1))
    cells = np.loadtxt(LETTER, str, delimiter=",", skiprows=1)
    X, y = cells[:, :-1].astype(float), np.unique(cells[:, -1], return_inverse=True)[1]
    training, test = stratified_split(y, 0.2, np.random.default_rng(0))
    X = (X - X[training].mean(axis=0)) / X[training].std(axis=0)
    return Split(X[training], y[training], X[test], y[test])


def dealt(data: Split, sites: int, scheme: str = "iid", seed: int = 0) -> list[tuple[Floats, Ints]]:
    parts = partition(data.X, data.y, sites, scheme, np.random.default_rng(seed))
    return [(data.X[part], data.y[part]) for part in parts]


def train(sites: list[tuple[Floats, Ints]], **settings: Any) -> Trained:
    """The whole protocol, masks included, with all sites in this process. Their rows are scaled in place."""
    run = RunOptions(
        alone=True, on_warning=ignore, allow_row_sharing=settings.pop("allow_row_sharing", False)
    )
    classes, chosen = 1 + max(int(y.max()) for _, y in sites), Settings(**settings)
    outcome = run_sites(
        len(sites),
        lambda fed: fit_model(fed, SiteData.of_arrays(*sites[fed.site.index], classes), chosen),
        run,
    )
    return outcome.results[0]


def write_sites(
    folder: Path,
    sites: int,
    rows: int,
    features: int,
    generate: Generator = generated,
    test_rows: int = 10_000,
) -> list[str]:
    """Write generated CSV files of `rows` each, and test.csv. Returns the arguments that name the sites."""
    folder.mkdir(exist_ok=True)
    for seed, name in enumerate(["test", *range(sites)]):
        write_rows(folder / f"{name}.csv", *generate(test_rows if name == "test" else rows, features, seed))
    return [str(folder / "{site}.csv"), "--sites", str(sites)]


def write_rows(path: Path, X: Floats, y: Ints) -> None:
    line = "%.5f," * X.shape[1] + "c%d\n"
    with open(path, "w") as file:
        file.write(",".join([*(f"x{j}" for j in range(X.shape[1])), "class\n"]))
        file.writelines(line % (*row, label) for row, label in zip(X.tolist(), y.tolist(), strict=True))


def _fashion(part: str) -> tuple[Floats, Ints]:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence), with pixels from 0 to 1."""
    images = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    X = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) / 255
    return X, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)
