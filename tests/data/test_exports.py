"""What instruments, spreadsheets and other programs put around their rows."""

import os
import threading
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import bytestream, read_batches, read_table

HEADER = "site,age,crp\n"
DATA = np.array([[30 + 7 * i % 50, 0.5 + i * 3 % 11] for i in range(12)])
LINES = [f"{'ab'[i // 6]},{age:g},{crp}\n" for i, (age, crp) in enumerate(DATA)]
ROWS = "".join(LINES)


def summary(word, values):
    return f"{word},{values[0]:.6g},{values[1]:.3f}\n"


TOTAL = summary("Total", DATA.sum(0))


@pytest.mark.parametrize(
    "body",
    [
        ROWS + TOTAL,
        ROWS + "\n" + summary("Grand Total:", DATA.sum(0)),
        ROWS + summary("", DATA.sum(0)),
        ROWS + summary("Yhteensä", DATA.sum(0)),
        ROWS + summary("SUMME", 1.1 * DATA.sum(0)),
        ROWS + f"Total,,{DATA[:, 1].sum()}\n",
        ROWS + TOTAL + summary("Mean", DATA.mean(0)) + summary("SD", DATA.std(0)),
        ROWS + summary("Average", DATA.mean(0).round(1)),
        TOTAL + ROWS,
        "".join(
            [*LINES[:6], summary("a Total", DATA[:6].sum(0)), *LINES[6:], summary("b Total", DATA[6:].sum(0))]
        )
        + TOTAL,
    ],
    ids=range(10),
)
def test_rows_that_sum_up_the_others_are_left_out_with_a_note(read, body):
    table = read(HEADER + body)
    assert np.array_equal(table.numbers[:, 1:], DATA)
    assert table.word_counts(0) == {"a": 6, "b": 6}
    assert ["left out" in note for note in table.notes] == [True]


@pytest.mark.parametrize("at", [6, 12])
def test_a_rare_flag_that_equals_its_sum_makes_no_total(read, at):
    lines = [f"Partial,{60 + i},{int(i == 2)}\n" for i in range(12)]
    table = read("".join([HEADER, *lines[:at], "Total hip,90,1\n", *lines[at:]]))
    assert len(table) == 13
    assert ["taken as data" in note for note in table.notes] == [True] * (at == 12)


def test_a_total_is_found_after_many_blocks(read, monkeypatch):
    monkeypatch.setattr(bytestream, "BLOCK_BYTES", 500)
    for copies in range(20, 26):
        table = read(HEADER + ROWS * copies + summary("Total", copies * DATA.sum(0)))
        assert len(table) == 12 * copies and table.notes


@given(st.integers(0, 10**6), st.integers(2, 100), st.integers(1, 4))
def test_a_category_called_total_is_data(tmp_path_factory, seed, most, width):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "hips.csv"
    frame = pd.DataFrame(rng.integers(0, most, (30, width))).add_prefix("x")
    frame.assign(hip=["Total", *rng.choice(["Total", "Partial", "Max"], 28), "Total"]).to_csv(
        path, index=False
    )
    assert len(read_table(path)) == 30


@pytest.mark.parametrize(
    "top",
    [
        HEADER + ",years,mg/L\n",
        HEADER + "-,[a],10^9/L\n",
        HEADER + ",-,-\n",
        HEADER + ",years,0-10\n",
        HEADER + "Where?,How old are you?,Protein\ntext,int,float\n",
        '"TOA5","Station","CR1000","12","OS","CPU:a","43","T"\n' + HEADER + '"TS","a","%"\n"","Min","Avg"\n',
        "Exported:,today,by me\n" + HEADER + ",years,\n",
    ],
)
def test_units_and_descriptions_under_the_header_are_passed_over(read, top):
    table = read(top + ROWS)
    assert table.header.names == ("site", "age", "crp")
    assert np.array_equal(table.numbers[:, 1:], DATA)
    assert "units or descriptions" in table.notes[-1]
    if top.startswith(HEADER):  # files joined end to end
        assert len(read(top + ROWS * 6 + top + ROWS)) == 84


def test_a_survey_of_text_alone_loses_its_extra_headers(read):
    ids = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in (1, 2))
    table = read(f"Q1,Q2\nDo you smoke?,Do you drink?\n{ids}\n" + "Yes,No\nNo,No\n" * 4)
    assert (table.header.names, table.word_counts(1)) == (("Q1", "Q2"), {"No": 8})


@pytest.mark.parametrize("first", ["a,oops,oops", "2024-01-01,Bad Input,Bad Input", "c,<5,<1", "c,31 y,2 mg"])
def test_a_first_row_of_odd_data_is_not_taken_for_units(read, first):
    assert len(read(f"{HEADER}{first}\n{ROWS}")) == 13


def test_a_repeated_name_is_refused_only_where_it_is_used(stats, ppdm, tmp_path):
    text = "Done?,age,class,Done?\n" + "".join(f"yes,{30 + i * i % 7},{'ab'[i % 2]},no\n" for i in range(12))
    assert "2 columns are called 'Done?'" in stats(text, refused=True)
    for how in (
        {"flags": ["--drop", "Done?"]},
        {"flags": ["--drop", 0, "--drop", 3]},
        {"schema": {"label": "class", "columns": {"age": "number"}}},
    ):
        found = stats(text, text, **how)
        assert (list(found["columns"]), found["classes"]) == (["age"], {"a": 12, "b": 12})
    ppdm("split", tmp_path / "site-0.csv", "--drop", "Done?", "--sites", 1, "-o", tmp_path / "out")
    assert (tmp_path / "out/site-000.csv").read_text() == text


def workbook(path, value=None):
    """A sheet whose column `twice` holds formulas, with `value` as the XML of each one's saved value."""
    book = openpyxl.Workbook()
    for row in [["age", "twice", "class"], *([30 + i % 4, f"=2*A{i + 2}", "ab"[i % 2]] for i in range(12))]:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            saved = (
                data.replace(b"<v></v>", b"<v />")
                .replace(b"<v/>", b"<v />")
                .replace(b"<v />", value or b"<v />")
            )
            archive.writestr(name, saved)
    return path


@pytest.mark.parametrize("value", [None, b" ", b"<v>0</v>"])
def test_formulas_without_saved_values_are_refused_where_they_are_used(stats, tmp_path, value):
    path = workbook(tmp_path / "a.xlsx", value)
    assert "line 2: column 'twice' holds 12 formulas with no saved value" in stats(path, refused=True)
    assert stats(path, flags=["--drop", "twice"])["rows"] == 12


def test_formulas_are_read_by_their_saved_values(stats, tmp_path):
    assert stats(workbook(tmp_path / "a.xlsx", b"<v>61</v>"))["columns"]["twice"]["mean"] == 61


@pytest.mark.parametrize(
    "row", ["1.5\t'a b'", "1.5 'a b'", "1.5,'a b',{5}", "1.5\t'a b'\t{0.5}", "{0 1.5, 1 'a b'}, {2}"]
)
def test_arff_rows_may_have_tabs_and_weights(read, row):
    table = read(f"@relation r\n@attribute\tx\treal\n@attribute c {{z,'a b'}}\n@data\n{row}\n{row}\n")
    assert (table.numbers[:, 0].tolist(), table.word_counts(1)) == ([1.5, 1.5], {"a b": 2})
    assert table.notes == (("the rows' weights are ignored",) if row.endswith("}") else ())


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("names", [["возраст", "класс"], [f"measurement_{j}" for j in range(601)]], ids=len)
@pytest.mark.parametrize("save", [np.save, np.savez])
def test_records_may_have_any_names_and_many(tmp_path, names, save):
    X = np.arange(3.0 * len(names)).reshape(3, -1)
    with open(tmp_path / "file", "wb") as file:
        save(file, np.rec.fromarrays(X.T, names=names))
    table = read_table(tmp_path / "file")
    assert table.header.names == tuple(names) and np.array_equal(table.numbers, X)


@pytest.mark.parametrize("size", [512, 1 << 22])
def test_hdf5_may_begin_with_a_user_block(tmp_path, size):
    with h5py.File(tmp_path / "file", "w", userblock_size=size) as file:
        file["X"] = DATA
    assert np.array_equal(read_table(tmp_path / "file").numbers, DATA)


@pytest.mark.parametrize(
    ("write", "gap", "declaration"),
    [
        (pyreadstat.write_sav, 999, {"missing_ranges": {"age": [{"lo": 990, "hi": 999}]}}),
        (pyreadstat.write_dta, "a", {"missing_user_values": {"age": ["a"]}}),
        (pyreadstat.write_xport, np.nan, {}),
        (pyreadstat.write_por, np.nan, {}),
    ],
)
def test_statistical_files_bring_their_missing_values(tmp_path, write, gap, declaration):
    write(
        pd.DataFrame({"age": [30.0, gap, 50.0], "ICD": ["042", "0042", "042"]}),
        tmp_path / "file",
        **declaration,
    )
    table = read_table(tmp_path / "file")
    assert np.array_equal(table.numbers[:, 0], [30, np.nan, 50], equal_nan=True)
    assert table.text(1) == ["042", "0042", "042"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("word", ["é", "€5", "São Paulo"])
@pytest.mark.parametrize("before", [0, 300])
def test_a_first_accent_is_read_wherever_it_stands(read, monkeypatch, encoding, word, before):
    monkeypatch.setattr(bytestream, "BLOCK_BYTES", 1001)
    table = read(("x;word\r\n" + "1,5;a\r\n" * before + f"2,5;{word}\r\n" * 30).encode(encoding))
    assert table.word_counts(1) == {word: 30} | ({"a": before} if before else {})


@pytest.mark.parametrize(
    "text",
    [
        "x y\n" + "1,5 2,5\n" * 4,
        "1,5;2,5\n" * 4,
        "x\ty\n" + "1.5\t2.5\n" * 3 + "1.5\t\t2.5\n",
        "A title; with, marks\n\nx|y\n" + "1.5|2.5\n" * 4,
        "x,y,words\n" + "1.5,2.5,a;b c\n" * 4,
        "x;y;words\n" + '1.5;2.5;"a,b,c,d"\n' * 4,
    ],
)
def test_the_delimiter_is_the_one_that_fits_every_row(read, text):
    assert read(text).numbers[:, :2].tolist() == [[1.5, 2.5]] * 4


def test_rows_from_a_pipe_come_as_they_arrive(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    taken, in_time = threading.Semaphore(0), []

    def write():
        with open(path, "w") as pipe:
            for text in (HEADER + LINES[0], LINES[1], ",,\n"):
                print(text, end="", file=pipe, flush=True)
                in_time.append(taken.acquire(timeout=20))

    (writer := threading.Thread(target=write)).start()
    rows = []
    for batch in read_batches(path, ColumnOptions(keep_empty_rows=True), live=True):
        rows += batch.numbers[:, 1:].tolist()
        taken.release()
    writer.join()
    assert in_time == [True] * 3
    assert np.array_equal(rows, [*DATA[:2], [np.nan] * 2], equal_nan=True)


@given(st.binary(max_size=12) | st.text("1,.\"'; aT\n", max_size=12).map(str.encode), st.integers(0, 12))
def test_cellwise_no_row_changes_how_the_others_are_read(tmp_path_factory, row, at):
    path, lines = tmp_path_factory.getbasetemp() / "cellwise.csv", [line.encode() for line in LINES]
    path.write_bytes(b"".join([HEADER.encode(), *lines[:at], row + b"\n", *lines[at:]]))
    table = read_table(path, ColumnOptions(guess_nothing=True))
    others = [*range(at), *range(len(table) - 12 + at, len(table))]
    assert np.array_equal(table.numbers[others, 1:], DATA)


def test_cellwise_a_header_alone_is_a_table_without_rows(read):
    assert read(HEADER, guess_nothing=True).numbers.shape == (0, 3)
