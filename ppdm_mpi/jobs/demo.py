"""`ppdm demo`: the whole job on the bundled Vehicle silhouettes."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.data.splitting import partition, stratified_split
from ppdm_mpi.jobs.evaluate import evaluate
from ppdm_mpi.jobs.run import RunOptions
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.jobs.train import train
from ppdm_mpi.protocols.supervised.settings import Settings
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.model import save_model


def demo(
    sites: int = 10, output: PathLike | None = None, options: RunOptions | None = None
) -> dict[str, Any] | None:
    """Train both methods on uneven sites, and test them. The rank with site 0 gets the test errors."""
    options = options or RunOptions()
    # Each rank writes the same split to a folder of its own, so that hosts need no common disk.
    with tempfile.TemporaryDirectory(prefix="ppdm-demo-") as folder:
        sizes, (test, *files) = _write_split(Path(folder), sites, options.seed)
        models = {}
        for settings in (Settings(keep_modules=True), Settings(method="pooled")):
            kept = output if settings.method == "committee" else None
            checkpoint = options.checkpoint and Path(options.checkpoint) / settings.method
            models[settings.method] = train(
                Sources(files, copied=True), kept, settings, replace(options, checkpoint=checkpoint)
            )
        tested: dict[str, dict[str, Any]] = {}
        path = Path(folder) / "model.h5"
        for method, model in models.items():
            if model is None:
                return None
            save_model(path, model)
            found = evaluate(path, Sources([test]), RunOptions(alone=True, threads=options.threads)) or {}
            tested[method] = found | {"disclosure": model.disclosure}
    committee, pooled = tested["committee"], tested["pooled"]
    return {
        "sites": sites,
        "site_rows": sizes[1:],
        "test_rows": sizes[0],
        "errors": {
            "alone": [1 - accuracy for accuracy in committee["module_accuracy"]],
            "vote": 1 - committee["vote_accuracy"],
            "committee": 1 - committee["accuracy"],
            "pooled": 1 - pooled["accuracy"],
        },
        "disclosure": list(dict.fromkeys(committee["disclosure"] + pooled["disclosure"])),
    }


def _write_split(folder: Path, sites: int, seed: int) -> tuple[list[int], list[Path]]:
    """The row counts and paths of the test file, and then of each site's."""
    header, *lines = bundled_path("vehicle").read_text().splitlines()
    labels, rng = np.array([line.rpartition(",")[2] for line in lines]), np.random.default_rng(seed)
    training, test = stratified_split(labels, 0.3, rng)
    dealt = partition(np.empty((len(training), 0)), None, sites, "paper", rng)
    parts = {"test": test} | {f"site-{site:03d}": training[part] for site, part in enumerate(dealt)}
    for name, part in parts.items():
        (folder / f"{name}.csv").write_text("\n".join([header, *(lines[row] for row in part)]) + "\n")
    return [len(part) for part in parts.values()], [folder / f"{name}.csv" for name in parts]
