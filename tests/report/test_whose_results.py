"""A model's page shows only its own results, or a validation of the way that it was trained."""

import json

import numpy as np
import pandas as pd
import pytest

LINEAR = ["--method", "linear", "--label", "sick"]


@pytest.fixture
def reported(ppdm, tmp_path, monkeypatch):
    """Trains m.h5 on a.csv, and gives the outcome of its report with the results of a command."""
    monkeypatch.chdir(tmp_path)
    for seed, (name, rows) in enumerate({"a": 200, "b": 200, "c": 150}.items()):
        X = np.random.default_rng(seed).normal(size=(rows, 4))
        columns = {"age": X[:, 0], "dose": X[:, 1], "sick": X[:, 0] > X[:, 2], "died": X[:, 3] > 0}
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)

    def report(*command, trained=LINEAR, without=None):
        ppdm("train", "a.csv", *trained, "-o", "m.h5")
        found = ppdm(*command, "--json").json
        (tmp_path / "r.json").write_text(json.dumps({key: found[key] for key in found.keys() - {without}}))
        return ppdm("report", "m.h5", "--results", "r.json", "-o", "page.html", check=False)

    return report


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.csv --label died", "for the label 'died'"),
        ("a.csv --ridge 50", "of another --ridge"),
        ("a.csv --drop dose", "of other columns"),
        ("b.csv", "of other rows"),
    ],
)
def test_the_validation_of_another_model_is_refused(reported, tmp_path, words, cause):
    done = reported("validate", *LINEAR, *words.split())
    assert done.returncode == 2 and cause in done.stderr and not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    "flags", [LINEAR, ["--label", "sick"], ["--label", "sick", "--scaling", "tuned", "--basis-size", 8]]
)
def test_its_own_validation_is_shown(reported, flags):
    assert reported("validate", "a.csv", *flags, "--folds", 2, trained=flags).returncode == 0


def test_the_validation_of_another_kernel_is_refused(reported):
    flags = ["--label", "sick", "--basis-size", 8]
    done = reported("validate", "a.csv", *flags, "--folds", 2, trained=[*flags, "--sigma", 2])
    assert "of another --kernel" in done.stderr


@pytest.mark.parametrize(("file", "status"), [("a.csv", 0), ("c.csv", 2)])
def test_results_that_do_not_record_their_training_are_judged_by_their_rows(reported, file, status):
    assert reported("validate", file, *LINEAR, without="training").returncode == status
