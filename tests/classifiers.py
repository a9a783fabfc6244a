"""Data for classifiers, and training them in one process."""

import csv
import io

import numpy as np

from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.data.splitting import partition
from ppdm_mpi.methods.kernel.networks.rows import Rows
from ppdm_mpi.outcomes.targets import Classes
from ppdm_mpi.study.fitting import fit_model
from ppdm_mpi.study.settings import Settings
from tests.helpers import federate

EXACT = {"modules": "exact", "allow_row_sharing": True}
GAUSSIAN = {"kernel": "gaussian"}


def bundled(name):
    cells = np.loadtxt(bundled_path(name), str, delimiter=",", skiprows=1)
    return cells[:, :-1].astype(float), np.unique(cells[:, -1], return_inverse=True)[1]


def blobs(rows, features=4, classes=3, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    return spread * rng.normal(size=(classes, features))[y] + rng.normal(size=(rows, features)), y


def curved(rows, task="classify", noise=0.3, seed=0):
    """Six columns: a trend, two that act together, a wave, and two idle ones."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 6))
    y = X[:, 0] + 0.7 * X[:, 1] * X[:, 2] + 0.5 * np.sin(2 * X[:, 3]) + noise * rng.normal(size=rows)
    return X, y if task == "regress" else (y > 0).astype(int)


def all_rows(X, y, class_weights=None):
    weights = np.ones(y.max() + 1) if class_weights is None else np.array(class_weights, float)
    return Rows(X, y, Classes(weights), np.arange(len(y)))


def dealt(X, y, count, scheme="paper", seed=0):
    return [
        (X[part], y[part])
        for part in partition(
            X, y if y.dtype.kind == "i" else None, count, scheme, np.random.default_rng(seed)
        )
    ]


def train_all(sites, run=None, everywhere=False, groups=None, assess=False, **settings):
    """What each site holds after training on its (X, y). `groups` has each site's keys.

    Only with `assess` does a Gaussian model get the further fits behind a held-out figure.
    """
    run = {"allow_row_sharing": settings.pop("allow_row_sharing", False), **(run or {})}
    classes = 0 if settings.get("task") == "regress" else 1 + max(y.max() for _, y in sites)

    def program(fed):
        X, y = sites[fed.site.index]
        keys = groups and groups[fed.site.index].astype(np.uint64)
        chosen, data = Settings(**settings), SiteData.of_arrays(np.array(X, float), y, classes, keys)
        return fit_model(fed, data, chosen, None, everywhere, hold_out=assess or chosen.family == "laplace")

    return federate(len(sites), program, **run)


def train(sites, run=None, **settings):
    return train_all(sites, run, **settings)[0]


def error(trained, X, y):
    return np.mean(trained.predictor.scores(X).argmax(axis=1) != y)


def write_csv(path, X, y):
    lines = [",".join([*map(repr, row), f"c{label}"]) for row, label in zip(X.tolist(), y, strict=True)]
    path.write_text("\n".join([",".join([*(f"x{j}" for j in range(X.shape[1])), "class"]), *lines]) + "\n")
    return path


def write_sites(folder, sites):
    return [write_csv(folder / f"site-{index:03d}.csv", X, y) for index, (X, y) in enumerate(sites)]


def columns(text, prefix):
    """The numbers in those columns of CSV text whose names start with `prefix`."""
    rows = csv.DictReader(io.StringIO(text))
    return np.array([[float(cell) for name, cell in row.items() if name.startswith(prefix)] for row in rows])
