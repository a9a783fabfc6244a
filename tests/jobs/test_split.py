from collections import Counter

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.data.splitting import SCHEMES
from tests.data.forms import FORMS, NUMERIC_FORMS, sample

IRIS = bundled_path("iris")


def contents(folder):
    return {path.name: path.read_text() for path in sorted(folder.iterdir())}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_line_goes_to_one_file_as_typed(tmp_path, ppdm, scheme):
    arguments = ["split", IRIS, "--sites", 4, "--scheme", scheme, "--test-fraction", 0.2, "--json", "-o"]
    result = ppdm(*arguments, tmp_path / "a").json
    files = contents(tmp_path / "a")
    assert list(files) == [*(f"site-00{site}.csv" for site in range(4)), "test.csv"]
    header, *rows = IRIS.read_text().splitlines()
    assert {text.splitlines()[0] for text in files.values()} == {header}
    assert Counter(line for text in files.values() for line in text.splitlines()[1:]) == Counter(rows)
    assert (result["rows"], result["test_rows"]) == (120, 30)
    assert list(pd.read_csv(tmp_path / "a/test.csv")["class"].value_counts()) == [10, 10, 10]
    ppdm(*arguments, tmp_path / "b")
    ppdm(*arguments, tmp_path / "c", "--seed", 1)
    assert contents(tmp_path / "b") == files != contents(tmp_path / "c")


@pytest.mark.parametrize("form", [*FORMS, *NUMERIC_FORMS])
def test_any_form_becomes_csv_with_the_same_cells(tmp_path, ppdm, form):
    (FORMS | NUMERIC_FORMS)[form](sample(text=form in FORMS), tmp_path / "file")
    ppdm("split", tmp_path / "file", "--sites", 1, "-o", tmp_path)
    before, after = read_table(tmp_path / "file"), read_table(tmp_path / "site-000.csv")
    assert after.header.names == before.header.names
    assert np.array_equal(after.numbers, before.numbers, equal_nan=True)
    assert all(after.text(j) == before.text(j) for j in before.words)


def test_identifiers_and_formulas_stay_text(tmp_path, ppdm):
    (tmp_path / "in.csv").write_text("id,=x,class\n007,1.50,=A1\n12345678901234567891,-2,b\n")
    ppdm("split", tmp_path / "in.csv", "--sites", 1, "-o", tmp_path)
    assert (
        tmp_path / "site-000.csv"
    ).read_text() == "id,'=x,class\n007,1.50,'=A1\n12345678901234567891,-2,b\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([IRIS, "--sites", 2], "an earlier split left 'site-002.csv'"),
        ([IRIS, "--sites", 151], "lower --sites"),
        ([IRIS, "--sites", 3, "--test-fraction", 1], "below 1"),
        ([IRIS, "--sites", 3, "--test-fraction", "nan"], "below 1"),
        ([IRIS, "--sites", 3, "--test-fraction", 0.001], "none to test on"),
        ([IRIS, "--sites", 3, "--label", "clas"], "did you mean 'class'"),
        (["site-001.csv", "--sites", 3], "its own input"),
    ],
)
def test_a_refused_split_leaves_the_earlier_one_whole(tmp_path, ppdm, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    ppdm("split", IRIS, "--sites", 3, "-o", ".")
    before = contents(tmp_path)
    done = ppdm("split", *arguments, "-o", ".", "--seed", 1, check=False)
    assert done.returncode == 2
    assert message in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_group_stays_in_one_file(tmp_path, ppdm, scheme):
    frame = sample(300).assign(patient=np.random.default_rng(0).integers(60, size=300))
    frame.to_csv(tmp_path / "all.csv", index=False)
    flags = ["--group", "patient", "--scheme", scheme, "--test-fraction", 0.3, "-o", tmp_path / "out"]
    found = ppdm("split", tmp_path / "all.csv", "--sites", 3, *flags, "--json").json
    patients = [set(pd.read_csv(path)["patient"]) for path in found["files"]]
    assert sum(map(len, patients)) == frame["patient"].nunique()
    assert found["rows"] + found["test_rows"] == 300 and abs(found["test_rows"] - 90) <= 6


def test_a_numeric_label_is_stratified_by_its_tenths(tmp_path, ppdm):
    sample(200).assign(y=np.arange(200) / 7).to_csv(tmp_path / "all.csv", index=False)
    flags = ["--task", "regress", "--scheme", "dirichlet", "--test-fraction", 0.25, "-o", tmp_path / "out"]
    ppdm("split", tmp_path / "all.csv", "--sites", 2, *flags)
    ranks = (pd.read_csv(tmp_path / "out/test.csv")["y"] * 7).round().astype(int)
    assert list(np.bincount(ranks // 20)) == [5] * 10
