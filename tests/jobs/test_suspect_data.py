"""Suspect data gets its plain reading, stops the run at its site, or is a warning that the model keeps."""

import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from sklearn.linear_model import LinearRegression

from ppdm_mpi import LinearRegressor, api
from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.errors import InputError

SWAPPED = {"ill": "well", "well": "ill"}


def hospital(seed, rows=120):
    rng = np.random.default_rng(seed)
    age, crp = rng.normal(55 + 2 * seed, 12, rows).round(), rng.lognormal(1.7, 0.6, rows).round(1)
    frame = pd.DataFrame({"age": age, "crp": crp, "weight": rng.normal(80, 14, rows).round(1)})
    frame["balance"], frame["sex"] = rng.normal(size=rows).round(2), rng.choice(["female", "male"], rows)
    frame["smoker"] = rng.integers(0, 2, rows)
    ill = (age - 58) / 6 + 2 * np.log(crp / 5.5) + frame.smoker - 0.5 + rng.logistic(size=rows) > 0
    return frame.assign(y=np.where(ill, "ill", "well"))


def same(frame):
    return frame


def cells(column, value, rows):
    return lambda frame: frame.assign(**{column: frame[column].mask(frame.index.isin(rows), value)})


def visits(name, text=False):
    def change(frame):
        patient = np.arange(len(frame)) // 4
        rows = frame.iloc[patient].assign(crp=frame.crp.to_numpy())
        return rows.assign(**{name: [f"P{n}" for n in patient] if text else patient})[[name, *frame]]

    return change


@pytest.fixture
def files(tmp_path):
    """Four sites' files. `everywhere` changes them all, and then `change` site 2's."""

    def write(change=same, sizes=(120, 120, 120, 120), everywhere=same):
        for site, rows in enumerate(sizes):
            frame = everywhere(hospital(site, rows))
            (change(frame) if site == 2 else frame).to_csv(tmp_path / f"{site}.csv", index=False)
        return [tmp_path / f"{site}.csv" for site in range(len(sizes))]

    return write


def check(files, sites=None, seed=0, scheme="iid", **columns):
    run = api.RunOptions(seed=seed, on_warning=lambda text: None)
    return api.check(api.Sources(files, sites, api.ColumnOptions(**columns), scheme), run)


def linear(files, output=None, task="classify", **columns):
    settings, run = api.Settings(method="linear", task=task), api.RunOptions(on_warning=lambda text: None)
    return api.train(api.Sources(files, None, api.ColumnOptions(**columns)), output, settings, run)


def estimates(model):
    return np.concatenate([np.ravel(array) for array in model.predictor.stored()[1].values()])


def predictions(model, frame, tmp_path):
    frame.to_csv(tmp_path / "new.csv", index=False)
    api.predict(model, tmp_path / "new.csv", tmp_path / "out.csv", warn=lambda text: None)
    return pd.read_csv(tmp_path / "out.csv")


CODES = {
    "-9999": ("crp", [-9999], range(3, 120, 5)),
    "999 in most rows": ("age", [999], range(9, 100)),
    "-1": ("crp", [-1], [7, 9]),
    "single precision": ("weight", [float(np.float32(-999.9))], [0]),
    "one wild code": ("balance", [99999999], [5]),
    "several codes": ("age", [997, 998, 999], range(9)),
    "9 in a flag": ("smoker", [9], range(10)),
    "zeros alone": ("crp", [0], range(120)),
    "zeros far from the values": ("weight", [0], range(50)),
}


@pytest.mark.parametrize("case", CODES)
def test_a_code_that_stands_apart_is_missing_in_training_and_in_new_rows(case, files, tmp_path):
    column, codes, rows = CODES[case]
    coded, empty = cells(column, pd.Series(np.resize(codes, 120)), rows), cells(column, np.nan, rows)
    model = linear(files(coded), tmp_path / "m.h5")
    assert re.match(f"in column '{column}', .* counts as missing", model.schema.warnings[0])
    assert np.allclose(estimates(model), estimates(linear(files(empty))))
    new = [predictions(tmp_path / "m.h5", change(hospital(9)), tmp_path) for change in (coded, empty)]
    assert new[0].equals(new[1])
    assert check(files(coded), accept=column).findings.schema.column_missing == {}


def test_a_code_in_the_label_leaves_its_rows_out(files):
    def numeric(frame):
        return frame.assign(y=frame.age + frame.balance)

    assert check(files(cells("y", -999, range(7)), everywhere=numeric), task="regress").findings.rows == 473


@pytest.mark.parametrize(
    "column",
    [
        lambda rng: np.r_[rng.lognormal(8.5, 0.8, 20).round(), [99999] * 3, np.zeros(97)],  # a top code
        lambda rng: rng.integers(-3, 20, 120),
        lambda rng: rng.choice([-1, 0.5, 1], 120),
        lambda rng: rng.integers(20, 100, 120),
        lambda rng: np.sort(rng.choice(10**5, 120, replace=False)),  # sorted by a measurement
    ],
)
def test_real_values_are_not_taken_for_codes_or_row_numbers(column, files):
    rng = np.random.default_rng(0)
    checked = check(files(everywhere=lambda frame: frame.assign(balance=column(rng))))
    assert checked.ok and not checked.findings.schema.column_missing
    assert "balance" in checked.findings.schema.features


@pytest.mark.parametrize("name", ["row", "n", "record_id"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_row_counter_is_no_feature(name, shuffled, files):
    def numbered(frame):
        frame = frame.sort_values("y").assign(**{name: np.arange(len(frame))})[[name, *frame]]
        return frame.sample(frac=1, random_state=0) if shuffled else frame

    assert np.allclose(estimates(linear(files(everywhere=numbered))), estimates(linear(files())))
    assert name in check(files(everywhere=numbered), accept=name).findings.schema.features


def test_true_and_false_are_one_and_zero(files, tmp_path):
    def numbers(frame):
        return frame.assign(y=(frame.y == "ill") * 1)

    def truths(frame):
        return frame.astype({"smoker": bool, "y": bool})

    expected = estimates(linear(files(everywhere=numbers)))
    for change, everywhere in ((same, numbers), (truths, numbers), (same, lambda f: truths(numbers(f)))):
        model = linear(files(change, everywhere=everywhere), tmp_path / "m.h5")
        assert np.allclose(estimates(model), expected)
        new = [
            predictions(tmp_path / "m.h5", form(numbers(hospital(9))), tmp_path) for form in (same, truths)
        ]
        assert new[0].equals(new[1])


def test_new_rows_in_another_coding_are_refused(files, tmp_path):
    linear(files(everywhere=lambda frame: frame.assign(y=(frame.y == "ill") * 1)), model := tmp_path / "m.h5")
    with pytest.raises(InputError, match="'sex' holds '0', '1', but the model knows its values as 'female'"):
        predictions(model, hospital(9).assign(sex=[0, 1] * 60), tmp_path)
    hospital(9).assign(y=[1, 2] * 60).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match="does not know the label '2'"):
        api.evaluate(model, api.Sources([tmp_path / "test.csv"]))


def test_value_labels_are_matched_and_not_their_codes(files, tmp_path):
    def save(site, codes):
        frame, path = hospital(site), tmp_path / f"{site}.dta"
        labels = {"sex": {code: name for name, code in codes.items()}}
        pyreadstat.write_dta(frame.assign(sex=frame.sex.map(codes)), path, variable_value_labels=labels)
        return path

    usual, expected = {"male": 1, "female": 2}, estimates(linear(files()))
    paths = [save(site, {"male": 2, "female": 1} if site == 1 else usual) for site in range(4)]
    assert np.allclose(estimates(linear(paths)), expected)

    bare = files(lambda frame: frame.assign(sex=frame.sex.map(usual)))[2]
    with pytest.raises(InputError, match="'sex', the sites' value labels number the values differently"):
        linear([*paths[:2], bare])
    paths[1] = save(1, usual)
    assert "sex" in linear([*paths[:2], bare]).schema.features
    linear(paths, model := tmp_path / "m.h5")
    assert predictions(model, pd.read_csv(bare), tmp_path).equals(predictions(model, hospital(2), tmp_path))


def stay(share):
    def change(frame):
        filled = (frame.y == "ill") & (np.arange(len(frame)) % 10 < 10 * share)
        return frame.assign(balance=frame.balance.where(filled))

    return change


STOPS = {
    "absurd": (cells("balance", 1e9, [5]), "balance", "line 7: .* holds 1000000000, far outside"),
    "lost decimal point": (cells("weight", 8125, [5, 50]), "weight", "line 7: .* holds 8125.*1 more row"),
    "larger units": (lambda f: f.assign(crp=100 * f.crp), "crp", "times larger"),
    "smaller units": (lambda f: f.assign(crp=f.crp / 10), "crp", "times smaller"),
    "pounds": (lambda f: f.assign(weight=2.2046 * f.weight), "weight", "2.* times larger"),
    "sign": (lambda f: f.assign(age=-f.age), "age", "its mean is -"),
    "origin": (lambda f: f.assign(age=2020 - f.age), "age", "its mean is 19"),
    "a flag from 1": (lambda f: f.assign(smoker=f.smoker + 1), "smoker", "holds 1/2 here, but 0/1"),
    "swapped labels": (lambda f: f.assign(y=f.y.map(SWAPPED)), "y", "model fails .* were swapped"),
    "an export twice": (lambda f: pd.concat([f, f]), "rows", "120 of the 240 rows are repeated"),
    "filled for the ill": (stay(1), "balance", "filled in 100% of the rows of class 'ill', and in 0%"),
    "filled for half of the ill": (stay(0.5), "balance", "give the label away.*--drop 'balance'"),
}


@pytest.mark.parametrize("fault", STOPS)
def test_ambiguous_data_stops_check_and_train_until_it_is_accepted(fault, files):
    change, column, evidence = STOPS[fault]
    checked = check(paths := files(change))
    assert not checked.ok and all(text.startswith("site 2, ") for text in checked.problems), checked
    assert re.search(f"{evidence}.*--accept '{column}'", checked.problems[0])
    with pytest.raises(InputError) as refusal:
        linear(paths)
    assert str(refusal.value) == checked.problems[0]
    assert check(paths, accept=column).ok


@pytest.mark.parametrize("fault", ["larger units", "swapped labels"])
def test_the_largest_site_can_be_the_odd_one(fault, files):
    found = check(files(STOPS[fault][0], (100, 80, 600, 90))).problems
    assert [text[:7] for text in found] == ["site 2,"], found


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        (lambda f: f.assign(y=f.y + 1), "site 2, .*'y' holds 1/2 here, but 0/1"),
        (lambda f: f.assign(y=2 * f.y + 2), "'y' holds '0', '1' at sites 0, 1, 3, but '2', '4' at site 2"),
        (lambda f: f.assign(sex=f.sex.str[0]), "'sex' holds .* but .*'f', 'm'.*--accept 'sex'"),
    ],
)
def test_sites_that_write_the_same_values_differently_are_stopped(change, evidence, files):
    paths = files(change, everywhere=lambda frame: frame.assign(y=(frame.y == "ill") * 1))
    assert re.search(evidence, check(paths).problems[0])


@pytest.mark.parametrize(
    "copy",
    [
        lambda frame: hospital(0),
        lambda frame: hospital(0).sort_values("age"),
        lambda frame: pd.concat([frame[:40], hospital(0)[30:]]),
    ],
)
def test_the_same_rows_at_two_sites_are_stopped(copy, files):
    found = check(files(copy)).problems
    assert [text[:7] for text in found if "repeated at other sites" in text] == ["site 0,", "site 2,"], found


@pytest.mark.parametrize(
    ("name", "text", "drop"),
    [("patient_id", False, ()), ("patient_id", False, "patient_id"), ("subject", True, ()), ("k", False, ())],
)
def test_an_identifier_that_ties_rows_needs_group(name, text, drop, files):
    paths = files(everywhere=visits(name, text))
    with pytest.raises(InputError, match=f"'{name}' ties rows together.* 30 different.*--group '{name}'"):
        linear(paths, drop=drop)
    assert check(paths, group=name).ok


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        (lambda f: f.assign(y=-f.y + 2 * f.y.mean()), "model fails"),
        (lambda f: f.assign(y=f.y * 18), "'y' is far from .* times larger"),
        (cells("y", 1234567, [3]), "line 5: column 'y' holds 1234567"),
    ],
)
def test_a_label_that_is_a_number_is_checked_too(change, evidence, files):
    paths = files(change, everywhere=lambda frame: frame.assign(y=100 + frame.age + 9 * frame.balance))
    with pytest.raises(InputError, match=f"site 2, .*{evidence}"):
        linear(paths, task="regress")


def test_estimators_stop_and_accept():
    frames = [hospital(site).select_dtypes("number") for site in range(3)]
    X = pd.concat([*frames[:2], frames[2].assign(weight=frames[2].weight * 1000)])
    y, sites = X.pop("age"), np.repeat([0, 1, 2], 120)
    with pytest.raises(InputError, match=r"site 2.*accept='weight'"):
        LinearRegressor().fit(X, y, sites=sites)
    fitted = LinearRegressor(accept="weight").fit(X, y, sites=sites)
    assert np.allclose(fitted.predict(X), LinearRegression().fit(X, y).predict(X))


WARNINGS = {
    "gaps": (cells("sex", None, range(60)), "'sex' has many more gaps than elsewhere: .* 50%"),
    "zeros in a skewed column": (cells("crp", 0, range(40)), "'crp' is far from .*: it is 0 in 33%"),
    "repeats": (lambda f: pd.concat([f, f[:12]]), "line 402: 12 of the 412 rows are repeated"),
    "children": (lambda f: f.assign(age=(f.index % 16 + 1.0), weight=f.weight - 45), "'age' is far from"),
    "shuffled labels": (lambda f: f.assign(y=np.roll(f.y, 7)), "model fails .* were shuffled"),
}


@pytest.mark.parametrize("fault", WARNINGS)
def test_what_may_be_a_true_difference_is_a_warning_to_its_own_site(fault, files):
    change, expected = WARNINGS[fault]
    checked = check(files(change, (120, 120, 400 if fault in ("repeats", "shuffled labels") else 120, 120)))
    assert checked.ok and all(text.startswith("site 2: ") for text in checked.warnings), checked
    assert re.search(expected, checked.warnings[0])


def test_the_model_keeps_its_warnings_without_a_sites_figures(files, ppdm, tmp_path):
    paths = files(lambda f: cells("age", None, range(60))(f).assign(crp=100 * f.crp))
    ppdm("train", *paths, "--method", "linear", "--accept", "crp", "-o", model := tmp_path / "m.h5")
    ppdm("report", model, "-o", tmp_path / "m.html")
    for text in (ppdm("inspect", model).stdout, (tmp_path / "m.html").read_text()):
        assert re.search("values are missing in .{1,5}age", text)
        assert re.search("may be in other units, in .{1,5}crp", text)
    assert not re.search(r"\d", "".join(api.inspect(model)["warnings"]))


def test_a_rare_category_is_no_gap(files):
    assert check(files(lambda frame: frame.assign(sex=[f"x{n // 3}" for n in range(120)]))).warnings == []


def test_many_levels_with_like_names_are_counted_rightly(tmp_path):
    frame = pd.DataFrame({"level": [f"L{n % 1900}" for n in range(1900 * 5)], "y": np.arange(1900 * 5) % 2})
    frame.to_csv(tmp_path / "file", index=False)
    assert len(api.stats(api.Sources([tmp_path / "file"])).columns["level"]["categories"]) == 1900


def test_a_schemas_range(files):
    columns = {"age": {"min": 0, "max": 110}, "crp": "number"}
    (found,) = check(files(cells("age", 130, [4])), schema={"columns": columns}).warnings
    assert "2.csv, line 6: column 'age' holds 130, outside the schema file's range of 0 to 110" in found


@pytest.mark.parametrize("name", ["iris", "wine", "wisconsin", "vehicle", "glass"])
def test_clean_sets_are_not_stopped_or_changed(name):
    for sites, scheme in [(2, "clusters"), (3, "dirichlet"), (5, "clusters"), (8, "paper"), (12, "iid")]:
        checked = check([bundled_path(name)], sites, sites, scheme)
        assert checked.ok and not checked.findings.schema.column_missing, checked.problems


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=[pytest.mark.mpi, pytest.mark.slow])])
def test_the_commands_stop_with_the_sites_name(ranks, files, ppdm, tmp_path):
    flags = [*files(STOPS["pounds"][0]), "--names", "north,east,south,west", "--method", "linear"]
    for command in (["check"], ["validate"], ["train", "-o", tmp_path / "m.h5"]):
        done = ppdm(*command, *flags, ranks=ranks, check=False)
        assert done.returncode == 2 and re.findall(r"(site \d.*?), .*'weight'", done.stderr) == [
            "site 2 (south)"
        ]
    assert not (tmp_path / "m.h5").exists()


def test_no_finding_and_no_cell_is_sent(files):
    sent = []
    paths = files(cells("balance", 123456789, [5]))
    assert api.check(api.Sources(paths), api.RunOptions(on_send=sent.append)).problems
    assert not any("123456789" in str(message.header) or "outside" in str(message.header) for message in sent)
