import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.study.agreement.negotiation import agree
from tests.data.forms import sample
from tests.helpers import federate


class Run:
    """An agreement between DataFrames, with all that was sent and warned of."""

    def __init__(self, *frames):
        self.frames, self.sent, self.warned = frames, "", ""

    def __call__(self, labelled=True, **options):
        def program(fed):
            table = Table.from_arrays(self.frames[fed.site.index])
            return agree(fed, table, ColumnOptions(**options), labelled)

        return federate(len(self.frames), program, on_send=self.send, on_warning=self.warn)

    def send(self, message):
        self.sent += json.dumps(message.header) + "".join(
            a.tobytes().decode("latin1") for a in message.arrays
        )

    def warn(self, text):
        self.warned += text + "\n"


def with_labels(*labels):
    return Run(*(sample(12, seed).assign(outcome=np.resize(held, 12)) for seed, held in enumerate(labels)))


@given(st.integers(1, 6), st.integers(0, 999))
def test_the_encoding_is_that_of_the_pooled_rows_whatever_each_sites_order(sites, seed):
    frames = [sample(45, seed + site) for site in range(sites)]
    pooled = pd.concat(frames)
    wards = pd.get_dummies(pooled["ward"], dtype=float).mask(pooled["ward"].isna())
    naive = pd.concat([pooled[["dose", "weight", "visits"]], wards.add_prefix("ward=")], axis=1)
    naive = naive.fillna(naive.mean())
    frames[1:] = [
        f.sample(frac=1, axis=1, random_state=seed).rename(columns=" {} ".format) for f in frames[1:]
    ]
    results = Run(*frames)(label="outcome")
    schema = results[0].schema
    assert all(result.schema == schema for result in results)
    assert sorted(schema.features) == sorted(naive)
    X = np.vstack([result.X for result in results])
    np.testing.assert_allclose(X, naive[list(schema.features)], rtol=1e-12)
    assert [schema.classes[code] for result in results for code in result.y] == list(pooled["outcome"])
    stored = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    assert np.array_equal(stored.encode(Table.from_arrays(pooled.drop(columns="outcome"))), X)


def test_arrays_and_labels_serve_too_and_are_left_unchanged():
    X, y = np.random.default_rng(0).normal(size=(20, 3)), np.resize([2.0, 10.0], 20)
    X[0, 0] = np.nan
    before = X.copy()
    for labels in (y, None):
        (data,) = federate(
            1, lambda fed, y=labels: agree(fed, Table.from_arrays(X, y), labelled=y is not None)
        )
        np.testing.assert_allclose(data.X, np.nan_to_num(before, nan=np.nanmean(before[:, 0])))
        assert data.schema.classes == (() if labels is None else ("2", "10"))
        assert np.array_equal(data.schema.encode(Table.from_arrays(X)), data.X)
        assert np.array_equal(X, before, equal_nan=True)


def test_the_default_label_is_the_column_that_most_sites_have_last():
    run = Run(sample(seed=0).iloc[:, ::-1], sample(seed=1), sample(seed=2))
    assert run()[0].schema.label == "outcome"
    assert "not the last column at site 0" in run.warned


@pytest.mark.parametrize(
    ("labels", "classes", "warning"),
    [
        ((["1", "0"], ["1.0", "0.0"], [1, 0]), ("0", "1"), ""),
        ((["Yes", "No"], ["yes", "no"], ["YES "]), ("No", "Yes"), "count as one"),
        ((["Yes", "yes.", "NO", "no"], ["no"], ["YES"]), ("NO", "Yes"), "count as one"),
        ((["imS", "ims"], ["imS"], ["ims"]), ("imS", "ims"), "kept apart"),
        ((["bus"], ["van"], ["opel"]), ("bus", "opel", "van"), ""),
        ((["a", "b"], ["c", "d"], ["e", "g"]), tuple("abcdeg"), "count as different"),
        (([0, 1], [1, 2], [0, 1]), ("0", "1", "2"), "count as different"),
    ],
)
def test_labels_that_are_reconciled(labels, classes, warning):
    run = with_labels(*labels)
    assert run()[0].schema.classes == classes
    assert warning in run.warned
    assert bool(warning) == ("labels" in run.warned or "outcome" in run.warned)


@pytest.mark.parametrize("other", [["1", "0"], ["1"], ["Y", "N"], ["True", "False"], ["Ja", "Nein"]])
def test_labels_in_another_spelling_are_refused_until_a_schema_file_maps_them(tmp_path, other):
    run = with_labels(["Yes", "No"], other, ["Yes", "No"])
    with pytest.raises(InputError, match="spell their labels differently"):
        run()
    (tmp_path / "schema.json").write_text(json.dumps({"classes": {"Yes": other[:1], "No": other[1:]}}))
    results = run(schema=tmp_path / "schema.json")
    assert results[1].schema.classes == ("Yes", "No")
    assert list(results[1].y[: len(other)]) == list(range(len(other)))


@pytest.mark.parametrize(("sites", "rows"), [(3, 80), (12, 8)])
@pytest.mark.parametrize("value", ["secret-{}", "secret visit {} went well, and she will come again in May"])
@pytest.mark.parametrize("column", ["ward", "outcome"])
def test_identifiers_and_free_text_are_stopped_before_any_is_sent(sites, rows, value, column):
    run = Run(
        *(
            sample(rows, site).assign(**{column: [value.format(f"{site}x{row}") for row in range(rows)]})
            for site in range(sites)
        )
    )
    with pytest.raises(InputError, match=r"identifier|free text") as caught:
        run()
    assert "dose" in run.sent
    assert "secret" not in run.sent + str(caught.value)


@pytest.mark.parametrize(("sites", "rows"), [(3, 80), (12, 8)])
def test_a_continuous_label_is_stopped_before_any_value_is_sent(sites, rows):
    run = Run(*(sample(rows, site) for site in range(sites)))
    with pytest.raises(InputError, match="looks continuous"):
        run(label="dose")
    assert not any(str(value) in run.sent for value in run.frames[1]["dose"])


def test_a_rare_category_stays_at_its_site_and_joins_the_commonest():
    frames = [sample(seed=site) for site in range(3)]
    frames[1].loc[0, "ward"] = "leprosy"
    run = Run(*frames)
    schema, X, _ = run()[1]
    assert "east wing" in run.sent
    assert "leprosy" not in run.sent
    commonest = pd.concat(frames)["ward"].mode()[0]
    assert [name for name, x in zip(schema.features[3:], X[0, 3:], strict=True) if x] == [f"ward={commonest}"]
    assert (
        f"site 1: in column 'ward', 'leprosy' (1 row) is too rare to be summed, and counts as '{commonest}'"
        in run.warned
    )


def test_a_rare_class_sits_out_unnamed():
    frames = [sample(seed=site) for site in range(3)]
    frames[1].loc[:1, "outcome"] = "leprosy"
    run = Run(*frames)
    assert [len(data.y) for data in run()] == [40, 38, 40]
    assert "leprosy" not in run.sent and "site 1: 2 rows with the label 'leprosy' sit out" in run.warned


def test_a_class_keeps_only_the_site_that_has_enough_of_it():
    frames = [sample(seed=site) for site in range(3)]
    frames[0].loc[:19, "outcome"] = frames[2].loc[:0, "outcome"] = "third"
    results = Run(*frames)()
    assert "third" in results[0].schema.classes and [len(data.y) for data in results] == [40, 40, 39]


@pytest.mark.parametrize(("usual", "lone"), [(0, 1), (1, 0), (7, 137.25), (np.nan, 3)])
def test_a_lone_value_takes_no_part_in_the_totals(usual, lone):
    frames = [sample(seed=site).assign(flag=float(usual))[["flag", *sample()]] for site in range(3)]
    frames[0].loc[:9, "flag"] = frames[2].loc[:0, "flag"] = lone
    run = Run(*frames)
    results = run()
    assert np.count_nonzero(results[0].X[:10, 0] == lone) == 10
    assert results[0].moments.mean[0] == pytest.approx(np.nanmean([*[lone] * 10, *[usual] * 110]))
    assert "site 2: a total would show the few values that stand out in 'flag'" in run.warned


def test_a_tiny_site_beside_a_large_one_sits_out():
    run = Run(sample(10, 1), sample(60, 2))
    assert [len(data.y) for data in run()] == [0, 60]
    assert "site 0: its 10 rows sit out" in run.warned


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="dose"), "'dose' is absent at site 1"),
        (lambda f: f.assign(extra=1)[["extra", *f]], "'extra' is present only at site 1"),
        (lambda f: f.assign(dose=[np.inf, *f["dose"][1:]]), "site 1: row 0 .*'dose' holds inf"),
        (lambda f: f.assign(dose=[*f["dose"][:-1], "high"]), "site 1: row 39 .*'high', among numbers"),
        (lambda f: f.assign(visits="many"), "site 1: .*only numbers at 2 other sites"),
        (lambda f: f.assign(ward="2024-01-02"), "site 1: .*dates"),
        (lambda f: f.assign(outcome=None), "site 1: no row has a value for the label"),
    ],
)
def test_one_sites_mistake_is_named(change, message):
    with pytest.raises(InputError, match=message):
        Run(sample(seed=0), change(sample(seed=1)), sample(seed=2))()


def test_empty_columns_and_unlabelled_rows():
    frames = [sample(seed=site).assign(visits=np.nan) for site in range(3)]
    frames[1] = frames[1].assign(dose=np.nan, outcome=[None, *frames[1]["outcome"][1:]])
    run = Run(*frames)
    schema, X, y = run()[1]
    assert "visits" not in schema.features
    assert len(X) == len(y) == 39
    np.testing.assert_allclose(X[:, 0], pd.concat(frames)["dose"].mean())
    for warning in (
        "fewer than 5 values in the federation: column 'visits'",
        "empty at some",
        "1 row without",
    ):
        assert warning in run.warned
    with pytest.raises(InputError, match="no feature is left"):
        run(drop=["dose", "weight", "ward"])


def test_without_a_label_times_and_row_numbers_are_set_aside():
    run = Run(*(sample(seed=site).assign(day="2024-01-02", tick=np.arange(40) * 60) for site in range(3)))
    schema, _, y = run(labelled=False)[0]
    assert y is None
    assert [column.name for column in schema.columns] == ["dose", "weight", "visits", "ward", "outcome"]
    assert "columns 'day', 'tick'" in run.warned
    assert "tick" in run(label="outcome", drop="day")[0].schema.features
    assert "looks like a row number" in run.warned


def test_a_schema_file_fixes_columns_and_no_value_need_be_sent(tmp_path):
    wards = {"new": ["Süd", "east wing"], "old": ["north, old"]}
    declared = {"label": "outcome", "classes": ["well", "sick"], "columns": {"dose": "number", "ward": wards}}
    (path := tmp_path / "schema.json").write_text(json.dumps(declared))
    run = Run(sample(seed=0), sample(seed=1).assign(extra="x"), sample(seed=2))
    schema, X, _ = run(schema=path)[0]
    assert (schema.features, schema.classes) == (("dose", "ward=old"), ("well", "sick"))
    assert list(X[:5, 1]) == list(run.frames[0]["ward"][:5] == "north, old")
    assert "sick" not in run.sent
    with pytest.raises(InputError, match="'cured', but the schema file allows only"):
        Run(sample().assign(outcome="cured"))(schema=path)


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"colums": {}}',
        '{"version": 2}',
        '{"classes": {"a": ["b"], "b": []}}',
        '{"columns": {"x": 1}}',
    ],
)
def test_a_bad_schema_file_is_refused(tmp_path, text):
    (tmp_path / "schema.json").write_text(text)
    with pytest.raises(InputError, match=r"schema\.json.*the schema file is not"):
        Run(sample())(schema=tmp_path / "schema.json")


def test_too_many_categories_are_refused(monkeypatch):
    monkeypatch.setattr("ppdm_mpi.study.agreement.vocabularies.MAX_CATEGORIES", 200)
    with pytest.raises(InputError, match=r"about 2\d\d categories in all, more than the limit of 200"):
        Run(sample(2500).assign(visits=np.arange(2500) % 250))(categorical="visits")


@pytest.mark.parametrize(
    "damage",
    [{"version": 9}, {"columns": []}, {"label": "absent"}, {"classes": 3}, {"layout": {}}, {"missing": [1]}],
)
def test_a_damaged_stored_schema_is_refused(damage):
    with pytest.raises(InputError, match="schema is damaged"):
        Schema.from_json(Run(sample())()[0].schema.to_json() | damage)


def test_a_group_is_no_feature_and_has_one_hash_at_every_site():
    patients = [["007", "p-1", "12345678901234567891", None], [7, "P1", "12345678901234567892", "7.0"]]
    run = Run(*(sample(12, site).assign(patient=np.array(patients[site] * 3, object)) for site in range(2)))
    first, second = run(group="patient")
    assert (first.schema.label, first.schema.group) == ("outcome", "patient")
    assert "patient" not in first.schema.sources and "p-1" not in run.sent
    assert list(first.groups[:4] == second.groups[:4]) == [True, True, False, False]
    assert len(set(first.groups)) == 3 + 3 and second.groups[3] == first.groups[0]
    assert "each counts as a group of its own" in run.warned
    with pytest.raises(InputError, match="is the --group"):
        run(group="patient", label="patient")


def test_a_numeric_label_is_read_as_it_is_and_never_sent():
    frames = [sample(seed=site) for site in range(2)]
    run = Run(*frames)
    data = run(label="weight", task="regress")[1]
    assert data.schema.numeric and not data.schema.classes
    assert np.array_equal(data.y, frames[1]["weight"].dropna())
    assert list(data.rows) == list(frames[1]["weight"].dropna().index)
    assert "row 4 " in str(data.origin.error("", 3))
    assert not any(str(value) in run.sent for value in data.y)
    assert Schema.from_json(json.loads(json.dumps(data.schema.to_json()))) == data.schema
    with pytest.raises(InputError, match=r"holds text, such as .* needs numbers"):
        run(task="regress")
