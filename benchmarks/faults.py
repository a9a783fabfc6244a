"""Kills a rank at seeded random moments of real jobs and resumes them, and stops a rank to time the alarm."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tests.interruptions import COMMANDS, TIMEOUT, Job, write_sites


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
        "after_all_had_saved": sum(kill["saved"] for kill in kills),
        "of_which_skipped_work": sum(kill["saved"] and kill["messages"] < 1 for kill in kills),
        "resumed_to_the_same_bits": sum(kill["difference"] == 0 for kill in kills),
        "largest_difference": max(kill["difference"] for kill in kills),
        "stops": len(stops),
        "stopped_rank_named": sum(stop["named"] and stop["status"] != 0 for stop in stops),
        "longest_seconds_beyond_timeout": max(stop["seconds"] for stop in stops) - TIMEOUT,
        "cases": kills + stops,
    }
