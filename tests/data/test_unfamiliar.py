import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppdm_mpi
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Header
from ppdm_mpi.data.unfamiliar import Familiar
from ppdm_mpi.jobs.sources import Sources, load_site
from tests.data.forms import read_encoded, sample
from tests.helpers import federate

RELEASED = Path(__file__).parents[1] / "storage/released/1"
QUICK = {"sigma": 2, "ridge": 0.01, "basis_size": 16}


def familiar(X):
    columns = (Column(str(j), (x.mean(),), spread=x.std()) for j, x in enumerate(X.T))
    return Familiar(Schema(tuple(columns), Header.numbered(X.shape[1])), len(X))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.normal(size=shape),
        lambda rng, shape: rng.lognormal(0, 1.5, shape),
        lambda rng, shape: -rng.exponential(size=shape),
        lambda rng, shape: rng.poisson(0.05, shape).astype(float),
        lambda rng, shape: (rng.random(shape) < 0.002).astype(float),
        lambda rng, shape: np.full(shape, 0.1),
    ],
)
def test_ordinary_rows_are_seldom_marked_and_wild_cells_always(draw):
    training, new = draw(np.random.default_rng(0), (2, 3000, 10))
    known = familiar(training)
    assert known.far(new).any(axis=1).mean() < 0.005
    new[:, 3] = training[:, 3].mean() + 50 * max(training[:, 3].std(), 1) * np.resize([1, -1], len(new))
    assert known.far(new)[:, 3].all()


def test_a_row_that_is_unusual_in_most_columns_is_marked():
    known = familiar(np.random.default_rng(0).normal(50, 1, (500, 4)))
    assert known.far(np.array([[56.0, 50, 50, 50], [56, 44, 56, 50]])).tolist() == [
        [0, 0, 0, 0],
        [1, 1, 1, 0],
    ]


def test_predict_and_the_estimators_mark_count_and_blame(ppdm, tmp_path):
    frame = sample(120)
    estimator = ppdm_mpi.PooledRidgeClassifier(**QUICK).fit(frame.iloc[:, :-1], frame["outcome"])
    estimator.save(model := tmp_path / "m.h5")
    new = sample(20, seed=1).iloc[:, :-1].astype({"visits": float})
    new.loc[[2, 4], "dose"] *= 1000
    new.loc[9] = np.nan
    new.to_csv(path := tmp_path / "new.csv", index=False, na_rep="?")
    right = np.isin(np.arange(20), [2, 4, 9])

    done = ppdm("predict", model, path, "-o", tmp_path / "out.csv", "--json")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.columns[-1] == "unfamiliar" and np.array_equal(written["unfamiliar"], right)
    assert (done.json["unfamiliar"], done.json["unfamiliar_columns"]) == (3, {"dose": 2})
    assert "3 of 20 rows, first at line 4" in done.stderr and "'dose' (2 rows" in done.stderr
    assert np.array_equal(estimator.unfamiliar(new), right)
    with pytest.warns(ppdm_mpi.PpdmWarning, match="unfamiliar with 3 of 20 rows.*'dose'"):
        estimator.predict(new)


@pytest.mark.parametrize("kind", ["committee", "exact", "vote"])
def test_released_models_mark_rows_too(ppdm, tmp_path, kind):
    new = pd.read_csv(RELEASED.parent / "new.csv")
    name = new.select_dtypes(float).columns[0]
    new.loc[1, name] = 1e4
    new.to_csv(tmp_path / "new.csv", index=False)
    done = ppdm("predict", RELEASED / f"model-{kind}.h5", tmp_path / "new.csv")
    assert list(np.flatnonzero(pd.read_csv(io.StringIO(done.stdout))["unfamiliar"])) == [1]
    assert repr(name) in done.stderr


def test_predict_takes_a_threshold(ppdm, tmp_path):
    sample(60).to_csv(path := tmp_path / "a.csv", index=False)
    ppdm("train", path, "--sigma", 2, "--ridge", 0.01, "--basis-size", 16, "-o", model := tmp_path / "m.h5")
    found = pd.read_csv(
        io.StringIO(ppdm("predict", model, path, "--threshold", 0.1, "--positive", "sick").stdout)
    )
    assert list(found["prediction"] == "sick") == list(found["probability_sick"] >= 0.1)
    assert found["probability_sick"].between(0.1, 0.5).any()


@pytest.mark.slow
def test_few_rows_of_real_tables_are_marked(shared_data):
    shares = {}
    for train in sorted(shared_data.glob("tables/*-train.csv.gz")):
        sources = Sources([train], columns=ColumnOptions(drop=[-1]))
        (data,) = federate(1, lambda fed, sources=sources: load_site(fed, sources, labelled=False))
        new = read_encoded(str(train).replace("-train", "-test"), data.schema, ColumnOptions(), impute=False)
        shares[train.name] = Familiar(data.schema, len(data.X)).far(new).any(axis=1).mean()
    print(shares)
    assert len(shares) == 12 and max(shares.values()) < 0.01
