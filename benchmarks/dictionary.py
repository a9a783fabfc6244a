"""The dictionary: an EM step against scikit-learn, two ranks against one, and quality on the ASD servers."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.dictionary import fleet
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.monitoring.atoms import FAMILIES, Atoms, Columns, Mixture, Prior
from ppdm_mpi.monitoring.protocol import Dictionary, DictionarySettings, Profile, learn_dictionary
from ppdm_mpi.monitoring.protocol.em import em_step
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import thread_count

COLUMNS = ATOMS = 16
SERVERS = 12


def run(quick: bool = False) -> dict[str, Any]:
    rows = 20_000 if quick else 200_000
    result = {
        "em_step": against_scikit_learn(rows),
        "memory": working_memory(rows),
        "ranks": two_ranks(2 * rows),
    }
    folder = Path(os.environ.get("PPDM_DATA", "")) / "asd"
    if not folder.is_dir():
        return {**result, "asd": {"skipped": "PPDM_DATA does not name a folder that holds asd/"}}
    sizes = (20,) if quick else (20, 50, 1000)
    return {**result, "asd": {rows: on_servers(folder, rows, range(1)) for rows in sizes}}


def blobs(rows: int, total: int | None = None) -> tuple[Floats, Mixture]:
    """Rows from overlapping Gaussians, and a start near them for a federation of `total` rows."""
    rng = np.random.default_rng(0)
    centres = 1.5 * rng.standard_normal((ATOMS, COLUMNS))
    X = centres[rng.integers(ATOMS, size=rows)] + rng.standard_normal((rows, COLUMNS))
    family = FAMILIES["gaussian"](
        Columns(total or rows, True, X.mean(0), X.std(0), np.arange(COLUMNS)), Prior()
    )
    atoms = Atoms(family.scaled(centres).T, np.tile(np.eye(COLUMNS), (ATOMS, 1, 1)))
    return X, Mixture(family, atoms, np.full(ATOMS, 1 / ATOMS))


def _steps(X: Floats, start: Mixture, count: int) -> Mixture:
    """Whole steps at four sites in this process, masked sums included."""

    async def program(fed: Federation) -> Mixture:
        mixture, own = start, np.array_split(X, 4)[fed.site.index]
        for _ in range(count):
            mixture = (await em_step(fed, mixture, own)).after
        return mixture

    return run_sites(4, program, RunOptions(alone=True)).results[0]


def against_scikit_learn(rows: int, steps: int = 5) -> dict[str, Any]:
    """Seconds a step, as the difference between a long and a short fit, so that set-up does not count."""
    from sklearn.mixture import GaussianMixture

    X, start = blobs(rows)
    Z = np.ascontiguousarray(start.family.scaled(X).T)

    def peer(data: Floats, count: int) -> GaussianMixture:
        means, precisions = (
            array.astype(data.dtype) for array in (start.atoms.means, start.atoms.precisions)
        )
        given = {"weights_init": start.weights, "means_init": means, "precisions_init": precisions}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it has not converged
            return GaussianMixture(ATOMS, tol=0, max_iter=count, init_params="random", **given).fit(data)

    def per_step(fit: Callable[[int], object]) -> float:
        short, long = (min(_seconds(fit, count) for _ in range(3)) for count in (1, 1 + steps))
        return (long - short) / steps

    single = Z.astype(np.float32)
    ours = per_step(lambda count: _steps(X, start, count))
    peers = {"float64": per_step(lambda n: peer(Z, n)), "float32": per_step(lambda n: peer(single, n))}
    return {
        "rows": rows,
        "threads": thread_count(),
        "seconds": ours,
        "scikit_learn": {
            name: {"seconds": spent, "times_ours": spent / ours} for name, spent in peers.items()
        },
        "log_density": _steps(X, start, steps).log_density(X).mean(),
        "scikit_learn_log_density": peer(Z, steps).score(Z) - np.log(start.family.scale).sum(),
    }


def _seconds(work: Callable[[int], object], count: int) -> float:
    began = time.perf_counter()
    work(count)
    return time.perf_counter() - began


def working_memory(rows: int) -> dict[int, float]:
    """Peak megabytes beyond the data, for a whole fit with its calibration and comparison."""
    peaks = {}
    for count in (rows, 4 * rows):
        X = blobs(count)[0]
        tracemalloc.start()
        _fit([X], DictionarySettings(ATOMS))
        peaks[count] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    return peaks


def two_ranks(rows: int) -> dict[str, Any]:
    """The whole command on four sites' files, with one thread a rank: the best of three runs."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "UCX_NET_DEVICES": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        for site, part in enumerate(np.array_split(blobs(rows)[0], 4)):
            np.savetxt(f"{folder}/{site}.csv", part, "%.6g", ",")
        flags = f"--sites 4 --atoms {ATOMS} --threads 1 --json --quiet -o model".split()

        def timed(ranks: int) -> tuple[float, float]:
            command = ["mpiexec", "-n", str(ranks), sys.executable, "-m", "ppdm_mpi", "dictionary", "fit"]
            began = time.perf_counter()
            output = subprocess.check_output(
                [*command, "{site}.csv", *flags], cwd=folder, env=environment, timeout=900
            )
            return time.perf_counter() - began, sum(json.loads(output)["seconds"].values())

        one, two = np.min([[timed(1), timed(2)] for _ in range(3)], axis=0).tolist()
    return {
        "rows": rows,
        **{
            name: {"one_rank": one[i], "two_ranks": two[i], "speed_up": one[i] / two[i]}
            for i, name in enumerate(("with_start_up", "files_to_model"))
        },
    }


def _fit(
    parts: list[Floats], settings: DictionarySettings, seed: int = 0
) -> list[tuple[Dictionary, Profile]]:
    options = RunOptions(seed=seed, alone=True, on_warning=lambda text: None)
    outcome = run_sites(
        len(parts), lambda fed: learn_dictionary(fed, parts[fed.site.index], settings), options
    )
    return list(outcome.results.values())


def on_servers(folder: Path, rows: int, seeds: range) -> dict[str, Any]:
    """Means over servers and seeds, with `rows` random training rows a server and 12 atoms.

    Log-density and false alarms are those of the normal test rows, which come later.
    """
    from sklearn.metrics import roc_auc_score

    servers = [dict(np.load(folder / f"omi-{number + 1}.npz")) for number in range(SERVERS)]
    figures: dict[str, list[list[float]]] = {"together": [], "adapted": [], "alone": []}
    verdicts = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        shuffled = [rng.permutation(server["train"]).astype(np.float64) for server in servers]
        fits = _fit([train[:rows] for train in shuffled], DictionarySettings(12), seed)
        for server, train, (_, profile) in zip(servers, shuffled, fits, strict=True):
            alone = _fit([train[:rows]], DictionarySettings(12, compare=False), seed)[0][1].monitor
            for name, monitor in zip(figures, (*profile.monitors, alone), strict=True):
                density, faulty = monitor.mixture.log_density(server["test"]), server["test_label"] > 0
                alarms = monitor.score(server["test"][~faulty]).alarm.mean()
                figures[name].append([density[~faulty].mean(), roc_auc_score(faulty, -density), alarms])
            verdicts.append(profile.comparisons[0].verdict)
    summary = {
        name: {
            **dict(
                zip(("log_density", "auc", "false_alarms"), np.mean(values, axis=0).tolist(), strict=True)
            ),
            "median_log_density": float(np.median(values, axis=0)[0]),
            "false_alarms_5th_to_95th": np.percentile(values, [5, 95], axis=0)[:, 2].tolist(),
        }
        for name, values in figures.items()
    }
    return {**summary, "verdicts": {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))}}


def plot(result: dict[str, Any], folder: Path) -> None:
    """The demonstration's fleet: its regimes, each pump's weights, and the newest pump's alarms."""
    from matplotlib.figure import Figure

    pumps = [fleet.pump(site) for site in range(len(fleet.HISTORY))]
    monitors = [profile.monitor for _, profile in _fit([pump[0] for pump in pumps], DictionarySettings())]
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplot_mosaic([["regimes", "weights"], ["alarms", "alarms"]])
    colours = np.resize(["#0072b2", "#e69f00", "#009e73", "#cc79a7"], len(monitors[0].mixture))
    flow, pressure = fleet.SENSORS.index("flow"), fleet.SENSORS.index("pressure")
    for site, ((history, _, _), monitor) in enumerate(zip(pumps, monitors, strict=True)):
        regimes, weights = monitor.score(history).regime, monitor.mixture.weights
        axes["regimes"].scatter(history[:, flow], history[:, pressure], 4, colours[regimes])
        axes["weights"].barh(site, weights, left=np.cumsum(weights) - weights, color=colours)
    axes["regimes"].set(xlabel="flow", ylabel="pressure", title="Shared: the regimes")
    axes["weights"].set(xlabel="weight", xlim=(0, 1), title="Private: each pump's weights")
    axes["weights"].set_yticks(
        range(len(pumps)), [f"pump {i}, {n} rows" for i, n in enumerate(fleet.HISTORY)]
    )
    axes["weights"].invert_yaxis()

    scores, alarms = monitors[-1].score(pumps[-1][1]), axes["alarms"]
    rows = np.arange(fleet.NEW_ROWS)
    alarms.scatter(rows, -scores.log_density, 6, colours[scores.regime])
    alarms.scatter(
        rows[scores.alarm], -scores.log_density[scores.alarm], 30, "none", ec="black", label="alarm"
    )
    for _, span, _ in fleet.FAULTS:
        alarms.axvspan(span.start, span.stop, color="red", alpha=0.08, lw=0)
        blamed = fleet.SENSORS[scores.blame[span].sum(axis=0).argmax()]
        alarms.text(span.stop + 6, -scores.log_density[span].mean(), f"blamed: {blamed}", va="center")
    title = f"New readings at pump {len(pumps) - 1}; planted faults are shaded"
    alarms.set(xlabel="row", ylabel="− log-density", yscale="log", title=title)
    alarms.legend(loc="upper right")
    figure.savefig(folder / "dictionary-fleet.png", dpi=100)
