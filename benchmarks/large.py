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

    figure, markers = Figure(figsize=(9, 3.4), layout="constrained"), dict(zip(PEERS, "s^Dv", strict=True))
    panels = figure.subplots(1, len(result), sharex=True)
    for axes, (title, found) in zip(panels, result.items(), strict=True):
        axes.plot(found["ppdm"]["seconds"], found["ppdm"]["error"], "o", ms=10, label="ppdm, at four sites")
        for name, marker in markers.items():
            axes.semilogx(found[name]["seconds"], found[name]["error"], marker, color="#666666", label=name)
        # Each panel spans as many points, so that a small difference looks small.
        middle = sum(each["error"] for each in found.values()) / len(found)
        axes.set(title=title, xlabel="seconds from CSV files to a model", ylabel="test error, %")
        axes.set_ylim(middle - 3.5, middle + 3.5)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xticks([10, 30, 100, 300])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(folder / "large.png", dpi=100)
