"""A made-up fleet of pumps, and the demonstration that monitors it.

All pumps share four regimes, but each has its own habits. The last one is new: it has a few dozen readings,
and has hardly been seen under heavy load. Each fault moves one sensor to a value that is normal in some other
regime, so that no fixed limit on that sensor would find it.
"""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.writing import csv_line, csv_lines
from ppdm_mpi.jobs.dictionary.fitting import Fitted, fit_dictionary
from ppdm_mpi.jobs.dictionary.scoring import score_file
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.run import RunOptions
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.monitoring.alarms.monitor import Monitor
from ppdm_mpi.monitoring.protocol import DictionarySettings
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.storage.atomic import PathLike, replacing

SENSORS = ("speed", "flow", "pressure", "power", "temperature", "vibration")
REGIMES = np.array(
    [
        [600.0, 12, 1.2, 3, 34, 0.8],  # idling
        [1450, 55, 3.1, 15, 48, 1.9],  # part load
        [2900, 118, 6.4, 46, 66, 3.6],  # heavy load
        [2300, 35, 7.6, 27, 72, 4.8],  # against a throttled valve
    ]
)
HABITS = np.array([[4, 12, 4, 0.4], [1, 3, 15, 1], [8, 8, 1, 3], [1, 6, 6, 7], [3, 3, 8, 6], [8, 10, 1, 1]])
HISTORY = (900, 600, 400, 300, 150, 40)  # each pump's normal readings
NEW_ROWS = 720
#: The sensor, the rows in which it is faulty, and the regime whose value it then shows.
FAULTS = (("vibration", slice(200, 230), 3), ("pressure", slice(480, 510), 0))


@dataclass(frozen=True)
class Detection:
    """How one pump's new rows fared under one density."""

    false_alarms: float  # the share of normal rows
    caught: float  # the share of faulty rows
    blamed: float  # the share of faulty rows whose alarm names the right sensor first


@dataclass(frozen=True)
class Demonstration:
    fitted: Fitted
    together: list[Detection]  # by site
    alone: list[Detection]


def readings(regimes: Ints, rng: np.random.Generator) -> Floats:
    """(n, sensors). Within a regime all sensors follow the load, and each has noise of its own."""
    load = rng.standard_normal((len(regimes), 1)) * np.array([0.02, 0.06, 0.04, 0.07, 0.02, 0.05])
    return (REGIMES[regimes] * (1 + load + 0.02 * rng.standard_normal(load.shape))).round(3)


def pump(site: int, seed: int = 0) -> tuple[Floats, Floats, Ints]:
    """A pump's normal history, its new rows, and for each of those the faulty sensor or -1."""
    rng, habits = np.random.default_rng([seed, site]), HABITS[site] / HABITS[site].sum()
    history = readings(rng.choice(len(REGIMES), HISTORY[site], p=habits), rng)
    regimes = np.repeat(rng.choice(len(REGIMES), NEW_ROWS // 10, p=habits), 10)
    faulty = np.full(NEW_ROWS, -1)
    for sensor, rows, _ in FAULTS:
        regimes[rows], faulty[rows] = 1, SENSORS.index(sensor)
    new = readings(regimes, rng)
    for sensor, rows, like in FAULTS:
        column = SENSORS.index(sensor)
        new[rows, column] = readings(np.full(NEW_ROWS, like)[rows], rng)[:, column]
    return history, new, faulty


def demonstrate_fleet(folder: PathLike | None = None, seed: int = 0) -> Demonstration:
    """Write the fleet's files, fit together and alone, and score. Without `folder`, nothing is kept."""
    pumps, run = [pump(site, seed) for site in range(len(HISTORY))], RunOptions(seed=seed, alone=True)
    columns = ColumnOptions(drop=["time"])
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        root = scratch if folder is None else _empty_folder(Path(folder))
        files = [root / f"pump-{site}.csv" for site in range(len(pumps))]
        for site, (history, new, _) in enumerate(pumps):
            _write(files[site], history, "2024-03-01")
            _write(root / f"new-{site}.csv", new, "2024-04-01")
        fitted = fit_dictionary(Sources(files, columns=columns), root / "model", run=run)
        together, alone = [], []
        for site, (_, new, faulty) in enumerate(pumps):
            score_file(root / "model", root / f"new-{site}.csv", site, root / f"scores-{site}.csv")
            solo = fit_dictionary(
                Sources([files[site]], columns=columns),
                scratch / "alone",
                DictionarySettings(compare=False),
                run,
            )
            together.append(_detection(fitted.profiles[site].monitor, new, faulty))
            alone.append(_detection(solo.profiles[0].monitor, new, faulty))
    return Demonstration(fitted, together, alone)


def _detection(monitor: Monitor, X: Floats, faulty: Ints) -> Detection:
    scores, broken = monitor.score(X), faulty >= 0
    named = scores.alarm & (scores.blame.argmax(axis=1) == faulty)
    return Detection(scores.alarm[~broken].mean(), scores.alarm[broken].mean(), named[broken].mean())


def _empty_folder(folder: Path) -> Path:
    Guard().empty_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _write(path: Path, X: Floats, first_day: str) -> None:
    times = np.datetime64(first_day, "m") + 10 * np.arange(len(X))
    with replacing(path) as temporary:
        temporary.write_text(csv_line(["time", *SENSORS]) + "".join(csv_lines([times.astype(str), *X.T])))
