"""Simulated weak scaling beyond the cores at hand, and a check of the simulation against real ranks.

    python -m benchmarks.replay JOB SITES [--latency SECONDS] [--bandwidth BYTES]   one size, on any network

See `critical_path` for the method. Every figure but those of the real ranks is simulated.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import click

from benchmarks import scaling
from benchmarks.critical_path import Network, Trace, quickest, record, replay
from benchmarks.harness import command, isolated
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.network.mpi import world

#: With this many landmarks even one site may use float32, which therefore cannot pass for scaling.
_MIXED = {"precision": "mixed", "basis_size": 1152}
#: Each job's name in `scaling`, and its settings.
JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("default", {}),
    "trees": ("trees", {}),
    "committee": ("committee", {**_MIXED, "solver": "auto"}),
    "pooled": ("pooled", _MIXED),
    "dictionary": ("dictionary", {"steps": 5}),
}
SITES, ROWS, RECORDINGS = (1, 4, 16, 256), 80_000, 2

_REAL = "import json, sys; from benchmarks import replay; replay.time_on_ranks(*json.loads(sys.argv[1]))"


def run(quick: bool = False) -> dict[str, Any]:
    rows, counts, repeats = (2000, (1, 4), 1) if quick else (ROWS, SITES, RECORDINGS)
    checks = {
        f"{job}, {sites} sites": against_real_ranks(job, scaling.site_rows(2 * rows, 2, sites), repeats)
        for job, sites in product(JOBS, ["even", "uneven"])
    }
    # Trees take long to record, and their many short steps even out the noise.
    simulated = {
        job: isolated(weak_scaling, job, counts, rows, 1 if job in ("default", "trees") else repeats)["sites"]
        for job in JOBS
    }
    return {"network": asdict(Network()), "simulated": simulated, "against 2 real ranks": checks}


def plot(result: dict[str, Any], folder: Path) -> None:
    from benchmarks.scaling_plots import plot_replay

    plot_replay(result["simulated"], folder / "replay.png")


def program_at(job: str, sizes: list[int], site: int) -> scaling.Program:
    name, chosen = JOBS[job]
    return scaling.program_for(name, sizes[site], sum(sizes), site, **chosen)


def weak_scaling(
    job: str, counts: Sequence[int], rows: int, recordings: int, *network: float
) -> dict[str, Any]:
    """For each number of sites, the simulated seconds, critical path and efficiency against the first."""
    found: dict[str, dict[str, Any]] = {}
    traces = _recorded(job, [[rows] * count for count in counts], recordings)
    for count, trace in zip(counts, traces, strict=True):
        played = replay(trace, Network(*network))
        found[str(count)] = played | {
            "efficiency": found.get(str(counts[0]), played)["seconds"] / played["seconds"]
        }
    return {"sites": found}


def simulate(job: str, sizes: list[int], recordings: int) -> dict[str, Any]:
    """The job's simulated seconds and critical path, for sites with these numbers of rows."""
    return replay(_recorded(job, [sizes], recordings)[0], Network())


def _recorded(job: str, federations: list[list[int]], recordings: int) -> list[Trace]:
    """A trace for each list of site sizes. They are recorded in turn, so that all meet the same noise."""

    def record_once(sizes: list[int]) -> Trace:
        programs = [program_at(job, sizes, site) for site in range(len(sizes))]
        return record(len(sizes), lambda fed: programs[fed.site.index](fed))

    rounds = [list(map(record_once, federations)) for _ in range(recordings)]
    return [quickest(traces) for traces in zip(*rounds, strict=True)]


def against_real_ranks(job: str, sizes: list[int], repeats: int) -> dict[str, Any]:
    arguments = json.dumps([job, sizes, repeats])
    real = float(command("mpiexec", "-n", len(sizes), sys.executable, "-c", _REAL, arguments)["output"])
    simulated = isolated(simulate, job, sizes, repeats)["seconds"]
    return {"real_seconds": real, "simulated_seconds": simulated, "error": simulated / real - 1}


def time_on_ranks(job: str, sizes: list[int], repeats: int) -> None:
    """Print the quickest run's seconds, from the sites' common start to the last one's end."""
    comm = world.mpi().COMM_WORLD
    program, options = program_at(job, sizes, comm.rank), RunOptions(threads=1, on_warning=lambda text: None)

    async def timed(fed: Federation) -> float:
        comm.Barrier()
        began = time.perf_counter()
        await program(fed)
        return time.perf_counter() - began

    seconds = [max(comm.allgather(run_sites(comm.size, timed, options).result)) for _ in range(repeats)]
    if comm.rank == 0:
        print(min(seconds))


@click.command(help=__doc__)
@click.argument("job", type=click.Choice(list(JOBS)))
@click.argument("sites", type=click.IntRange(1))
@click.option("--rows", type=click.IntRange(1), default=ROWS, show_default=True, help="Rows at each site.")
@click.option("--recordings", type=click.IntRange(1), default=RECORDINGS, show_default=True)
@click.option("--latency", default=Network.latency, show_default=True, help="Seconds.")
@click.option("--bandwidth", default=Network.bytes_per_second, show_default=True, help="Bytes a second.")
def main(job: str, sites: int, rows: int, recordings: int, latency: float, bandwidth: float) -> None:
    found = weak_scaling(job, sorted({1, sites}), rows, recordings, latency, bandwidth)
    click.echo(json.dumps({"simulated": found["sites"][str(sites)]}, indent=1))


if __name__ == "__main__":
    main()
