import csv
import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.data.cells import clean, read_cell
from ppdm_mpi.data.codes import spelling
from ppdm_mpi.data.text_cells import decode
from ppdm_mpi.data.writing import csv_cell, csv_line, csv_lines


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        (" 1.5 ", None, 1.5),
        ("1,5", None, 1.5),
        ("−2e3", None, -2000),
        ("1,234", None, "1,234"),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("1.234.567,5", None, 1234567.5),
        ("1 234,5", None, 1234.5),
        ("1_000", None, "1_000"),
        ("None", None, "None"),
    ],
)
def test_what_a_cell_means(text, decimal, value):
    assert read_cell(text, decimal) == value


def test_missing_values_and_spellings_of_one_number():
    assert all(math.isnan(read_cell(text)) for text in ("", " ? ", "NA", "nan", "#N/A"))
    assert {spelling(value) for value in (1, 1.0, " 1", "1.0e+00", np.float32(1))} == {"1"}


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", " =A1", "-1-1"])
def test_formulas_are_written_as_text_and_read_back(text):
    for line in (csv_line([text]), *csv_lines([[text]])):
        (cell,) = next(csv.reader([line]))
        assert cell.startswith("'")
        assert clean(cell) == text.strip()


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.text('-+1.,"e\n =#', max_size=5)), min_size=1))
def test_columns_are_written_as_their_cells_are(rows):
    numbers, texts = zip(*rows, strict=True)
    lines = csv_lines([np.array(numbers), list(texts)])
    assert lines == [f"{csv_cell(number)},{csv_cell(text)}\n" for number, text in rows]
    assert [float(row[0]) for row in csv.reader(io.StringIO("".join(lines)))] == list(numbers)


def test_long_columns_of_floats_read_back_exactly():
    X = np.random.default_rng(0).normal(size=(3000, 3)) * np.logspace(-300, 300, 3000)[:, None]
    X[0] = 1, np.inf, -np.inf
    rows = list(csv.reader(csv_lines([X[:, 0], ["a,b"] * 3000, X[:, 1], X[:, 2]])))
    assert {row.pop(1) for row in rows} == {"a,b"}
    assert np.array_equal(np.array(rows, dtype=float), X)


@given(
    st.lists(st.from_regex(r"[019]{1,4}[-/.][01]{1,3}[-/.][01]{1,4}[T 0:Z]{,4}", fullmatch=True), min_size=1)
)
def test_a_column_of_dates_is_read_as_its_cells_are(texts):
    numbers, words, _ = decode(np.arange(len(texts), dtype=np.int32), texts, None)
    found = [words.levels[words.codes[row]] if np.isnan(x) else x for row, x in enumerate(numbers)]
    assert found == list(map(read_cell, texts)) and (not words or len(set(words.levels)) == len(words.levels))
