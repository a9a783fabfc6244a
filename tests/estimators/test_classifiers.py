import io
import json
import warnings

import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.kernel_ridge import KernelRidge

from ppdm_mpi import (
    CollaborativeDictionary,
    CommitteeClassifier,
    InputError,
    PooledRidgeClassifier,
    PpdmWarning,
    load,
)
from ppdm_mpi.estimators.messages import for_python

FIXED = {"sigma": 2.0, "ridge": 1e-3}
FLAGS = ["--sigma", 2, "--ridge", 1e-3]
IRIS, SPECIES = load_iris(return_X_y=True)


def read(text):
    return pd.read_csv(io.StringIO(text))


def test_the_exact_committee_is_the_papers_formula():
    sites, names = np.arange(150) % 3, np.array(["b", "C", "a"])[SPECIES]
    model = CommitteeClassifier(modules="exact", allow_row_sharing=True, meta_ridge=3, **FIXED)
    model.fit(IRIS, names, sites=sites)

    Z, targets = (IRIS - IRIS.mean(0)) / IRIS.std(0), names[:, None] == model.classes_
    K, owners = np.exp(-cdist(Z, Z, "sqeuclidean") / 8), [sites == i for i in range(3)]
    fits = [KernelRidge(alpha=50e-3, kernel="precomputed").fit(K[np.ix_(o, o)], targets[o]) for o in owners]
    outputs = np.array([fit.predict(K[:, o]) for fit, o in zip(fits, owners, strict=True)])
    hits = outputs.argmax(axis=2) == targets.argmax(axis=1)
    S = np.array([[row[o].mean() for o in owners] for row in hits])
    Y = np.array([targets[o & row].sum(axis=0) / 50 for o, row in zip(owners, hits, strict=True)])
    G = np.linalg.solve(S + 3 * np.eye(3), Y)
    assert model.classes_.tolist() == ["C", "a", "b"]
    assert_allclose(model.S_, S)
    assert_allclose(model.G_, G)
    assert_allclose(model.decision_function(IRIS), np.einsum("inc,ic->nc", outputs, G), atol=1e-5)
    assert_array_equal(model.classes_[model.predict_proba(IRIS).argmax(axis=1)], model.predict(IRIS))


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        pytest.param(CommitteeClassifier(), ["--method", "committee"], marks=pytest.mark.slow),
        (PooledRidgeClassifier(random_state=3, **FIXED), ["--method", "pooled", "--seed", 3, *FLAGS]),
        (
            CommitteeClassifier(combiner="vote", keep_modules=True, allow_row_sharing=True, **FIXED),
            ["--combiner", "vote", "--keep-modules", "--allow-row-sharing", *FLAGS],
        ),
    ],
)
def test_an_estimator_and_the_commands_give_one_model_and_read_each_others_files(
    model, flags, wards, ppdm, tmp_path
):
    (X, y), data = wards, tmp_path / "all.csv"
    X.assign(outcome=y).to_csv(data, index=False)
    model.fit(X, y, sites=4).save(tmp_path / "python.h5")
    ppdm("train", data, "--sites", 4, "--categorical", "stage", "-o", tmp_path / "command.h5", *flags)
    assert model.score(X, y) > 0.85
    assert "stage=2" in model.summary_["features"]

    for file in (tmp_path / "python.h5", tmp_path / "command.h5"):
        written, loaded = read(ppdm("predict", file, data).stdout), load(file)
        assert type(loaded) is type(model)
        assert loaded.feature_names_in_.tolist() == list(X.columns)
        assert written.prediction.tolist() == model.predict(X).tolist() == loaded.predict(X).tolist()
        assert_allclose(written[["probability_Well", "probability_sick"]], model.predict_proba(X), atol=1e-6)
        assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)
        assert ppdm("evaluate", file, data, "--json").json["accuracy"] == pytest.approx(model.score(X, y))
    refitted = clone(load(tmp_path / "python.h5")).fit(X, y, sites=4)
    # With its tuned numbers given, the learned model comes out nearly, but not exactly, the same.
    close = 1e-5 if model.sigma else 5e-3
    assert_allclose(refitted.decision_function(X), model.decision_function(X), atol=close)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([10, -1, 2], np.int8),
        np.array([2**60, 2**61, 0], np.uint64),
        np.array([0.0, 1e20, -1.0], np.float32),
        np.array([True, False, True]),
        np.array(["1", "10", "2"]),
        np.array(["007", " padded ", "NA"]),
        np.array(["a", "A", "=1+1"], object),
    ],
    ids=str,
)
def test_predictions_have_the_labels_own_type_also_after_loading(labels, tmp_path):
    y = labels[SPECIES]
    model = PooledRidgeClassifier(**FIXED).fit(IRIS, y, sites=3)
    model.save(tmp_path / "m.h5")
    for fitted in (model, load(tmp_path / "m.h5")):
        assert_array_equal(fitted.classes_, np.unique(y), strict=True)
        assert fitted.predict(IRIS).dtype == y.dtype
        assert np.mean(fitted.predict(IRIS) == y) > 0.9


@given(st.lists(st.text("aA0.1 -NéÉ'=,", min_size=1, max_size=4), min_size=3, max_size=3, unique=True))
def test_any_strings_come_back_as_they_were_or_are_refused(labels):
    y = np.array(labels, object)[SPECIES]
    try:
        model = PooledRidgeClassifier(basis_size=10, **FIXED).fit(IRIS, y)
    except InputError as error:
        assert "one class in a file" in str(error) or "empty label" in str(error)
    else:
        assert model.predict(IRIS[[0, 79, 120]]).tolist() == labels


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["1", "2.0", "10"], np.array([1, 2, 10])),
        (["0.5", "1", "2"], np.array([0.5, 1, 2])),
        (["True", "False", "True"], np.array([False, True])),
        (["1", "a", "B"], np.array(["1", "B", "a"], object)),
    ],
)
def test_the_labels_of_a_file_are_what_they_look_like(names, expected, ppdm, tmp_path):
    pd.DataFrame(IRIS).assign(y=np.array(names)[SPECIES]).to_csv(
        tmp_path / "d.csv", index=False, header=False
    )
    ppdm("train", tmp_path / "d.csv", "-o", tmp_path / "m.h5", *FLAGS)
    model = load(tmp_path / "m.h5")
    assert_array_equal(model.classes_, expected, strict=True)
    assert model.n_features_in_ == 4
    assert not hasattr(model, "feature_names_in_")


def test_a_schema_file_maps_spellings_to_its_own_class_names(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"classes": {"small": ["0"], "large": ["1", "2"]}}))
    model = PooledRidgeClassifier(schema=tmp_path / "s.json", **FIXED).fit(IRIS, SPECIES, sites=3)
    assert model.predict(IRIS[[0, 60, 120]]).tolist() == ["small", "large", "large"]


def test_site_labels_give_what_one_file_a_site_gives(wards, ppdm, tmp_path):
    X, y = wards
    sites = np.random.default_rng(1).choice(["oslo", "bern", "rome"], len(X))
    files = [tmp_path / f"{name}.csv" for name in ("bern", "oslo", "rome")]
    for file in files:
        X.assign(outcome=y)[sites == file.stem].to_csv(file, index=False)
    ppdm("train", *files, "--categorical", "stage", "-o", tmp_path / "m.h5", *FLAGS)
    model = CommitteeClassifier(**FIXED).fit(X, y, sites=pd.Series(sites))
    assert model.sites_.tolist() == ["bern", "oslo", "rome"]
    assert_array_equal(model.S_, load(tmp_path / "m.h5").S_)


def test_new_rows_match_by_name_or_else_by_position(wards):
    X, y = wards
    model = PooledRidgeClassifier(**FIXED).fit(X, y)
    expected = model.decision_function(X)
    shuffled = X.assign(outcome=y, note="n")[["note", "outcome", *X.columns[::-1]]]
    for same in (shuffled, X.to_numpy(), X.to_numpy().tolist(), pyarrow.table(X)):
        assert_array_equal(model.decision_function(same), expected)
    assert_array_equal(clone(model).fit(pyarrow.table(X), y).decision_function(X), expected)
    with pytest.raises(InputError, match="needs the column 'age'"):
        model.predict(X.drop(columns="age"))
    with pytest.raises(InputError, match=r"X has 6 features, but .* is expecting 5"):
        model.predict(X.assign(outcome=y).to_numpy())
    with pytest.warns(PpdmWarning, match="'south'"):
        unseen = model.decision_function(X.assign(ward="south"))
    assert_array_equal(unseen, model.decision_function(X.assign(ward=None)))


def test_other_matrices_give_the_same_model_and_are_left_unchanged():
    gaps = np.random.default_rng(0).random(IRIS.shape) < 0.05
    holed = np.where(gaps, np.nan, IRIS)
    holed.flags.writeable = False
    expected = PooledRidgeClassifier(**FIXED).fit(holed, SPECIES).decision_function(holed)
    for X in (np.ma.array(IRIS, mask=gaps), scipy.sparse.csr_array(holed), pd.DataFrame(holed)):
        assert_array_equal(PooledRidgeClassifier(**FIXED).fit(X, SPECIES).decision_function(X), expected)
    coded = np.where(gaps, -999, IRIS)
    model = PooledRidgeClassifier(missing=-999, **FIXED).fit(coded, SPECIES)
    assert_array_equal(model.decision_function(coded), expected)


def test_a_position_from_the_end_counts_in_x():
    model = PooledRidgeClassifier(drop=-1, categorical=[-2], **FIXED).fit(IRIS.round(), SPECIES)
    assert {name[0] for name in model.summary_["features"]} == {"0", "1", "2"}
    assert "2=4" in model.summary_["features"]


def test_a_dictionary_gives_the_basis(tmp_path):
    CollaborativeDictionary(atoms=3, compare=False).fit(IRIS).save(tmp_path)
    model = CommitteeClassifier(basis=tmp_path, **FIXED).fit(IRIS, SPECIES, sites=3)
    assert model.score(IRIS, SPECIES) > 0.9
    assert not any("covariances of a class" in sentence for sentence in model.disclosure_)


INFINITE = np.where(np.arange(150)[:, None] == 101, np.inf, IRIS)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"modules": "exact"}, {}, "modules='exact' sends .* Add allow_row_sharing=True"),
        ({"sigma": -1}, {}, "sigma must be a number"),
        ({"privacy": "secret"}, {}, "privacy must be one of"),
        ({"min_rows": 2.5}, {}, "min_rows must be a whole number"),
        ({"timeout": None}, {}, "timeout must be a number"),
        ({"random_state": -1}, {}, "random_state must be a whole number"),
        ({"drop": "height"}, {}, "^drop: there is no column 'height'"),
        ({"drop": [True, False]}, {}, "a name or a position"),
        ({}, {"sites": 0}, "sites must be a whole number"),
        ({}, {"sites": 151}, "150 rows cannot be split over 151 sites; lower sites"),
        ({}, {"sites": "ward"}, "a label for each of the 150 rows, but is 'ward'"),
        ({}, {"sites": [0, 1]}, r"has the shape \(2,\)"),
        ({}, {"sites": [np.nan, 1] * 75}, "none missing"),
        ({}, {"sites": [None, "a"] * 75}, "none missing"),
        ({}, {"comm": 4}, "comm must be an mpi4py communicator"),
        ({}, {"y": SPECIES[1:]}, "X has 150 rows, but y has 149"),
        ({}, {"y": IRIS[:, 0]}, "continuous"),
        ({}, {"y": ["a", None] * 75}, "none missing"),
        ({}, {"y": np.ma.array(SPECIES, mask=SPECIES == 1)}, "NaN"),
        ({}, {"y": ["1", "1.0"] * 75}, "'1', '1.0' would be one class"),
        ({}, {"X": INFINITE, "sites": np.arange(150) % 3}, r"site 2: row 101 \(from 0\).*missing=inf"),
        ({}, {"X": pd.DataFrame({"id": [f"p{i}" for i in range(150)]})}, "use drop='id'"),
    ],
)
def test_bad_input_is_refused_in_pythons_terms(settings, arguments, message):
    model = CommitteeClassifier(**settings)
    with pytest.raises(InputError, match=message):
        model.fit(**{"X": IRIS, "y": SPECIES, **arguments})
    assert not hasattr(model, "n_features_in_")


def test_quoted_text_is_not_taken_for_a_flag():
    text = "a site's column '--drop' holds \"it's --label\"; use --drop '--drop' or --basis-size 5"
    assert (
        for_python(text)
        == "a site's column '--drop' holds \"it's --label\"; use drop='--drop' or basis_size=5"
    )


def test_warnings_point_at_the_caller_and_print_nothing(capfd):
    with pytest.warns(PpdmWarning) as caught:
        CommitteeClassifier(basis_size=100).fit(IRIS, SPECIES, sites=3)
    assert "allow_row_sharing=True lifts" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert capfd.readouterr() == ("", "")


def test_a_warning_made_an_error_stops_the_run_before_any_module_is_sent(tmp_path):
    with warnings.catch_warnings(), pytest.raises(PpdmWarning, match="is lowered"):
        warnings.simplefilter("error", PpdmWarning)
        CommitteeClassifier(ledger=tmp_path, basis_size=100).fit(IRIS, SPECIES, sites=3)
    sent = "".join(file.read_text() for file in tmp_path.iterdir())
    assert "class counts" in sent
    assert "mutual validation" not in sent
