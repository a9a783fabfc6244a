"""`--where` keeps the rows that pandas would, and means the same at every site."""

import json

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import InputError, LinearClassifier
from ppdm_mpi.data.filters import filter_rows
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.study.describing.stats import Description, describe
from tests.helpers import federate
from tests.jobs.test_stats import save


def patients(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(10, 90, rows),
            "sex": rng.choice(["female", "male"], rows),
            "chol": rng.normal(240, 30, rows).round(),
            "dose": rng.normal(size=rows),
        }
    )
    return frame.assign(sick=(frame["dose"] + rng.logistic(size=rows) > 0).astype(int))


ODD = pd.DataFrame(
    {
        "ph.ecog": [0, 1, 2, None, 1],
        "Stage of disease": ["I", "ii", "III or IV", "II", None],
        "seen": ["2019-12-31", "2020-01-01 08:00", "2020-06-01", None, "2021-01-01"],
        "psa": ["<5", "7", "unknown", "999", "12"],
        "bmi": np.array([18.1, 18.0, 30, 25, 18.1], np.float32),
        "code": ["250.1", "250.10", "V57", "250.1", "7"],
    }
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("ph.ecog>=1", [1, 2, 4]),
        ("ph.ecog != 1.0", [0, 2]),
        ("ph.ecog is missing OR ph.ecog = 0", [0, 3]),
        ("stage of disease == II", [1, 3]),
        ("`Stage of disease` not in (I, 'III or IV')", [1, 3]),
        ("ph.ecog < 1 or ph.ecog == 1 and psa > 10", [0, 4]),
        ("seen >= 2020-01-01 and seen <= 2020-01-01", [1]),
        ("psa > -1e3", [0, 1, 4]),
        ("psa is not missing", [0, 1, 4]),
        ("bmi == 18.1", [0, 4]),
        ("bmi > 18.1", [2, 3]),
        ("code == 250.1", [0, 3]),
    ],
)
def test_the_rows_that_pass(where, rows):
    options = ColumnOptions(where=where, missing="psa=999")
    assert filter_rows(Table.from_arrays(ODD), options)[1].tolist() == rows


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("__import__('os').system('false')", "cannot read"),
        ("1 < bmi < 5", "cannot read"),
        ("code != V57 & bmi > 3", "cannot read"),
        ("", "cannot read"),
        ("bim > 3", "there is no column 'bim'"),
        ("0 > 3", "there is no column '0'"),
        ("bmi > psa", "takes a number or a date"),
        ("code > 3", "not a number"),
        ("bmi > 2020-01-01", "must hold dates"),
        ("stage of disease == 2", "no numbers such as 2"),
    ],
)
def test_a_filter_that_makes_no_sense_is_refused(where, cause):
    with pytest.raises(InputError, match=cause):
        filter_rows(Table.from_arrays(ODD), ColumnOptions(where=where))


@pytest.mark.slow
def test_commands_see_only_those_rows_and_a_site_may_have_none(tmp_path, ppdm):
    frames = [patients(seed=site) for site in range(4)]
    frames[3]["age"] //= 6
    files, where = save(frames, tmp_path), ["--where", "age >= 18", "--where", "sex != male"]
    kept = pd.concat(frames).query("age >= 18 and sex != 'male'")
    done = ppdm("stats", *files, *where, "--json")
    assert done.json["columns"]["age"]["mean"] == pytest.approx(kept["age"].mean())
    assert "site 3" in done.stderr and "leaves no rows here" in done.stderr

    model, linear = tmp_path / "model.h5", ["--method", "linear", "--json"]
    trained = ppdm("train", *files, *where, *linear, "-o", model).json
    assert (trained["rows"], trained["where"]) == (len(kept), where[1::2])
    assert ppdm("evaluate", model, *files, *where, "--json").json["rows"] == len(kept)
    assert ppdm("validate", *files, *where, *linear, "--folds", 3).json["rows"] == len(kept)
    own = len(frames[0].query("age >= 18 and sex != 'male'"))
    assert len(ppdm("predict", model, files[0], *where).stdout.splitlines()) == 1 + own
    assert ppdm("split", files[0], *where, "--sites", 2, "-o", tmp_path / "two", "--json").json["rows"] == own

    X = frames[0].drop(columns="sick")
    estimator = LinearClassifier(where="age >= 40").fit(X, frames[0]["sick"])
    alike = LinearClassifier().fit(X[X["age"] >= 40], frames[0]["sick"][X["age"] >= 40])
    np.testing.assert_allclose(estimator.predict_proba(X), alike.predict_proba(X))


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("age > 200", "leaves no rows at any site"),
        ("age > 88", "fewer than 5 rows"),
        ("sex != mael", "no site has"),
    ],
)
def test_a_filter_that_leaves_nothing_or_names_nothing_is_refused(tmp_path, ppdm, where, cause):
    files = save([patients(seed=site) for site in range(3)], tmp_path)
    done = ppdm("stats", *files, "--where", where, check=False)
    assert done.returncode == 2 and cause in done.stderr


def test_other_spellings_are_refused_until_the_schema_maps_them(tmp_path, ppdm):
    frames = [patients(seed=site) for site in range(3)]
    women = int((pd.concat(frames)["sex"] == "female").sum())
    frames[1]["sex"] = frames[1]["sex"].str.upper()
    frames[2]["sex"] = frames[2]["sex"].str[0]
    command = ["stats", *save(frames, tmp_path), "--where", "sex != male", "--json"]
    refused = ppdm(*command, "--drop", "sex", check=False)
    assert refused.returncode == 2 and "site 2" in refused.stderr and "nothing in common" in refused.stderr
    columns = {"age": "number", "sex": {"female": ["f"], "male": ["m"]}}
    (tmp_path / "schema.json").write_text(json.dumps({"columns": columns}))
    assert ppdm(*command, "--schema", tmp_path / "schema.json").json["rows"] == women


def test_a_code_that_the_sites_read_as_missing_passes_no_filter(tmp_path, ppdm):
    frames = [patients(seed=site) for site in range(4)]
    low = int((pd.concat(frames[1:])["chol"] < 250).sum())
    frames[0]["chol"] = 0
    found = ppdm("stats", *save(frames, tmp_path), "--where", "chol < 250", "--drop", "chol", "--json").json
    assert found["rows"] == low


def test_a_code_that_the_sites_read_as_missing_is_missing_to_a_filter(tmp_path, ppdm):
    frames = [patients(seed=site) for site in range(3)]
    for frame, rows in zip(frames, (25, 25, 5), strict=True):
        frame.loc[: rows - 1, "chol"] = -999
        frame.loc[59, "chol"] = np.nan
    files, model, where = save(frames, tmp_path), tmp_path / "m.h5", ["--where", "chol is missing", "--json"]
    assert ppdm("stats", *files, *where).json["rows"] == 58
    assert ppdm("stats", *files, "--where", "age is missing or age > 50", "--json").json["rows"] == sum(
        (frame["age"] > 50).sum() for frame in frames
    )
    linear = ["--method", "linear", "--drop", "chol"]
    assert ppdm("train", *files, *where, *linear, "-o", model).json["rows"] == 58
    assert ppdm("evaluate", model, *files[:2], *where).json["rows"] == 52
    assert len(ppdm("predict", model, files[0], *where[:2]).stdout.splitlines()) == 1 + 26
    by_site = ppdm("validate", *files, *where, *linear, "--folds", "sites")
    assert by_site.json["rows"] == 52 and "site 2: this site sits out" in by_site.stderr


def test_sites_must_give_the_same_filter_however_they_space_it():
    def describing(*filters):
        async def program(fed):
            asked = Description(ColumnOptions(where=filters[fed.site.index]))
            return (await describe(fed, Table.from_arrays(patients(seed=fed.site.index)), asked))["rows"]

        return federate(2, program)

    adults = sum((patients(seed=site)["age"] >= 18).sum() for site in range(2))
    assert describing("age>=18", "age >= 18") == [adults] * 2
    with pytest.raises(InputError, match="the --where is"):
        describing("age >= 18", "age > 18")
