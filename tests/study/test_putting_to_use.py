"""Reasons for each prediction, against Shapley's definition; and ONNX files, against `ppdm predict`."""

import io
import itertools
import json
import math

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

from ppdm_mpi import LinearClassifier, LinearRegressor, TreesClassifier, TreesRegressor
from ppdm_mpi.methods.trees.loops import TOP
from ppdm_mpi.numerics.shapley import shapley_values
from ppdm_mpi.report.profiles import profiles
from tests.cohorts import SURVIVAL, cohort

slow = pytest.mark.slow


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(60, 10, rows).round(1), rng.lognormal(0, 1, rows).round(2)
    ward, sex = rng.choice(["a", "b", "c"], rows), rng.choice(["f", "m"], rows)
    risk = (age - 60) / 10 + np.log(dose) * (sex == "m") + (ward == "b") + 0.5 * rng.normal(size=rows)
    frame = pd.DataFrame({"age": age, "dose": dose, "ward": ward, "sex": sex, "same": 1.0})
    frame = frame.mask(rng.random(frame.shape) < [0.1, 0, 0.1, 0, 0])
    grade = np.array(["low", "mid", "top"])[np.digitize(risk, [-0.5, 1])]
    return frame, {"two": np.where(risk > 0.5, "ill", "well"), "three": grade, "number": 1000 * risk}


def brute_force(value, players):
    """The base and the effects, from the value (n,) of every set of players."""
    effects = np.zeros((len(value(set())), players))
    for order in itertools.permutations(range(players)):
        for place, player in enumerate(order):
            effects[:, player] += value(set(order[: place + 1])) - value(set(order[:place]))
    return value(set()), effects / math.factorial(players)


def effects_of(found):
    return np.column_stack([found[name] for name in found if name.startswith("effect_")])


@pytest.fixture
def check(ppdm, tmp_path):
    """Train, and compare the effects' sums and the ONNX file with the predictions. Gives those."""

    def run(train, new, *flags, text=None):
        model, exported = tmp_path / "model.h5", tmp_path / "model.onnx"
        train.to_csv(tmp_path / "train.csv", index=False), new.to_csv(tmp_path / "new.csv", index=False)
        ppdm("train", tmp_path / "train.csv", "--sites", 3, *flags, "-o", model)
        found = pd.read_csv(io.StringIO(ppdm("predict", model, tmp_path / "new.csv", "--explain").stdout))
        assert np.abs(found.base + effects_of(found).sum(axis=1) - found.explained).max() < 1e-8

        told = json.loads(ppdm("export", model, "-o", exported, "--json").stdout)
        onnx.checker.check_model(exported, full_check=True)
        cells = {
            name: new[[name]].to_numpy(float)
            if kind == "float64"
            else new[[name]].fillna("").to_numpy(object)
            for name, kind in told["inputs"].items()
        }
        run.session, run.cells = onnxruntime.InferenceSession(exported), cells
        prediction, *probabilities = run.session.run(None, cells)
        if told["classes"]:
            assert prediction.tolist() == found.prediction.astype(str).tolist()
            expected = found[[f"probability_{name}" for name in told["classes"]]].to_numpy()
            assert probabilities[0] == pytest.approx(expected, abs=1e-7)
        else:
            assert prediction == pytest.approx(found.iloc[:, 0].to_numpy(), abs=1e-5)
        return found

    return run


SMALL = ("--basis-size", 30)
MODULES = ("--method", "committee", "--keep-modules", "--allow-row-sharing", *SMALL, "--combiner")


@pytest.mark.parametrize(
    ("label", "flags"),
    [
        ("two", ("--method", "linear", "--positive", "ill", "--threshold", 0.2)),
        ("three", ("--method", "linear")),
        pytest.param("number", ("--method", "pooled", "--kernel", "gaussian", *SMALL), marks=slow),
        ("two", ("--method", "pooled", *SMALL)),
        pytest.param("number", ("--method", "trees"), marks=slow),
        pytest.param("three", ("--method", "blend"), marks=slow),
        pytest.param("two", ("--method", "blend", "--threshold", 0.7), marks=slow),
        pytest.param("three", (*MODULES, "vote"), marks=slow),
        pytest.param("number", (*MODULES, "nearest"), marks=slow),
        pytest.param("two", ("--epsilon", 8), marks=slow),
        pytest.param("number", ("--epsilon", 8), marks=slow),
    ],
)
def test_every_kind_of_model_is_explained_and_exported(check, tmp_path, label, flags):
    (train, labels), (new, _) = patients(600, 0), patients(40, 1)
    new.loc[:3, "ward"], new.loc[4:6, "dose"], new.loc[7, "age"] = ["unseen", "B", "c ", "NA"], -99, 1e4
    if "--epsilon" in flags:
        columns = {
            "age": "number",
            "dose": "number",
            "ward": list("abc"),
            "sex": list("fm"),
            "same": "number",
        }
        classes = {"classes": ["ill", "well"]} if label == "two" else {}
        (tmp_path / "schema.json").write_text(json.dumps({"label": "y", "columns": columns, **classes}))
        flags = (*flags, "--schema", tmp_path / "schema.json")
    task = ("--task", "regress") if label == "number" else ()
    found = check(train.assign(y=labels[label]), new, *flags, *task, "--missing", "dose=-99")
    assert found.effect_age.std() > 0 and ("--epsilon" in flags or not found.effect_same.any())
    if label == "two":
        event, other = ("ill", "well") if "--positive" in flags else ("well", "ill")
        explained = np.log(found[f"probability_{event}"] / found[f"probability_{other}"])
        explained = explained.where(np.isfinite(explained), found.explained)
    else:
        explained = found.prediction if task else found.filter(like="score_").max(axis=1)
    assert found.explained.to_numpy() == pytest.approx(explained.to_numpy(), abs=1e-8)


@pytest.mark.parametrize(
    "flags",
    [
        ("--task", "count", "--exposure", "years", "--formula", "visits ~ age * sex + log2(chol) + ward"),
        (*SURVIVAL, "--formula", "died ~ I(age > 60) + ward"),
    ],
)
def test_so_are_formulas_counts_and_survival(check, flags):
    found = check(cohort(), cohort(30, 1), *flags)
    assert found.explained.to_numpy() == pytest.approx(
        np.array(found.risk if "risk" in found else np.log(found.prediction))
    )


def test_an_exported_model_names_no_class_where_its_formula_is_undefined(check):
    (train, labels), (new, _) = patients(300, 0), patients(3, 1)
    found = check(train.assign(y=labels["two"]), new, "--formula", "y ~ log(dose) + sex")
    dose = np.array([[-1.0], [0.0], [new.dose[2]]])
    prediction, _ = check.session.run(None, check.cells | {"dose": dose})
    assert prediction.tolist() == ["", "", found.prediction[2]]


@slow
def test_so_are_dates_and_postcodes(check):
    def visits(rows, start, seed):
        rng = np.random.default_rng(seed)
        when = pd.Timestamp(start) + pd.to_timedelta(rng.integers(1500 * 1440, size=rows), "min")
        zips = rng.integers(260, size=rows)
        y = zips % 3 + when.year + (when.month == 3) + (when.weekday == 1) + (when.hour > 20)
        forms = rng.choice(["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S+01:00", "%Y-%m-%dT%H:%MZ"], rows)
        written = list(map(pd.Timestamp.strftime, when, forms))
        return pd.DataFrame(
            {"when": written, "zip": [f"Z{code}" for code in zips], "y": y + rng.random(rows)}
        )

    new = visits(200, "1969", 1)
    new.loc[:4, "when"], new.loc[5, "zip"] = [None, "9999-12-31", "1968-02-29", "2100-03-01", "21:30"], "Z"
    found = check(visits(5000, "1968", 0), new, "--method", "linear", "--task", "regress")
    assert list(found.filter(like="effect_")) == ["effect_when", "effect_zip"]
    with pytest.raises(Exception, match="Cast"):
        check.session.run(None, check.cells | {"when": np.full((200, 1), "14/03/1970", object)})


@pytest.mark.filterwarnings("ignore:the federation's mean")
def test_a_linear_models_effects_are_shapley_values():
    (train, labels), (new, _) = patients(300, 0), patients(10, 1)
    model = LinearClassifier(formula="y ~ age * dose * sex + ward").fit(train, labels["two"])
    schema, predictor = model._model.schema, model._model.predictor
    X, owners = model._model.inputs(model._rows(new)), schema.variables

    def value(joined):
        return predictor.scores(np.where(np.isin(owners, list(joined)), X, schema.means)) @ [-1, 1]

    base, effects = brute_force(value, len(schema.inputs))
    found = model.explain(new)
    assert found["base"] == pytest.approx(base) and effects_of(found) == pytest.approx(effects)


@pytest.mark.parametrize(
    ("estimator", "label"), [pytest.param(TreesRegressor, "number", marks=slow), (TreesClassifier, "three")]
)
def test_the_trees_effects_are_shapley_values(estimator, label):
    (train, labels), (new, _) = patients(150, 0), patients(20, 1)
    model = estimator().fit(train, labels[label])
    schema, trees = model._model.schema, model._model.predictor
    codes, (roots, links, values, rows, _) = trees.coding.codes(model._rows(new)), trees.forest
    known = {}

    def below(node, joined):
        """The rows under a node, and their mean value with the joined columns as in each new row."""
        column, cut, left = links[node]
        if cut == TOP:
            return rows[node], values[node] * np.ones((len(new), 1))
        (m, low), (n, high) = below(left, joined), below(left + 1, joined)
        if schema.variables[trees.coding.columns[column].feature] in joined:
            return m + n, np.where(codes[:, [column]] > cut, high, low)
        return m + n, (m * low + n * high) / (m + n)

    def value(joined):
        if (key := frozenset(joined)) not in known:
            known[key] = trees.shift + trees.scale * sum(below(root, joined)[1] for root in roots)
        return known[key][np.arange(len(new)), trees.scores(model._rows(new)).argmax(axis=1)]

    base, effects = brute_force(value, 4)
    found, single = model.explain(new), model.explain(new[:1])
    assert found["base"] == pytest.approx(base) and effects_of(found)[:, :4] == pytest.approx(effects)
    assert not found["effect_same"].any() and effects_of(single) == pytest.approx(effects_of(found)[:1])


def test_sampled_orders_are_exact_for_pairs():
    Z, owners = np.random.default_rng(0).normal(size=(50, 12)), np.arange(12)
    _, effects = shapley_values(lambda Z: Z[:, 0] * Z[:, 1] + Z[:, 2], Z, owners, 12)
    pair = Z[:, 0] * Z[:, 1] / 2
    assert effects == pytest.approx(np.column_stack([pair, pair, Z[:, 2], 0 * Z[:, 3:]]))


def test_what_export_refuses(ppdm, tmp_path):
    (train, labels), data, model = patients(60, 0), tmp_path / "train.csv", tmp_path / "model.h5"
    train.assign(y=labels["two"]).to_csv(data, index=False)
    ppdm("train", data, "--modules", "exact", "--allow-row-sharing", "-o", model)
    refused = ppdm("export", model, "-o", tmp_path / "model.onnx", check=False)
    assert refused.returncode == 2 and "holds the sites' training rows" in refused.stderr
    ppdm("train", data, "--method", "linear", "-o", model)
    assert ppdm("export", model, "-o", data, check=False).returncode == 2
    for _ in range(2):
        ppdm("export", model, "-o", tmp_path / "model.onnx")


def test_the_reports_profiles_follow_the_model(ppdm, tmp_path):
    train, labels = patients(300, 0)
    model = LinearRegressor().fit(train[["age", "ward"]].fillna({"age": 60, "ward": "a"}), labels["number"])
    age, ward = profiles(model._model, ["age", "ward"])
    (_, heights), ticks = (
        np.transpose(ward.lines[0][1]),
        [float(t.text.replace(",", "").replace("−", "-")) for t in ward.y.ticks],
    )
    rows = pd.DataFrame({"age": model._model.schema.means[0], "ward": list("abc")})
    assert np.interp(100 - heights, [0, 100], [ticks[0], ticks[-1]]) == pytest.approx(model.predict(rows))
    assert ward.levels and not age.levels and (np.diff(age.lines[0][1], axis=0) * [1, -1] > 0).all()
    model.save(tmp_path / "model.h5")
    ppdm("report", tmp_path / "model.h5", "-o", tmp_path / "page.html")
    assert "The prediction by ward" in (tmp_path / "page.html").read_text()
