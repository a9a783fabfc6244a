"""Pictures of the scaling sweeps and of the replay."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Run = dict[str, Any]
PARTS = {
    "compute": ("compute", "#0072b2"),
    "moving": ("messages", "#d55e00"),
    "waiting": ("waiting", "#bbbbbb"),
}


def plot_sweeps(runs: Sequence[Run], jobs: Sequence[str], path: Path) -> None:
    """Bars of a rank's mean time. Strong scaling is drawn as rank-seconds, so that ideal bars are level."""
    kinds = sorted({run["kind"] for run in runs})
    figure = Figure(figsize=(3.2 * len(jobs), 3 * len(kinds) + 0.4), layout="constrained")
    for kind, row in zip(kinds, figure.subplots(len(kinds), len(jobs), squeeze=False), strict=True):
        for job, axes in zip(jobs, row, strict=True):
            for sites, shift in (("even", -0.2), ("uneven", 0.2)):
                chosen = [
                    run for run in runs if (run["kind"], run["job"], run["sites"]) == (kind, job, sites)
                ]
                places, bottom = np.arange(len(chosen)), np.zeros(len(chosen))
                for part, (label, colour) in PARTS.items():
                    height = [run[part] * (run["ranks"] if kind == "strong" else 1) for run in chosen]
                    axes.bar(
                        places + shift, height, 0.36, bottom, color=colour, label=label if shift < 0 else None
                    )
                    bottom += height
            axes.set_xticks(places, [run["ranks"] for run in chosen])
            axes.set(title=f"{job}, {kind}", xlabel="ranks")
        row[0].set_ylabel("seconds × ranks" if kind == "strong" else "seconds")
    title = "Left bars: even sites. Right bars: uneven sites. Ideal scaling is level."
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, title=title, frameon=False
    )
    figure.savefig(path, dpi=90)


def plot_replay(simulated: dict[str, dict[str, Any]], path: Path) -> None:
    """Each job's simulated seconds against its sites. Ideal weak scaling is level."""
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for job, runs in simulated.items():
        counts = [*map(int, runs)]
        axes.loglog(counts, [run["seconds"] for run in runs.values()], "o--", mfc="white", label=job)
    axes.set(
        title="Weak scaling: every point is simulated", xlabel="sites, with a core each", ylabel="seconds"
    )
    axes.set_xticks(counts, map(str, counts))
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)
