"""Simulated weak scaling beyond the cores at hand, and a check of the simulation against real ranks.

    python -m benchmarks.replay JOB SITES [--latency SECONDS] [--bandwidth BYTES]   one size, on any network

See `critical_path` for the method. Every figure but those of the real ranks is simulated.
"""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import click

from benchmarks import scaling
from benchmarks.critical_path import Network, quickest, record, replay
from benchmarks.harness import command, isolated

#: With this many landmarks even one site may use float32, which therefore cannot pass for scaling.
_MIXED = {"precision": "mixed", "basis_size": 1152}
#: Each job's name in `scaling`, and its settings.
JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "pooled": ("pooled", {**_MIXED, "solver": "iterative"}),
    "pooled-direct": ("pooled", _MIXED),
    "dictionary": ("dictionary", {"steps": 3}),
    "committee": ("committee", {**_MIXED, "solver": "auto"}),
}
SITES, ROWS, RECORDINGS = (1, 4, 16, 64, 256), 80_000, 3
#: Sites' programs differ only in their rows, of which this many sets are made.
_DATA_SETS = 16

_REAL = """
import json, sys
from benchmarks import replay, scaling
comm = scaling.world.mpi().COMM_WORLD
program = replay.program_at(sys.argv[1], json.loads(sys.argv[2]), comm.rank)
found = scaling.measure(program, 1, int(sys.argv[3]))
if comm.rank == 0:
    print(json.dumps(found))
"""


def run(quick: bool = False) -> dict[str, Any]:
    rows, sizes = (2000, SITES[:2]) if quick else (ROWS, SITES)
    simulated = {
        job: {str(count): isolated(simulate, job, [rows] * count) for count in sizes} for job in JOBS
    }
    for runs in simulated.values():
        for found in runs.values():
            found["efficiency"] = runs["1"]["seconds"] / found["seconds"]
    checks = {
        f"{job}, {sites} sites": against_real_ranks(
            job, scaling.site_rows(2 * rows, 2, sites), 1 if quick else 3
        )
        for job, sites in product(JOBS, ["even", "uneven"])
    }
    return {"network": asdict(Network()), "simulated": simulated, "against 2 real ranks": checks}


def plot(result: dict[str, Any], folder: Path) -> None:
    from benchmarks.scaling_plots import plot_replay

    plot_replay(result["simulated"], folder / "replay.png")


def program_at(job: str, sizes: list[int], site: int) -> scaling.Program:
    name, chosen = JOBS[job]
    return scaling.program_for(name, sizes[site], sum(sizes), site, **chosen)


def simulate(job: str, sizes: list[int], recordings: int = RECORDINGS, *network: float) -> dict[str, Any]:
    """The job's simulated seconds and critical path, for sites with these numbers of rows."""
    programs = [program_at(job, sizes, site) for site in range(min(len(sizes), _DATA_SETS))]
    traces = [
        record(len(sizes), lambda fed: programs[fed.site.index % _DATA_SETS](fed)) for _ in range(recordings)
    ]
    return replay(quickest(traces), Network(*network))


def against_real_ranks(job: str, sizes: list[int], repeats: int) -> dict[str, Any]:
    output = command(
        "mpiexec", "-n", len(sizes), sys.executable, "-c", _REAL, job, json.dumps(sizes), repeats
    )
    real, simulated = (
        json.loads(output["output"])["seconds"],
        isolated(simulate, job, sizes, repeats)["seconds"],
    )
    return {"real_seconds": real, "simulated_seconds": simulated, "error": simulated / real - 1}


@click.command(help=__doc__)
@click.argument("job", type=click.Choice(list(JOBS)))
@click.argument("sites", type=click.IntRange(1))
@click.option("--rows", type=click.IntRange(1), default=ROWS, show_default=True, help="Rows at each site.")
@click.option("--recordings", type=click.IntRange(1), default=RECORDINGS, show_default=True)
@click.option("--latency", default=Network.latency, show_default=True, help="Seconds.")
@click.option("--bandwidth", default=Network.bytes_per_second, show_default=True, help="Bytes a second.")
def main(job: str, sites: int, rows: int, recordings: int, latency: float, bandwidth: float) -> None:
    click.echo(
        json.dumps({"simulated": simulate(job, [rows] * sites, recordings, latency, bandwidth)}, indent=1)
    )


if __name__ == "__main__":
    main()
