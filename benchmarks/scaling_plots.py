"""Pictures of the scaling sweeps and of the cost model's projection."""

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
    kinds = sorted({run["kind"] for run in runs} - {"packed"})
    figure = Figure(figsize=(10, 3 * len(kinds) + 0.4), layout="constrained")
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


def plot_projection(model: dict[str, Any], jobs: Sequence[str], path: Path) -> None:
    """The model against the runs that it was not fitted on, and its projections."""
    kinds = [kind for kind in ("strong", "weak") if f"projected_seconds_{kind}" in model[jobs[0]]]
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    check, *panels = figure.subplots(1, 1 + len(kinds), squeeze=False)[0]
    for job in (*jobs, "sums"):
        check.loglog(*np.transpose(model[job]["checks"]), "o", label=job)
    check.axline((1, 1), (10, 10), color="grey", lw=0.8, zorder=0)
    check.set(title="Runs that were not fitted", xlabel="measured seconds", ylabel="modelled seconds")
    check.legend(frameon=False)
    for kind, axes in zip(kinds, panels, strict=True):
        for job in jobs:
            projected = model[job][f"projected_seconds_{kind}"]
            axes.loglog([*map(int, projected)], [*projected.values()], "--")
        axes.set_xscale("log", base=2)
        axes.set(title=f"Projection, not measured: {kind}", xlabel="ranks", ylabel="seconds")
    figure.savefig(path, dpi=90)
