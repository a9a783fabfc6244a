"""Kills a rank at seeded random moments of real jobs and resumes them, and stops a rank to time the alarm.

Needs Linux, to tell a running rank from one that has just exited.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

SITES, RANKS, TIMEOUT = 6, 3, 3
COMMANDS = {
    "committee": ["train", "-o", "out/model.h5", "--keep-modules"],
    "pooled": ["train", "-o", "out/model.h5", "--method", "pooled"],
    "dictionary": ["dictionary", "fit", "-o", "out", "--label", "class", "--atoms", "8"],
}
# Each rank leaves its process number in a file, and then becomes ppdm.
_RANK = ["sh", "-c", 'echo $$ >"rank-${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"; exec "$@"', "sh"]


def run(quick: bool = False) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        files = write_sites(Path(folder), rows=300 if quick else 4000)
        jobs = [Job(kind, files, Path(folder) / kind) for kind in COMMANDS]
        kills = [jobs[n % len(jobs)].kill_and_resume(rng) for n in range(3 if quick else 50)]
        stops = [jobs[n % len(jobs)].stop(rng) for n in range(1 if quick else 9)]
    return {
        "kills": len(kills),
        "exited_non_zero": sum(kill["status"] != 0 for kill in kills),
        "longest_exit_seconds": max(kill["seconds"] for kill in kills),
        "after_the_checkpoint_began": sum(kill["reached"] is not None for kill in kills),
        "resumed_to_the_same_bits": sum(kill["difference"] == 0 for kill in kills),
        "largest_difference": max(kill["difference"] for kill in kills),
        "stops": len(stops),
        "stopped_rank_named": sum(stop["named"] and stop["status"] != 0 for stop in stops),
        "longest_seconds_beyond_timeout": max(stop["seconds"] for stop in stops) - TIMEOUT,
        "cases": kills + stops,
    }


def write_sites(folder: Path, rows: int, sites: int = SITES) -> list[Path]:
    """Eight overlapping clusters in four classes."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(8, 10))
    header = ",".join([*(f"x{column}" for column in range(10)), "class"])
    files = [folder / f"site-{site}.csv" for site in range(sites)]
    for file in files:
        cluster = rng.integers(8, size=rows)
        table = np.column_stack([centres[cluster] + rng.normal(size=(rows, 10)), cluster % 4])
        np.savetxt(file, table, "%.6g", ",", header=header, comments="")
    return files


def difference(folder: Path, expected: Path) -> float:
    """The largest difference between two folders' stored arrays, relative to each array's largest entry."""
    found, wanted = _arrays(folder), _arrays(expected)
    if not wanted or {k: v.shape for k, v in found.items()} != {k: v.shape for k, v in wanted.items()}:
        return float("inf")
    return max(
        float(np.abs(found[name] - array).max(initial=0) / (np.abs(array).max(initial=0) or 1))
        for name, array in wanted.items()
    )


class Job:
    """One command on these files. Making it runs the command once, uninterrupted."""

    def __init__(self, kind: str, files: list[Path], folder: Path) -> None:
        self.kind = kind
        self._command = [*COMMANDS[kind], *map(str, files), "--threads", "1", "--checkpoint", "checkpoint"]
        self._folder, self._expected = folder / "faulty", folder / "uninterrupted"
        self._clear()
        began = time.monotonic()
        self._complete(RANKS)
        self._seconds = time.monotonic() - began
        self._folder.rename(self._expected)

    def kill_and_resume(self, rng: np.random.Generator, earliest: float = 0.0) -> dict[str, Any]:
        """`earliest` is the share of the job that passes before the kill, at least."""
        case, _ = self._interrupt(rng, earliest, lambda pid: os.kill(pid, signal.SIGKILL))
        ranks = int(rng.integers(1, 5))
        reached = re.search("had reached: (.*)", self._complete(ranks))
        return {
            **case,
            "resumed_on": ranks,
            "reached": reached and reached[1],
            "difference": difference(self._folder / "out", self._expected / "out"),
        }

    def stop(self, rng: np.random.Generator) -> dict[str, Any]:
        case, stderr = self._interrupt(rng, 0.0, lambda pid: None, "--timeout", str(TIMEOUT))
        return {**case, "named": f"(rank {case['rank']}) has stalled" in stderr}

    def _interrupt(
        self, rng: np.random.Generator, earliest: float, then: Callable[[int], None], *flags: str
    ) -> tuple[dict[str, Any], str]:
        rank, moment = int(rng.integers(RANKS)), rng.uniform(earliest, 1) * self._seconds
        while True:
            self._clear()
            process = self._start(RANKS, *flags)
            time.sleep(moment)
            if pid := self._freeze(rank, process):
                break
            # This run was quicker than the first, and ended before the moment came.
            _wait(process)
            moment *= 0.8
        began = time.monotonic()
        then(pid)
        stderr = _wait(process)
        seconds = time.monotonic() - began
        case = {"job": self.kind, "rank": rank, "moment": moment, "status": process.returncode}
        return {**case, "seconds": seconds}, stderr

    def _freeze(self, rank: int, process: subprocess.Popen[str]) -> int | None:
        """Stop the rank and return its process number, or None if it has exited."""
        note = self._folder / f"rank-{rank}"
        while process.poll() is None:
            with suppress(OSError, ValueError):
                pid = int(note.read_text())
                os.kill(pid, signal.SIGSTOP)
                if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T":
                    return pid
            time.sleep(0.005)
        return None

    def _clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        (self._folder / "out").mkdir(parents=True)

    def _start(self, ranks: int, *flags: str) -> subprocess.Popen[str]:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return subprocess.Popen(
            ["mpiexec", "-n", str(ranks), *_RANK, sys.executable, "-m", "ppdm_mpi", *self._command, *flags],
            cwd=self._folder,
            env={**os.environ, "PATH": path, "UCX_NET_DEVICES": "lo"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def _complete(self, ranks: int) -> str:
        process = self._start(ranks)
        stderr = _wait(process)
        if process.returncode:
            raise RuntimeError(f"the {self.kind} job failed:\n{stderr}")
        return stderr


def _wait(process: subprocess.Popen[str]) -> str:
    try:
        return process.communicate(timeout=120)[1]
    except subprocess.TimeoutExpired:
        process.terminate()
        raise


def _arrays(folder: Path) -> dict[tuple[str, str], Any]:
    """Everything but `meta`, which holds timings."""
    arrays = {}
    for path in folder.glob("*.h5"):
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            for name in names:
                if name != "meta" and isinstance(file[name], h5py.Dataset):
                    arrays[path.name, name] = np.asarray(file[name], np.float64)
    return arrays
