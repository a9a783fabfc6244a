import json

import numpy as np
import pytest

from ppdm_mpi.data.declared import read_declared
from tests.data.forms import sample


@pytest.fixture
def file(tmp_path):
    frame = sample(60).assign(
        name=[f"secret {i}" for i in range(60)], day="2024-01-02", icd=["042", "0042"] * 30
    )
    frame.loc[0, "ward"] = "attic"
    frame.to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


def test_a_draft_fits_its_file_and_says_that_it_is_not_private(ppdm, file, tmp_path):
    done = ppdm(
        "schema", file, "--label", "outcome", "--missing", "visits=0", "-o", out := tmp_path / "s.json"
    )
    draft = json.loads(out.read_text())
    assert (draft["label"], draft["classes"], draft["missing"]) == (
        "outcome",
        ["sick", "well"],
        {"visits": ["0"]},
    )
    assert draft["columns"] == {
        **dict.fromkeys(["dose", "weight", "visits"], "number"),
        "ward": ["attic", "east wing", "north, old", "Süd"],
        "icd": ["0042", "042"],
    }
    assert "not private" in draft["note"] and "not private" in done.stderr
    assert "'name', 'day'" in done.stderr and "under 5 rows hold 'attic'" in done.stderr
    found = ppdm("stats", file, "--schema", out, "--json").json
    assert list(found["columns"]) == list(draft["columns"])
    assert found["columns"]["visits"]["count"] == np.count_nonzero(sample(60)["visits"])
    assert ppdm("schema", file, "--schema", out).json == draft


def test_bounds_are_round_and_hold_every_value(ppdm, file):
    draft = ppdm("schema", file, "--label", "dose", "--task", "regress", "--bounds").json
    bounds, frame = read_declared(draft).bounds_of(["dose", "Weight", "ward"]), sample(60)
    assert "classes" not in draft and list(bounds) == ["dose", "Weight"]
    for name, (low, high) in bounds.items():
        values = frame[name.lower()]
        assert low <= values.min() and values.max() <= high and high - low < 3 * (values.max() - values.min())
        assert low % 1 == high % 1 == 0


def test_a_draft_never_replaces_its_input(ppdm, file):
    before = file.read_bytes()
    assert ppdm("schema", file, "-o", file, check=False).returncode == 2
    assert file.read_bytes() == before
