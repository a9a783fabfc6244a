"""Running contenders in turn, each in a fresh process, and describing the machine."""

from __future__ import annotations

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from ppdm_mpi.federation.releases import Release

ROOT = Path(__file__).parent.parent
PPDM = (sys.executable, "-m", "ppdm_mpi")
TIME_LIMIT = 3600
#: A contender that takes more seconds than this runs only once.
LONG = 30

_PACKAGES = (
    "numpy",
    "scipy",
    "scikit-learn",
    "himalaya",
    "lightgbm",
    "catboost",
    "xgboost-cpu",
    "pandas",
    "pyarrow",
    "mpi4py",
    "mpich",
    "cryptography",
)
_CALL = """
import importlib, json, sys
module, name, arguments = json.loads(sys.argv[1])
print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""
# A process's peak memory counts its parent's, so a small parent stands between.
_WATCH = """
import json, resource, subprocess, sys, time
began = time.perf_counter()
done = subprocess.run(sys.argv[2:], stdout=subprocess.PIPE, text=True, timeout=float(sys.argv[1]))
seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
figures = {"processor_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}
print(json.dumps({"seconds": seconds, **figures, "output": done.stdout, "status": done.returncode}))
"""

VALUES = Release("values", "All sites learned the sum of made-up values.")


class Crashed(RuntimeError):
    """A signal ended the command."""


def machine() -> dict[str, Any]:
    import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that it is listed
    from threadpoolctl import threadpool_info

    from ppdm_mpi import __version__
    from ppdm_mpi.methods.kernel.networks import fused
    from ppdm_mpi.numerics.threads import core_share

    versions, processor = {"python": platform.python_version(), "ppdm-mpi": __version__}, platform.machine()
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t: ")
    blas = [library for library in threadpool_info() if library["user_api"] == "blas"]
    return {
        "processor": processor,
        "cores": core_share(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "blas": [f"{b['internal_api']} {b['version']} {b.get('architecture')}" for b in blas],
        "kernel": fused.in_use(),
        "versions": versions,
    }


def command(*words: Any, root: Path = ROOT) -> dict[str, Any]:
    """A command's seconds, processor seconds and output, and the peak memory of its largest process.

    It runs in the checkout `root`, and imports ppdm from there.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    modules = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    environment = {"UCX_NET_DEVICES": "lo", **os.environ, "PATH": path, "PYTHONPATH": modules}
    watched = [sys.executable, "-c", _WATCH, str(TIME_LIMIT), *map(str, words)]
    done = subprocess.run(watched, cwd=root, env=environment, capture_output=True, text=True)
    found: dict[str, Any] = json.loads(done.stdout) if done.returncode == 0 else {"status": 1}
    if (status := found.pop("status")) < 0:
        raise Crashed(signal.Signals(-status).name)
    if status:
        raise RuntimeError(f"{words} failed:\n{done.stderr}")
    return found


def isolated(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """The function's figures from a fresh process, with that process's peak memory."""
    found = command(
        sys.executable, "-c", _CALL, json.dumps([function.__module__, function.__name__, arguments])
    )
    figures = json.loads(found.pop("output").splitlines()[-1])
    return found | figures


def compare(contenders: Mapping[str, Sequence[Any]], rounds: int) -> dict[str, Any]:
    """Each (function, *arguments) at its quickest of `rounds`, with its time over that of the first."""
    return in_turn({name: partial(isolated, *call) for name, call in contenders.items()}, rounds)


def in_turn(contenders: Mapping[str, Callable[[], dict[str, Any]]], rounds: int) -> dict[str, Any]:
    """Like `compare`, for contenders that start their own processes. A peer that crashes is listed."""
    first, crashed = {}, {}
    for name, call in contenders.items():
        try:
            first[name] = call()
        except Crashed as cause:
            if name.startswith("ppdm") or not first:
                raise
            crashed[name] = {"crashed": str(cause)}
    brief = {name: contenders[name] for name, found in first.items() if found["seconds"] < LONG}
    later = [first | {name: call() for name, call in brief.items()} for _ in range(rounds - 1)]
    return fastest([first, *later]) | crashed


def training(arguments: Sequence[Any], test: Path, model: Path, root: Path = ROOT) -> dict[str, Any]:
    """The figures of `ppdm train` on 2 ranks, with what it chose and its model's error on `test`."""
    found = command("mpiexec", "-n", 2, *PPDM, "train", *arguments, "-o", model, "--json", root=root)
    summary = json.loads(found["output"])
    tested = json.loads(command(*PPDM, "evaluate", model, test, "--json", root=root)["output"])
    chosen = {
        key: summary[key] for key in ("sigma", "ridge", "basis_size", "sums", "blend") if key in summary
    }
    return found | chosen | {"error": 100 - 100 * tested["accuracy"], "phases": summary["seconds"]}


def peer_training(peer: str, files: Sequence[Any], test: Path, task: str = "classify") -> dict[str, Any]:
    """The figures of a peer's script on the pooled files, with its model's error on `test`."""
    script = (sys.executable, "-m", "benchmarks.peers")
    with tempfile.NamedTemporaryFile() as model:
        found = command(*script, "fit", peer, task, model.name, *files)
        return found | {"error": float(command(*script, "score", peer, task, model.name, test)["output"])}


def fastest(rounds: Sequence[Mapping[str, dict[str, Any]]]) -> dict[str, Any]:
    best = {name: min((found[name] for found in rounds), key=lambda f: f["seconds"]) for name in rounds[0]}
    first = next(iter(best.values()))["seconds"]
    return {
        name: {key: value for key, value in found.items() if key != "output"}
        | {"ratio": found["seconds"] / first}
        for name, found in best.items()
    }


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def plot_seconds(comparisons: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """A panel of bars for each comparison that ran."""
    from matplotlib.figure import Figure

    shown = {
        title: {name: figures for name, figures in found.items() if "crashed" not in figures}
        for title, found in comparisons.items()
        if "skipped" not in found
    }
    heights = [len(found) + 1.5 for found in shown.values()]
    figure = Figure(figsize=(8, 0.3 * sum(heights) + 0.4), layout="constrained")
    panels = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, found) in zip(panels, shown.items(), strict=True):
        colours = ["#0072b2" if name.startswith("ppdm") else "#aaaaaa" for name in found]
        bars = axes.barh(list(found), [figures["seconds"] for figures in found.values()], color=colours)
        axes.bar_label(bars, [f" {f['seconds']:.2f} s ({f['ratio']:.1f}×)" for f in found.values()])
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.22)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
