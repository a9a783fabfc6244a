"""Cells that are easily misread: codes, marks for a missing value, and limits."""

import csv
import io
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppdm_mpi
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.spelling import unite
from ppdm_mpi.data.table import Header
from ppdm_mpi.data.vocabulary import UNKNOWN, Vocabulary

QUICK = ("--method", "pooled", "--sigma", 1, "--ridge", 0.001, "--basis-size", 8)


def table(cells=("7",), labels=("a", "b"), rows=24):
    """A measurement x, a column `code` and a label, the last two going round the given cells."""
    lines = (
        f"{i % len(labels) * 3}.{i % 7 + 1},{cells[i % len(cells)]},{labels[i % len(labels)]}\n"
        for i in range(rows)
    )
    return "x,code,class\n" + "".join(lines)


CODES = [
    ("042", "0042", "42"),
    ("250.1", "250.10", "428.0"),
    ("428", "428.0", "V57.1", "250.1"),
    ("1E3", "1000"),
]


@pytest.mark.parametrize("codes", CODES)
def test_codes_stay_apart_and_keep_their_spelling(stats, codes):
    right = dict.fromkeys(codes, 24 // len(codes))
    assert stats(table(labels=codes))["classes"] == right
    assert stats(table(codes), flags=["--categorical", "code"])["columns"]["code"]["categories"] == right
    assert stats(table(codes), schema={"columns": {"code": codes}})["columns"]["code"]["categories"] == right
    found = stats(table(codes), flags=["--label", "code", "--sites", 2, "--allow-row-sharing"])
    assert found["classes"] == right


def test_leading_zeros_that_tell_values_apart_make_categories_at_every_site(stats, tmp_path):
    pd.read_csv(io.StringIO(table(("042", "0042"))), dtype=str).to_parquet(path := tmp_path / "a.parquet")
    found = stats(path, table(("4280", "42")))
    assert found["columns"]["code"]["categories"] == dict.fromkeys(["042", "0042", "42", "4280"], 12)
    months = stats(table(("01", "02", "12")))
    assert months["columns"]["code"]["mean"] == 5 and "leading zeros" in months["warnings"]


@pytest.mark.parametrize(
    ("held", "levels"),
    [
        ([["1", "0"], ["1.0", "0.0"], ["+1"]], ("0", "1")),
        ([["1", "1.0", "2"]], ("1", "2")),
        ([["1", "other"], ["1.0", "other"]], ("1", "other")),
        ([["0.5", "1.0"], ["0.50", "1"]], ("0.5", "1.0")),
        ([["01", "02"], ["1", "2"]], ("01", "02")),
        ([["042"], ["0042"]], ("0042", "042")),
        ([["250.1", "V57"], ["250.10"]], ("250.1", "250.10", "V57")),
        (
            [["12345678901234567891", "12345678901234567892"]],
            ("12345678901234567891", "12345678901234567892"),
        ),
    ],
)
def test_which_spellings_of_a_number_are_one_value(held, levels):
    assert unite(held, "", one_source=False)[0].levels == levels


@given(
    st.lists(
        st.sets(st.from_regex(r"[-+]?0{0,2}[0-2](\.[05]0?)?|[aA]", fullmatch=True), min_size=1), min_size=1
    )
)
def test_every_spelling_that_a_site_holds_has_a_level_of_its_value(held):
    vocabulary, _ = unite([sorted(words) for words in held], "", one_source=False)
    assert len(set(vocabulary.levels)) == len(vocabulary.levels)
    for word in set().union(*held):
        code = vocabulary.code(word)
        assert code >= 0
        level = vocabulary.levels[code]
        assert level.lower() == word.lower() or float(level) == float(word)


def test_predictions_and_splits_spell_codes_as_they_were_typed(ppdm, tmp_path):
    (path := tmp_path / "a.csv").write_text(table(("250.1", "250.10"), ("0414", "414")))
    ppdm("split", path, "--sites", 2, "-o", tmp_path / "sites")
    sites = sorted((tmp_path / "sites").glob("*.csv"))
    ppdm("train", *sites, "--categorical", "code", *QUICK, "-o", model := tmp_path / "m.h5")
    rows = list(csv.DictReader(io.StringIO(ppdm("predict", model, path).stdout)))
    assert [row["prediction"] for row in rows] == ["0414", "414"] * 12
    assert ppdm("evaluate", model, path, "--json").json["accuracy"] == 1
    path.write_text("x,code\n1,250.100\n")
    assert "'250.100', which the model does not know" in ppdm("predict", model, path).stderr


def test_an_earlier_model_reads_new_files_as_it_did(read):
    """Its levels were numbers in their plainest spelling, and marks such as a dot were words."""
    levels = Vocabulary.from_json({"levels": ["42", "250.1", ".", "<5"], "aliases": {}})
    stored = Schema((Column("code", (0.25,) * 4, levels),), Header(("x", "code")), missing=("code=42",))
    X = stored.encode(read("x,code\n1,0042\n1,250.10\n1,.\n1,<5\n1,NA\n"))
    assert X.tolist() == [*np.eye(4).tolist(), [0.25] * 4]
    assert Vocabulary(("042",)).code("0042") == UNKNOWN


@pytest.mark.parametrize("mark", ["NA", "?", "NULL", ".", "nan"])
def test_a_listed_value_is_a_value(stats, mark):
    text = table((mark, "EU", "AS"), (mark, "EU"))
    found = stats(text, schema={"classes": [mark, "EU"], "columns": {"code": [mark, "EU", "AS"]}})
    assert found["classes"] == {mark: 12, "EU": 12}
    assert found["columns"]["code"]["categories"] == {mark: 8, "EU": 8, "AS": 8}
    unlisted = stats(text)
    assert unlisted["classes"] == {"EU": 12} and "12 rows without a label" in unlisted["warnings"]


def test_na_among_codes_like_it_gets_a_warning(stats):
    assert "'NA' in column 'code' counts as missing" in stats(table(("NA", "EU", "AS")))["warnings"]
    assert "'NA'" not in stats(table(("NA", "male", "female")))["warnings"]


@pytest.mark.parametrize("mark", [".", ".a", ".B", "._", "#NULL!", "#DIV/0!"])
def test_the_marks_of_statistical_programs_are_missing_in_any_column(stats, mark):
    assert stats(table(("1", "3", mark)))["columns"]["code"]["mean"] == 2
    assert stats(table(("F", "M", mark)))["columns"]["code"]["categories"] == {"F": 8, "M": 8}
    assert stats(table(labels=("0", "1", mark)))["classes"] == {"0": 8, "1": 8}


def test_file_endings_are_not_marks(stats):
    assert stats(table((".c", ".py")))["columns"]["code"]["categories"] == {".c": 12, ".py": 12}


@pytest.mark.parametrize(
    ("cells", "mean"),
    [(("<5", "<5", "8"), 6), (("> 89", "31", "60"), 60), (("≤0.5", ">=2.5", "3"), 2), (("90+", "30"), 60)],
)
def test_a_limit_is_read_as_its_number_with_a_warning(stats, cells, mean):
    found = stats(table(cells))
    assert (found["columns"]["code"]["count"], found["columns"]["code"]["mean"]) == (24, mean)
    assert f"{cells[0]!r}" in found["warnings"] and "at the limit" in found["warnings"]


def test_limits_are_numbers_only_beside_numbers(stats):
    assert stats(table(("<5",)), table(("7",)))["columns"]["code"]["mean"] == 6
    for ranges in (("<5", ">=5"), ("<1", "1", "2-5", ">5")):
        assert set(stats(table(ranges))["columns"]["code"]["categories"]) == set(ranges)


@pytest.mark.parametrize("form", ["float32", "float16", "decimal", "HDF5"])
def test_a_missing_code_matches_however_the_number_was_stored(stats, tmp_path, form):
    values, path = ["10", "-999.9", "10"] * 4, tmp_path / "file"
    if form == "HDF5":
        with h5py.File(path, "w") as file:
            file["code"], file["label"] = np.array(values, "f4"), [0, 1] * 6
    else:
        column = list(map(Decimal, values)) if form == "decimal" else np.array(values, form)
        pq.write_table(pa.table({"code": column, "label": [0, 1] * 6}), path)
    for code in ("-999.9", "code=-999.9"):
        found = stats(path, flags=[f"--missing={code}"])["columns"]["code"]
        assert (found["count"], found["mean"]) == (8, 10)


@pytest.mark.parametrize(
    "how",
    [
        {"flags": ["--missing", "code=0"]},
        {"flags": ["--missing", "1=0.0"]},
        {"schema": {"missing": {"code": 0}}},
        {"schema": {"columns": {"x": "number", "code": {"missing": [0]}}}},
        {"schema": {"columns": {"x": "number", "Code": {"min": 1, "missing": ["0"]}}}},
    ],
)
def test_a_missing_code_for_one_column_leaves_the_others(stats, how):
    text = table(("0", "200", "220"), ("0", "1"))
    found = stats(text, text.partition("\n")[2], **how)
    assert (found["columns"]["code"]["count"], found["columns"]["code"]["mean"]) == (32, 210)
    assert found["classes"] == {"0": 24, "1": 24}


def test_a_missing_code_must_name_a_column_or_occur(stats):
    assert "did you mean 'code'" in stats(table(), flags=["--missing", "cod=0"], refused=True)
    for word in ("a=b", "<=5"):
        assert stats(table((word, "4")), flags=["--missing", word])["columns"]["code"]["count"] == 12
    found = stats(table(("042", "0042", "7")), flags=["--missing", "code=042", "--categorical", "code"])
    assert found["columns"]["code"]["categories"] == {"0042": 8, "7": 8}


def test_a_model_remembers_the_missing_codes_of_its_columns(ppdm, tmp_path):
    (path := tmp_path / "a.csv").write_text(table(("0", "200", "220")))
    ppdm("train", path, "--missing", "code=0", *QUICK, "-o", model := tmp_path / "m.h5")
    path.write_text("code,x\n0,0\n,0\n-1,0\n200,0\n")
    _, zero, gap, minus, other = ppdm("predict", model, path, "--missing", "code=-1").stdout.splitlines()
    assert zero == gap == minus != other


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"min": 5, "max": 1}, "must be below"),
        ({"min": "0"}, "finite numbers"),
        ({"max": float("nan")}, "finite numbers"),
        ({"min": 0, "mx": 1}, "has the key 'mx'"),
        ({"type": "category", "max": 1}, "must be a number"),
        ({"missing": [[0]]}, "only text and numbers"),
    ],
)
def test_a_bad_entry_in_the_schema_file_is_refused(stats, entry, message):
    assert message in stats(table(), schema={"columns": {"x": entry}}, refused=True)


def test_refusals_name_the_real_cause(stats):
    amounts = [f"{30 + i / 2:g} mm" for i in range(24)]
    assert "numbers with units" in stats(table(amounts), refused=True)
    states = ["Bad Input", "I/O Timeout", "Shutdown"]
    message = stats(table([*["1.5"] * 7, *states, *["2.5"] * 14]), refused=True)
    assert all(f"--missing {state!r}" in message for state in states)
    for lines in (10**20, 10**11):
        assert "--skip-lines" in stats(table(), flags=["--skip-lines", lines], refused=True)


def test_a_limit_may_name_a_column_or_begin_a_file_without_a_header(read):
    assert read("region,<18,65+\n" + "north,3,4\nsouth,5,6\n" * 3).header.names == ("region", "<18", "65+")
    assert len(read("<5,a\n7,b\n8,a\n<5,b\n9,a\n6,b\n7,a\n")) == 7


def test_estimators_keep_codes_as_they_were_given():
    X = pd.DataFrame({"x": np.arange(24) % 5, "code": ["250.1", "250.10", "NA"] * 8})
    y = ["042", "0042", "42"] * 8
    schema = {"columns": {"x": "number", "code": ["250.1", "250.10", "NA"]}}
    model = ppdm_mpi.PooledRidgeClassifier(
        sigma=2, ridge=0.001, basis_size=8, min_rows=1, schema=schema, allow_row_sharing=True
    )
    assert list(model.fit(X, y, sites=2).predict(X)) == y


@pytest.mark.mpi
def test_sites_on_different_ranks_agree_on_codes(ppdm, tmp_path):
    files = [tmp_path / f"{site}.csv" for site in range(3)]
    for file, codes, labels in zip(
        files, [("042", "0042"), ("42",), ("7", "0")], ["01", ("0.0", "1.0"), "01"], strict=True
    ):
        file.write_text(table(codes, labels))
    found = ppdm("stats", *files, "--missing", "code=0", "--json", ranks=3).json
    assert found["columns"]["code"]["categories"] == {"042": 12, "0042": 12, "42": 24, "7": 12}
    assert found["classes"] == {"0": 36, "1": 36}
