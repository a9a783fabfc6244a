"""`ppdm demo`: the whole job on the bundled Vehicle silhouettes."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import ignore
from ppdm_mpi.data.splitting import partition, stratified_split
from ppdm_mpi.federation.accounting import DELTA
from ppdm_mpi.jobs.evaluate import evaluate
from ppdm_mpi.jobs.run import RunOptions
from ppdm_mpi.jobs.sources import Sources
from ppdm_mpi.jobs.train import train
from ppdm_mpi.privacy import sampler
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.model import save_model
from ppdm_mpi.study.settings import Settings

EPSILON = 3.0
#: The default comes first.
_METHODS = ("blend", "committee", "pooled")
_CLASSES = ["bus", "opel", "saab", "van"]


def demo(
    sites: int = 10, output: PathLike | None = None, options: RunOptions | None = None
) -> dict[str, Any] | None:
    """Train several methods on uneven sites, and test them. The rank with site 0 gets the test errors."""
    options = options or RunOptions()
    # Each rank writes the same split to a folder of its own, so that hosts need no common disk.
    with tempfile.TemporaryDirectory(prefix="ppdm-demo-") as folder:
        sizes, (test, *files) = _write_split(Path(folder), sites, options.seed)
        methods = [Settings(method=name) for name in _METHODS]
        if sampler.installed() and options.privacy == "masks":
            methods.append(Settings(epsilon=EPSILON))
        models = {}
        for settings in methods:
            kept = output if settings.method == _METHODS[0] else None
            run = replace(
                options, checkpoint=options.checkpoint and Path(options.checkpoint) / settings.method
            )
            columns = ColumnOptions()
            if settings.epsilon:
                # Its advice on the schema file is of no use to someone who watches.
                columns, run = ColumnOptions(schema=_schema()), replace(run, on_warning=ignore)
            models[settings.method] = train(Sources(files, columns=columns, copied=True), kept, settings, run)
        if None in models.values():
            return None
        # To see how sites do alone and by a vote, their full modules are kept. These rows are public.
        public = RunOptions(alone=True, threads=options.threads, seed=options.seed, allow_row_sharing=True)
        apart = train(
            Sources(files),
            None,
            Settings(method="committee", keep_modules=True),
            replace(public, on_warning=ignore),
        )
        tested: dict[str, dict[str, Any]] = {}
        path = Path(folder) / "model.h5"
        for method, model in (models | {"apart": apart}).items():
            assert model
            save_model(path, model)
            tested[method] = evaluate(path, Sources([test]), public) or {}
    default, private = models[_METHODS[0]], tested.get("private")
    return {
        "sites": sites,
        "site_rows": sizes[1:],
        "test_rows": sizes[0],
        "errors": {
            "alone": [1 - accuracy for accuracy in tested["apart"]["module_accuracy"]],
            "vote": 1 - tested["apart"]["vote_accuracy"],
            **{method: 1 - tested[method]["accuracy"] for method in _METHODS},
        },
        # Apart from the other errors, since noise makes it differ from run to run.
        "private": private and {"epsilon": EPSILON, "delta": DELTA, "error": 1 - private["accuracy"]},
        "shared": default and default.shared,
        "disclosure": list(
            dict.fromkeys(text for model in models.values() if model for text in model.disclosure)
        ),
    }


def _schema() -> dict[str, Any]:
    """Vehicle's columns and classes, which are public."""
    *names, label = bundled_path("vehicle").read_text().partition("\n")[0].split(",")
    return {"label": label, "classes": _CLASSES, "columns": dict.fromkeys(names, "number")}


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
