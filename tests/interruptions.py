"""Real jobs in which a rank is killed or stopped at a random moment, for the tests and the fault benchmark.

Needs Linux, to tell a running rank from one that has just exited.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ppdm_mpi.jobs.audit import audit
from tests.helpers import find_mpiexec, finish, start

SITES, RANKS, TIMEOUT = 6, 3, 3
COMMANDS = {
    "committee": ["train", "-o", "out/model.h5", "--keep-modules"],
    "pooled": ["train", "-o", "out/model.h5", "--method", "pooled"],
    "dictionary": ["dictionary", "fit", "-o", "out", "--label", "class", "--atoms", "8"],
}
# Each rank leaves its process number in a file, and then becomes ppdm.
_RANK = ["sh", "-c", 'echo $$ >"rank-${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"; exec "$@"', "sh"]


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
        self._command += ["--ledger", "ledger"]
        self._folder, self._expected = folder / "faulty", folder / "uninterrupted"
        self._clear()
        began = time.monotonic()
        self._complete(RANKS)
        self._seconds = time.monotonic() - began
        self._folder.rename(self._expected)
        self._all_messages = _data_messages(self._expected)

    def kill_and_resume(self, rng: np.random.Generator, once_saved: bool = False) -> dict[str, Any]:
        """With `once_saved`, the kill comes as soon as all sites hold a state, and not at a random moment.

        "saved" says whether all sites held one. "messages" are the resumed run's, as a share of a whole
        run's, so it is 1 if the run started from scratch.
        """
        case, _ = self._interrupt(rng, once_saved, lambda pid: os.kill(pid, signal.SIGKILL))
        saved = self._all_saved()
        shutil.rmtree(self._folder / "ledger", ignore_errors=True)
        ranks = int(rng.integers(1, 5))
        reached = re.search("had reached: (.*)", self._complete(ranks))
        return {
            **case,
            "resumed_on": ranks,
            "saved": saved,
            "messages": _data_messages(self._folder) / self._all_messages,
            "reached": reached and reached[1],
            "difference": difference(self._folder / "out", self._expected / "out"),
        }

    def stop(self, rng: np.random.Generator) -> dict[str, Any]:
        case, stderr = self._interrupt(rng, False, lambda pid: None, "--timeout", str(TIMEOUT))
        return {**case, "named": f"(rank {case['rank']}) has stalled" in stderr}

    def _interrupt(
        self, rng: np.random.Generator, once_saved: bool, then: Callable[[int], None], *flags: str
    ) -> tuple[dict[str, Any], str]:
        rank, moment = int(rng.integers(RANKS)), 0.0 if once_saved else rng.uniform() * self._seconds
        while True:
            self._clear()
            process = self._start(RANKS, *flags)
            time.sleep(moment)
            while once_saved and process.poll() is None and not self._all_saved():
                time.sleep(0.002)
            if pid := self._freeze(rank, process):
                break
            # This run was quicker than the first, and ended before the moment came.
            assert finish(process).returncode == 0 and self._all_saved()
            moment *= 0.8
        began = time.monotonic()
        then(pid)
        stderr = finish(process).stderr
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

    def _all_saved(self) -> bool:
        """Whether there is a state that every site holds, besides a dictionary's before its first step."""
        folders = [self._folder / "checkpoint" / f"site-{site:03d}" for site in range(SITES)]
        held = [{path.name for path in each.glob("*-*[0-9].h5")} for each in folders]
        return bool(set.intersection(*held) - {"dictionary-000000.h5"})

    def _clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        (self._folder / "out").mkdir(parents=True)

    def _start(self, ranks: int, *flags: str) -> subprocess.Popen[str]:
        ppdm = [sys.executable, "-m", "ppdm_mpi", *self._command, *flags]
        return start([find_mpiexec(), "-n", ranks, *_RANK, *ppdm], cwd=self._folder)

    def _complete(self, ranks: int) -> str:
        done = finish(self._start(ranks))
        assert done.returncode == 0, done
        return done.stderr


def _data_messages(folder: Path) -> int:
    """The messages that the folder's run sent, besides the public ones that every start repeats."""
    kinds = audit(folder / "ledger").kinds()
    return sum(sent["messages"] for kind, sent in kinds.items() if kind != "public")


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
