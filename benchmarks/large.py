"""A million rows, from CSV files to a model: default flags at four sites, beside the peers on all rows."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import in_turn, peer_training, training
from benchmarks.peers import PEERS

SITES, FEATURES = 4, 24
TABLES = {"Steps, two classes": data.stepped, "Clusters, four classes": data.generated}


def run(quick: bool = False) -> dict[str, Any]:
    rows, rounds = (4000, 1) if quick else (1_000_000, 2)
    return {title: contest(generate, rows, rounds) for title, generate in TABLES.items()}


def contest(generate: data.Generator, rows: int, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = data.write_sites(folder, SITES, rows // SITES, FEATURES, generate, test_rows=rows // 5)
        files, test = [folder / f"{site}.csv" for site in range(SITES)], folder / "test.csv"
        contenders = {
            "ppdm": partial(training, sites, test, folder / "default.h5"),
            "ppdm, trees alone": partial(training, [*sites, "--method", "trees"], test, folder / "trees.h5"),
        }
        return in_turn(
            contenders | {peer: partial(peer_training, peer, files, test) for peer in PEERS}, rounds
        )


def plot(result: dict[str, Any], folder: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (title, found) in zip(figure.subplots(1, len(result)), result.items(), strict=True):
        for name, figures in found.items():
            point, colour = (figures["seconds"], figures["error"]), "#0072b2" if "ppdm" in name else "#666666"
            axes.semilogx(*point, "o", color=colour)
            axes.annotate(name, point, (6, 3), textcoords="offset points", color=colour)
        axes.set(title=title, xlabel="seconds from CSV files to a model", ylabel="test error, %")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.25, 0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "large.png", dpi=100)
