"""Strong and weak scaling, with one site for each rank.

    mpiexec -n P python -m benchmarks.scaling strong|weak --out DIR   measures one size, into DIR
    python -m benchmarks.scaling report --out DIR                     gathers DIR's speed-ups, and plots

Times run from rows in memory to the finished model, masks included. The default run and the trees have no
flags, so their work for each row falls as they begin to sample. The kernel's jobs have fixed settings, the
direct solver and sums in float64, since quicker ways would set in at different sizes and pass for scaling.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import data
from benchmarks.dictionary import blobs
from benchmarks.harness import command, machine
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.monitoring.atoms import Mixture
from ppdm_mpi.monitoring.protocol.em import em_step
from ppdm_mpi.network.mpi import world
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.threads import core_share
from ppdm_mpi.study.fitting import fit_model
from ppdm_mpi.study.settings import Settings

JOBS = ("default", "trees", "committee", "pooled", "dictionary")
#: Rows in all for strong scaling, and otherwise for each site.
ROWS = {"strong": 320_000, "weak": 80_000}
FEATURES, LANDMARKS, EM_STEPS = 16, 1024, 15

Program = Callable[[Federation], Awaitable[Any]]


def run(quick: bool = False) -> dict[str, Any]:
    """The sweeps on this machine's cores, one thread a rank. No size exceeds the cores."""
    cores = core_share()
    sizes = sorted({cores, *(n for n in (1, 2, 4, 8, 12, 16, 32, 64, 128) if n <= cores)})
    with tempfile.TemporaryDirectory() as folder:
        for kind, ranks in product(ROWS, sizes):
            flags = ["--out", folder, "--threads", 1, *(["--rows", 4000, "--repeats", 1] if quick else [])]
            command("mpiexec", "-n", ranks, sys.executable, "-m", "benchmarks.scaling", kind, *flags)
        return summary(Path(folder))


def summary(folder: Path) -> dict[str, Any]:
    """The folder's runs and their speed-ups. Oversubscribed runs are left out."""
    records = [json.loads(path.read_text()) for kind in ROWS for path in folder.glob(f"{kind}-*.json")]
    runs = [run for record in records if not record["oversubscribed"] for run in record["runs"]]
    runs.sort(key=lambda run: run["ranks"])
    efficiency: dict[str, dict[str, float]] = {}
    for found in runs:
        same = [r for r in runs if all(r[key] == found[key] for key in ("kind", "job", "sites"))]
        gain = same[0]["seconds"] / found["seconds"]
        title = f"{found['kind']}, {found['job']}, {found['sites']} sites"
        efficiency.setdefault(title, {})[str(found["ranks"])] = gain
    left_out = sum(record["oversubscribed"] for record in records)
    return {"speed": efficiency, "oversubscribed": left_out, "runs": runs}


def plot(result: dict[str, Any], folder: Path) -> None:
    from benchmarks.scaling_plots import plot_sweeps

    plot_sweeps(result["runs"], JOBS, folder / "scaling.png")


def site_rows(total: int, count: int, sites: str) -> list[int]:
    """Even sites, or uneven ones of which the largest has three times the rows of the smallest."""
    shares = np.linspace(1, 3 if sites == "uneven" else 1, count)
    return [int(total * share / shares.sum()) for share in shares]


def program_for(job: str, rows: int, total: int, seed: int, steps: int = EM_STEPS, **chosen: Any) -> Program:
    """One site's part in a job with `total` rows. `chosen` overrides a classifier's settings."""
    if job == "dictionary":
        return em_steps(blobs(rows)[0], blobs(10_000, total)[1], steps)
    X, y = data.generated(rows, FEATURES, seed)
    if job in ("default", "trees"):
        settings = Settings("blend" if job == "default" else job)
    else:
        chosen = {"basis_size": LANDMARKS, "precision": "double", "solver": "direct", **chosen}
        settings = Settings(job, sigma=3, ridge=1e-6, **chosen)
    return lambda fed: fit_model(fed, SiteData.of_arrays(X.copy(), y, data.CLASSES), settings)


def em_steps(X: Floats, start: Mixture, steps: int) -> Program:
    """A fixed number of steps, so that every size does the same work for each row."""

    async def program(fed: Federation) -> None:
        fed.site.enter("learning atoms")
        mixture = start
        for _ in range(steps):
            mixture = (await em_step(fed, mixture, X)).after

    return program


def measure(program: Program, threads: int, repeats: int) -> dict[str, Any]:
    """The quickest of some runs of this rank's site. A rank that finishes early counts as waiting."""
    comm, found = world.mpi().COMM_WORLD, []
    options = RunOptions(threads=threads, on_warning=lambda text: None)
    for _ in range(repeats):
        comm.Barrier()
        began = time.perf_counter()
        traffic = run_sites(comm.size, program, options).traffic
        own = {"seconds": time.perf_counter() - began, **asdict(traffic)}
        ranks = comm.allgather(own)
        most = {key: max(rank[key] for rank in ranks) for key in own if not key.endswith("_seconds")}
        moving = np.mean([rank["message_seconds"] for rank in ranks])
        waiting = np.mean([rank["waiting_seconds"] + most["seconds"] - rank["seconds"] for rank in ranks])
        found.append(
            most | {"compute": most["seconds"] - moving - waiting, "moving": moving, "waiting": waiting}
        )
    return min(found, key=lambda run: run["seconds"])


def measure_all(kind: str, total: int, threads: int, repeats: int) -> list[dict[str, Any]]:
    """Every job, with `total` rows and a site for each rank."""
    comm, runs = world.mpi().COMM_WORLD, []
    for job, sites in product(JOBS, ["even", "uneven"]):
        if sites == "even" or comm.size > 1:  # one site cannot be uneven, so its run stands for both
            rows = site_rows(total, comm.size, sites)[comm.rank]
            found = measure(program_for(job, rows, total, comm.rank), threads, repeats)
        runs.append({"kind": kind, "ranks": comm.size, "job": job, "sites": sites, "rows": total, **found})
    return runs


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
    comm = world.mpi().COMM_WORLD
    runs = measure_all(kind, (rows or ROWS[kind]) * (1 if kind == "strong" else comm.size), threads, repeats)
    record = {"format": "ppdm-scaling", "version": 1, "oversubscribed": oversubscribed(threads)}
    if comm.rank == 0:
        (out / f"{kind}-{comm.size}.json").write_text(
            json.dumps(record | {"machine": machine(), "runs": runs})
        )


if __name__ == "__main__":
    main()
