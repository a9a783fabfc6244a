"""Private runs as a user makes them."""

import json

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import PooledRidgeClassifier, PooledRidgeRegressor, load
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.privacy import sampler
from ppdm_mpi.study.model import load_model

pytestmark = pytest.mark.usefixtures("quick_noise")


def test_a_private_model_is_an_ordinary_model_that_states_its_guarantee(ppdm, study):
    found = ppdm(*study.command("train", 4), "--delta", 1e-7, "--colluders", 2, "--json").json
    assert [found[key] for key in ("method", "epsilon", "delta", "colluders")] == ["private", 4, 1e-7, 2]
    assert found["validation_error"] is None and not found["seconds"]
    assert found["rows"] != 900 and found["rows"] == pytest.approx(900, abs=150)
    assert ppdm("evaluate", study.model, study.test, "--json").json["accuracy"] > 0.85
    assert len(ppdm("predict", study.model, study.test).stdout.splitlines()) == 301
    assert "ε = 4 and δ = 1e-07" in ppdm("inspect", study.model).stdout
    ppdm("report", study.model, "-o", study.folder / "report.html")
    page = (study.folder / "report.html").read_text()
    assert "ε = 4" in page and "not differential privacy" not in page


def test_regression(ppdm, make_study):
    study = make_study(numeric=True)
    ppdm(*study.command("train", 2), "--task", "regress")
    assert ppdm("evaluate", study.model, study.test, "--json").json["r2"] > 0.9


@pytest.mark.slow
def test_probabilities_are_calibrated(ppdm, make_study):
    study = make_study(rows=1500)
    rng = np.random.default_rng(0)
    for file in (*study.files, study.test):
        lines = [line.rpartition(",") for line in file.read_text().splitlines()[1:]]
        labels = np.where(rng.random(len(lines)) < 0.4, rng.choice(["ill", "other", "well"], len(lines)), "")
        study.write(file.name, [f"{x},{new or y}" for (x, _, y), new in zip(lines, labels, strict=True)])
    ppdm(*study.command("train", 2))
    model, accuracy = load_model(study.model), ppdm("evaluate", study.model, *study.files, "--json").json
    scores = model.scores(model.schema.encode(read_table(study.test), impute=False))
    assert model.predictor.probabilities(scores).max(axis=1).mean() == pytest.approx(
        accuracy["accuracy"], abs=0.06
    )


def test_statistics_are_near_the_pooled_rows(ppdm, study):
    # The dose is zero in a third of the rows, and absent from a tenth.
    rows = [line.split(",") for lines in study.lines for line in lines]
    for index, row in enumerate(rows):
        row[1] = "" if index % 10 == 0 else "0" if index % 3 == 0 else row[1]
    for site, file in enumerate(study.files):
        study.write(file.name, map(",".join, rows[site::3]))
    found = ppdm(*study.command("stats", 20), "--json").json
    assert (found["epsilon"], found["delta"]) == (20, 1e-6)
    for j, name in enumerate(["age", "dose"]):
        values, column = np.array([float(row[j]) for row in rows if row[j]]), found["columns"][name]
        assert column["count"] == pytest.approx(len(values), abs=4 * column["count_noise"])
        assert column["mean"] == pytest.approx(values.mean(), abs=4 * column["noise"])
        assert column["noise"] < 0.05 * values.std()
        assert column["std"] == pytest.approx(values.std(), rel=0.15)
        expected = np.quantile(values, list(map(float, column["quantiles"])))
        np.testing.assert_allclose(list(column["quantiles"].values()), expected, atol=0.2 * values.std())
    wards = found["columns"]["ward"]
    assert wards["categories"]["b"] == pytest.approx(
        sum(row[2] == "b" for row in rows), abs=4 * wards["noise"]
    )
    assert "Every figure has noise" in ppdm(*study.command("stats", 1)).stdout


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--method committee", "modules and hit rates"),
        ("--modules exact --allow-row-sharing", "modules and hit rates"),
        ("--keep-modules", "modules and hit rates"),
        ("--method linear", "exact sums"),
        ("--sigma 2", "features and a fit of its own"),
        ("--class-weight balanced", "equal weight"),
        ("--basis folder", "fitted without noise"),
        ("--group ward", "a person with several rows"),
        ("--categorical age", "list the categories"),
        ("--missing age=007", "depends on the other rows"),
        ("--privacy none", "hidden by masks"),
        ("--colluders 0", "knows its own noise"),
        ("--colluders 3", "below the number of sites"),
        ("--delta 1", "below 1"),
        ("--epsilon nan", "epsilon"),
    ],
)
def test_what_cannot_be_private_is_refused_before_anything_is_spent(ppdm, study, flags, reason):
    done = ppdm(*study.command("train", 1), *flags.split(), "--ledger", study.folder / "ledger", check=False)
    assert done.returncode == 2 and reason in " ".join(done.stderr.split())
    assert not any('"rho"' in file.read_text() for file in study.folder.glob("ledger/*"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"columns": {}}, "needs --schema"), ({"columns": {"ward": "category"}}, "list the categories")],
)
def test_the_schema_must_leave_nothing_to_the_rows(ppdm, make_study, changes, reason):
    done = ppdm(*make_study(**changes).command("train", 1), check=False)
    assert done.returncode == 2 and reason in done.stderr and "ppdm schema" in done.stderr


def test_a_first_row_is_never_sent_as_the_header(ppdm, study):
    study.files[0].write_text("\n".join(study.lines[0]))
    done = ppdm(*study.command("train", 1), "--ledger", study.folder / "ledger", check=False)
    assert done.returncode == 2 and "site-0.csv" in done.stderr
    assert '"topic": "header"' not in (study.folder / "ledger" / "site-000.jsonl").read_text()


def test_without_opendp_the_extra_is_named(ppdm, study, monkeypatch):
    monkeypatch.setattr(sampler, "installed", lambda: False)
    done = ppdm(*study.command("train", 1), check=False)
    assert done.returncode == 2 and "`privacy` extra" in done.stderr


@pytest.mark.slow
def test_warnings_come_from_the_noisy_totals(ppdm, make_study):
    study = make_study(rows=1000)
    assert ppdm(*study.command("train", 2)).stderr == ""
    assert "too few rows" in ppdm(*study.command("train", 0.05)).stderr
    for lines, file in zip(study.lines, study.files, strict=True):
        rows = [line.split(",") for line in lines]
        study.write(
            file.name, [f"{a},{1e9 + float(b)},{c},{d},{e.replace('other', 'x')}" for a, b, c, d, e in rows]
        )
    said = ppdm(*study.command("train", 2)).stderr
    assert "scale could not be found for column 'dose'" in said and "rows have no label" in said

    schema = json.loads(study.schema.read_text())
    schema["columns"]["dose"] = {"min": 1e9, "max": 1e9 + 0.01}
    study.schema.write_text(json.dumps(schema))
    assert "scale could not be found" not in ppdm(*study.command("train", 2)).stderr
    assert load_model(study.model).schema.columns[1].fill[0] - 1e9 == pytest.approx(0.004, abs=3e-4)


@pytest.mark.slow
def test_estimators(study):
    rows, test = pd.concat(map(pd.read_csv, study.files)), pd.read_csv(study.test)
    X, y = rows.drop(columns="outcome"), rows["outcome"]
    fitted = PooledRidgeClassifier(epsilon=4, schema=study.schema).fit(X, y, sites=4)
    assert fitted.score(test[X.columns], test["outcome"]) > 0.85 and fitted.summary_["epsilon"] == 4
    fitted.save(study.model)
    assert np.array_equal(load(study.model).predict_proba(X), fitted.predict_proba(X))

    numbers = X[["age", "dose"]].to_numpy()
    target = numbers @ [1, 1e4]
    regressor = PooledRidgeRegressor(epsilon=4, schema={"columns": {"0": "number", "1": "number"}})
    assert regressor.fit(numbers, target).score(numbers, target) > 0.9


@pytest.mark.slow
@pytest.mark.mpi
def test_under_mpiexec_the_noise_is_real_and_does_not_follow_the_seed(ppdm, study):
    centres = []
    for ranks in (3, 2):
        ppdm(*study.command("train", 4), "--seed", 1, ranks=ranks)
        assert ppdm("evaluate", study.model, study.test, "--json").json["accuracy"] > 0.75
        centres.append(load_model(study.model).predictor.features.centre)
    assert not np.array_equal(*centres)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("epsilon", [0.002, 999])
@pytest.mark.parametrize("line", [None, "1e300,1e-300,a,no,1e300", "0,,,,0"])
@pytest.mark.slow
def test_degenerate_rows_give_finite_results(ppdm, make_study, epsilon, line):
    study = make_study(numeric=True)
    for file in study.files:
        study.write(file.name, [line] * 30 if line else [])
    ppdm(*study.command("train", epsilon), "--task", "regress")
    assert np.isfinite(load_model(study.model).scores(np.zeros((1, 6)))).all()
    assert "NaN" not in ppdm(*study.command("stats", epsilon), "--no-label", "--json").stdout
