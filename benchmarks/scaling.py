"""Strong and weak scaling, with one site for each rank.

    mpiexec -n P python -m benchmarks.scaling strong|weak --out DIR   measures one size, into DIR
    mpiexec -n P python -m benchmarks.scaling packed --out DIR        up to 32 sites, for the cost model
    python -m benchmarks.scaling report --out DIR                     fits the cost model to DIR, and plots

Times run from rows in memory to the finished model, masks included. All sizes sum in float64, since float32
would set in at different sizes and pass for scaling.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import cost_model, data
from benchmarks.dictionary import blobs
from benchmarks.harness import VALUES, command, machine, timed
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.maths.arrays import Floats
from ppdm_mpi.maths.classifier import module_winners
from ppdm_mpi.maths.kernel import KernelModel
from ppdm_mpi.maths.mixture import Mixture
from ppdm_mpi.maths.threads import core_share, use_threads
from ppdm_mpi.network.message import Message
from ppdm_mpi.network.mpi import world
from ppdm_mpi.protocols.dictionary.em import em_step
from ppdm_mpi.protocols.supervised.settings import Settings
from ppdm_mpi.protocols.supervised.training import train_classifier
from ppdm_mpi.protocols.supervised.validation import BATCH

JOBS = ("committee", "pooled", "dictionary")
#: Rows in all for strong scaling, and otherwise for each site.
ROWS = {"strong": 320_000, "weak": 80_000, "packed": 10_000}
PACKED_SITES = (4, 8, 16, 32)
FEATURES, LANDMARKS, EM_STEPS = 16, 1024, 15
#: Lengths of the plain masked sums that show latency and bandwidth, and how many of each are timed.
SUMS = {1: 200, 1000: 200, 30_000: 40, 500_000: 6}

Program = Callable[[Federation], Awaitable[Any]]


def run(quick: bool = False) -> dict[str, Any]:
    """The sweeps on this machine's cores, one thread a rank. No size exceeds the cores."""
    cores = core_share()
    sizes = sorted({cores, *(n for n in (1, 2, 4, 8, 12, 16, 32, 64, 128) if n <= cores)})
    with tempfile.TemporaryDirectory() as folder:
        sweeps = [(kind, ranks) for kind in ("strong", "weak") for ranks in sizes]
        for kind, ranks in sweeps + [("packed", 2)] * (2 <= cores < PACKED_SITES[-1]):
            flags = ["--out", folder, "--threads", 1, *(["--rows", 4000, "--repeats", 1] if quick else [])]
            command("mpiexec", "-n", ranks, sys.executable, "-m", "benchmarks.scaling", kind, *flags)
        return summary(Path(folder))


def summary(folder: Path) -> dict[str, Any]:
    """The folder's runs, their speed-ups, and the cost model. Oversubscribed runs are left out."""
    records = [json.loads(path.read_text()) for kind in ROWS for path in folder.glob(f"{kind}-*.json")]
    runs = [run for record in records if not record["oversubscribed"] for run in record["runs"]]
    runs.sort(key=lambda run: run["ranks"])
    efficiency: dict[str, dict[str, float]] = {}
    for found in (run for run in runs if run["job"] in JOBS and run["kind"] != "packed"):
        same = [r for r in runs if all(r[key] == found[key] for key in ("kind", "job", "sites"))]
        gain = same[0]["seconds"] / found["seconds"]
        title = f"{found['kind']}, {found['job']}, {found['sites']} sites"
        efficiency.setdefault(title, {})[str(found["ranks"])] = gain
    left_out = sum(record["oversubscribed"] for record in records)
    return {"speed": efficiency, "cost_model": cost_model.fit(runs), "oversubscribed": left_out, "runs": runs}


def plot(result: dict[str, Any], folder: Path) -> None:
    from benchmarks.scaling_plots import plot_projection, plot_sweeps

    plot_sweeps(result["runs"], JOBS, folder / "scaling.png")
    if "skipped" not in result["cost_model"]:
        plot_projection(result["cost_model"], JOBS, folder / "projection.png")


def site_rows(total: int, count: int, sites: str) -> list[int]:
    """Even sites, or uneven ones of which the largest has three times the rows of the smallest."""
    shares = np.linspace(1, 3 if sites == "uneven" else 1, count)
    return [int(total * share / shares.sum()) for share in shares]


def program_for(job: str, rows: int, total: int, seed: int) -> Program:
    if job == "dictionary":
        return em_steps(blobs(rows)[0], blobs(10_000, total)[1])
    X, y = data.generated(rows, FEATURES, seed)
    settings = Settings(job, sigma=3, ridge=1e-6, basis_size=LANDMARKS, precision="double")
    return lambda fed: train_classifier(fed, X, y, data.CLASSES, settings)


def em_steps(X: Floats, start: Mixture) -> Program:
    """A fixed number of steps, so that every size does the same work for each row."""

    async def program(fed: Federation) -> None:
        mixture = start
        for _ in range(EM_STEPS):
            mixture = (await em_step(fed, mixture, X)).after

    return program


def repeated_sums(length: int) -> Program:
    async def program(fed: Federation) -> None:
        values = np.ones(length)
        for _ in range(SUMS[length]):
            await fed.sum(VALUES, values, bound=1)

    return program


def module_seconds() -> float:
    """What one more module costs a site for each row. Only far more sites than are run here would show it."""
    X, Z = data.generated(8192, FEATURES)[0], data.generated(LANDMARKS, FEATURES, 1)[0]
    modules = [KernelModel(Z, np.ones((LANDMARKS, data.CLASSES)), 3)] * BATCH
    with use_threads(1):
        return min(timed(lambda: module_winners(modules, X, False))[0] for _ in range(3)) / (len(X) * BATCH)


def measure(count: int, programs: Mapping[int, Program], threads: int, repeats: int) -> dict[str, Any]:
    """The quickest of some runs of this rank's sites. A rank that finishes early counts as waiting."""
    comm, found = world.mpi().COMM_WORLD, []
    sent = np.zeros((count, 2), np.int64)

    def note(message: Message) -> None:
        sent[message.sender] += 1, sum(array.nbytes for array in message.arrays)

    options = RunOptions(threads=threads, on_warning=lambda text: None, on_send=note)
    for _ in range(repeats):
        sent[:] = 0
        comm.Barrier()
        began = time.perf_counter()
        traffic = run_sites(count, lambda fed: programs[fed.site.index](fed), options).traffic
        own = {"seconds": time.perf_counter() - began, **asdict(traffic)}
        for scope, counts in (("all", sent.sum(axis=0)), ("site", sent.max(axis=0))):
            own[f"{scope}_messages"], own[f"{scope}_bytes"] = counts.tolist()
        ranks = comm.allgather(own)
        most = {key: max(rank[key] for rank in ranks) for key in own if not key.endswith("_seconds")}
        moving = np.mean([rank["message_seconds"] for rank in ranks])
        waiting = np.mean([rank["waiting_seconds"] + most["seconds"] - rank["seconds"] for rank in ranks])
        found.append(
            most | {"compute": most["seconds"] - moving - waiting, "moving": moving, "waiting": waiting}
        )
    return min(found, key=lambda run: run["seconds"])


def measure_all(kind: str, count: int, total: int, threads: int, repeats: int) -> list[dict[str, Any]]:
    """Every job at `count` sites with `total` rows, and then the plain sums."""
    comm, runs = world.mpi().COMM_WORLD, []
    hosted = range(comm.rank, count, comm.size)
    for job, sites in product(JOBS, ["even"] if kind == "packed" else ["even", "uneven"]):
        if sites == "even" or count > 1:  # one site cannot be uneven, so its run stands for both
            sizes = site_rows(total, count, sites)
            found = measure(
                count, {site: program_for(job, sizes[site], total, site) for site in hosted}, threads, repeats
            )
            most = max(sum(sizes[rank :: comm.size]) for rank in range(comm.size))
        runs.append({"job": job, "sites": sites, "rows": total, "most_rows": most, **found})
    for length in SUMS if count > 1 else ():
        found = measure(count, dict.fromkeys(hosted, repeated_sums(length)), threads, repeats + 1)
        runs.append({"job": "sums", "sites": "even", "length": length, **found})
    common = {"kind": kind, "ranks": comm.size, "count": count, "module_seconds": module_seconds()}
    return [common | run for run in runs]


def oversubscribed(threads: int | None) -> bool:
    """Whether any host's ranks, with their threads, outnumber the cores that they may use."""
    places = world.mpi().COMM_WORLD.allgather((socket.gethostname(), os.sched_getaffinity(0)))
    for host in {name for name, _ in places}:
        allowed = [cores for name, cores in places if name == host]
        if len(allowed) * (threads or 1) > len(set().union(*allowed)):
            return True
    return False


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice([*ROWS, "report"]))
@click.option("--out", type=Path, required=True, metavar="DIR")
@click.option("--rows", type=click.IntRange(4000), help="Rows in all (strong), or else for each site.")
@click.option("--threads", type=click.IntRange(1), default=1, help="Threads for each rank (default 1).")
@click.option(
    "--repeats", type=click.IntRange(1), default=2, help="Runs to take the quickest of (default 2)."
)
def main(kind: str, out: Path, rows: int | None, threads: int, repeats: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    if kind == "report":
        result = summary(out)
        (out / "scaling.json").write_text(
            json.dumps({"format": "ppdm-benchmark", "version": 1, "result": result})
        )
        plot(result, out)
        return
    comm, runs = world.mpi().COMM_WORLD, []
    for count in [n for n in PACKED_SITES if n > comm.size] if kind == "packed" else [comm.size]:
        total = (rows or ROWS[kind]) * (1 if kind == "strong" else count)
        runs += measure_all(kind, count, total, threads, repeats)
    record = {"format": "ppdm-scaling", "version": 1, "oversubscribed": oversubscribed(threads)}
    if comm.rank == 0:
        (out / f"{kind}-{comm.size}.json").write_text(
            json.dumps(record | {"machine": machine(), "runs": runs})
        )


if __name__ == "__main__":
    main()
