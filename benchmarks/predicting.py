"""The whole `ppdm predict` command with a default model, against a LightGBM script; and what --explain adds.

LightGBM imports scikit-learn if that is installed, which is much of its time on a few rows. So it also runs
with that import blocked.
"""

from __future__ import annotations

import gzip
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import PPDM, command, in_turn

COLUMNS, SITES, EXPLAINED_ROWS = 24, 4, 1000
ADULT = data.PUBLIC / "tables" / "adult-train.csv.gz"

#: Its arguments: the model, the new rows, the output.
_LIGHTGBM = """
import sys, lightgbm, pandas
model = lightgbm.Booster(model_file=sys.argv[1])
X = pandas.read_csv(sys.argv[2])[model.feature_name()]
pandas.DataFrame(model.predict(X)).to_csv(sys.argv[3], index=False)
"""
_NO_SKLEARN = "import sys; sys.modules['sklearn'] = None"


def run(quick: bool = False) -> dict[str, Any]:
    rows, rounds = (4000, 1) if quick else (1_000_000, 3)
    skipped = {"skipped": "it needs a full run, and tables/adult-{train,test}.csv.gz under PPDM_DATA"}
    return {
        **{f"{classes} classes": against_lightgbm(rows, classes, rounds) for classes in (2, 4)},
        "explaining Adult": explaining(rounds) if ADULT.exists() and not quick else skipped,
    }


def against_lightgbm(rows: int, classes: int, rounds: int) -> dict[str, Any]:
    """Both models learn from `rows` rows. Each ratio is to the first LightGBM script's time."""
    import lightgbm

    with tempfile.TemporaryDirectory() as name:
        folder, (X, y) = Path(name), data.generated(rows, COLUMNS)
        for site in range(SITES):
            data.write_rows(folder / f"{site}.csv", X[site::SITES], y[site::SITES] % classes)
        command(*PPDM, "train", folder / "{site}.csv", "--sites", SITES, "-o", folder / "model.h5")
        peer = lightgbm.LGBMClassifier(n_estimators=300, verbose=-1)
        peer.fit(X, y % classes, feature_name=[f"x{j}" for j in range(COLUMNS)])
        peer.booster_.save_model(folder / "model.txt")

        found, new = {}, folder / "new.csv"
        script = partial(command, sys.executable, "-c")
        files = (folder / "model.txt", new, folder / "peer.csv")
        contenders = {
            "LightGBM": partial(script, _LIGHTGBM, *files),
            "LightGBM without scikit-learn": partial(script, _NO_SKLEARN + _LIGHTGBM, *files),
            "ppdm": partial(command, *PPDM, "predict", folder / "model.h5", new, "-o", folder / "ours.csv"),
        }
        for count in (10, rows):
            data.write_rows(new, *data.generated(count, COLUMNS, seed=1))
            found[f"{count:,} rows"] = in_turn(contenders, rounds)
        return found


def explaining(rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        model, new = Path(folder, "model.h5"), Path(folder, "new.csv")
        command(*PPDM, "train", ADULT, "--sites", 6, "-o", model)
        with gzip.open(ADULT.with_name("adult-test.csv.gz"), "rt") as file:
            new.write_text("".join(islice(file, 1 + EXPLAINED_ROWS)))
        predict = partial(command, *PPDM, "predict", model, new)
        return in_turn({"ppdm": predict, "ppdm --explain": partial(predict, "--explain")}, rounds)
