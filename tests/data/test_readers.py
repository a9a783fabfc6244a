import csv
import gzip
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.data import table as tables
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import bytestream, read_batches, read_table
from ppdm_mpi.errors import InputError
from ppdm_mpi.numerics.threads import use_threads
from tests.data.forms import FORMS, NUMERIC_FORMS, sample


def cells(table):
    """The columns, without row names: numbers, words and None."""
    columns = {}
    for name in table.header.content:
        j = table.header.names.index(name)
        codes, levels = table.words.get(j, ([-1] * len(table), []))
        numbers = [None if np.isnan(x) else x for x in table.numbers[:, j].tolist()]
        columns[name] = [x if code < 0 else levels[code] for x, code in zip(numbers, codes, strict=True)]
    return columns


def expected(frame):
    return {name: [None if pd.isna(x) else x for x in column] for name, column in frame.items()}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(bytestream, "HEAD_BYTES", 1024)
    monkeypatch.setattr(bytestream, "BLOCK_BYTES", 3001)
    monkeypatch.setattr(tables, "BATCH_CELLS", 500)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [12, 700])
def test_every_form_gives_the_same_cells(tmp_path, small_blocks, form, rows):
    frame = sample(rows)
    FORMS[form](frame, tmp_path / "file")
    with use_threads(2):
        found = cells(read_table(tmp_path / "file"))
    assert found == expected(frame)
    assert list(found) == list(frame)


@pytest.mark.parametrize("form", NUMERIC_FORMS)
def test_forms_without_names_give_the_same_numbers(tmp_path, small_blocks, form):
    frame = sample(700, text=False)
    NUMERIC_FORMS[form](frame, tmp_path / "file")
    assert np.array_equal(read_table(tmp_path / "file").numbers, frame.to_numpy())
    assert sum(1 for _ in read_batches(tmp_path / "file", ColumnOptions())) > 2


@pytest.mark.parametrize("form", [*FORMS, *NUMERIC_FORMS])
def test_a_damaged_file_is_read_or_refused_and_nothing_else(tmp_path, form):
    path, rng = tmp_path / "file", np.random.default_rng(0)
    (FORMS | NUMERIC_FORMS)[form](sample(20, text=form in FORMS), path)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for attempt in range(12):
        damaged = whole[: rng.integers(len(whole))] if attempt % 2 or "HDF5" in form else whole.copy()
        if len(damaged) == len(whole):
            damaged[rng.integers(len(whole), size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged.tobytes())
        try:
            assert 0 < len(read_table(path)) <= 24
        except InputError as error:
            assert error.file == str(path)


@given(
    st.lists(
        st.tuples(st.floats(-1e99, 1e99), st.integers(-(10**9), 10**9), st.text('ab,;"| \né', max_size=6)),
        min_size=4,
        max_size=20,
    ),
    st.sampled_from(",;\t|"),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("x", "n", "word"), *rows])
    x, n, words = map(list, zip(*rows, strict=True))
    found = cells(read_table(path, ColumnOptions(decimal="point")))
    assert found == {"x": x, "n": n, "word": [" ".join(word.split()) or None for word in words]}


ROWS = "1.5,2,a\n2.5,3,b\n3.5,4,a\n4.5,5,b\n"


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("", None, "is empty"),
        (" \n\n", None, "is empty"),
        ("x,y,class\n", None, "header but no rows"),
        ("x,y,class\n" + ROWS + "1,2\n" + ROWS, 6, "2 cells where the others have 3"),
        ("x,y,class\n" + ROWS + "\n1,2,3,a\n" + ROWS, 7, "4 cells where the others have 3"),
        ("x,y,class\n" + ROWS * 20 + '1,2,"a\n' + ROWS, 82, "quote opens"),
        ("x;y\n1.234;a\n2.500;b\n", 2, "--decimal"),
        ("1,2,3,4,kind\n" + "5,3,1,2,a\n" * 8, 1, "--header or --no-header"),
        (b"x,y\n1,\x81\x8d\n2,b\n", 2, "--encoding"),
        (gzip.compress(ROWS.encode() * 50)[:-20], None, "damaged or cut short"),
        (b"%PDF-1.7 ...", None, "PDF"),
        ('[{"x": 1}]', None, "JSON"),
        (bytes(500), None, "not text"),
        ("1 1:0.5 2:1\n-1 1:2 2:1\n1 2:1 1:3\n", 3, "rising indices"),
        ("1 1:0.5 2:1\n-1 1:2 2:x\n", 2, "index:value"),
        ("1 1:0.5 2000000000:1\n", None, "more than the limit of 100,000"),
        ("@relation r\n@attribute x real\n", None, "@data"),
        ("@relation r\n@attribute x real\n@attribute c {a}\n@data\n1,a\n2,'a\n", 6, "quotes"),
        ("@relation r\n@attribute x real\n@attribute c {a}\n@data\n{7 1}\n", 5, "indices"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_name_the_line_and_the_cause(read, content, line, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content)
    assert (caught.value.line, caught.value.file[-4:]) == (line, "file")


def test_lines_are_counted_through_blocks_blank_rows_and_quoted_line_ends(read, small_blocks):
    table = read("x,word\r\n" + "".join(f'{3 * i + 2},"two\r\nlines"\r\n\r\n' for i in range(900)))
    assert len(table) == 900
    assert np.array_equal(table.lines, table.numbers[:, 0])


def test_words_that_first_come_in_a_late_block_are_kept(read, small_blocks):
    found = cells(read("x,y\n" + "1.5,2\n" * 2000 + "oops,3\n" + "1.5,2\n" * 2000))
    assert found["x"] == [1.5] * 2000 + ["oops"] + [1.5] * 2000


def test_flags_settle_what_is_unclear(read):
    text = "x;y\n1.234;a\n2.500;b\n"
    assert cells(read(text, decimal="point"))["x"] == [1.234, 2.5]
    assert cells(read(text, decimal="comma"))["x"] == [1234, 2500]
    unclear = "1,2,3,4,kind\n" + "5,3,1,2,a\n" * 8
    assert (len(read(unclear, header=True)), len(read(unclear, header=False))) == (8, 9)
    assert cells(read("x,y\n1,да\n2,да\n".encode("cp1251"), encoding="cp1251"))["y"] == ["да", "да"]
    assert cells(read("7,8\nx,y\n-9,none\n2,b\n", skip_lines=1, missing=["-9", "none"])) == {
        "x": [None, 2],
        "y": [None, "b"],
    }


def test_long_lines_and_wide_files_are_refused(read):
    with pytest.raises(InputError, match="longer than the limit of 16 MiB"):
        read(gzip.compress(b"x,y\n1," + b"a" * (20 << 20), 1))
    with pytest.raises(InputError, match="100,001 columns"):
        read(("1," * 100_000 + "1\n") * 2)


def test_declared_sizes_are_refused_before_anything_is_allocated(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("X", (10**12, 10), "f8", chunks=(100, 10))
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("X.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 9)}
        )
    for name in ("huge.h5", "huge.npz"):
        with pytest.raises(InputError, match=r"1,000,000,000,000 rows .* memory is free"):
            read_table(tmp_path / name)


@pytest.mark.parametrize("kind", ["link", "virtual", "raw"])
def test_hdf5_may_not_point_to_other_files(tmp_path, kind):
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["X"] = np.ones((4, 3))
    with h5py.File(tmp_path / "site.h5", "w") as file:
        if kind == "link":
            file["X"] = h5py.ExternalLink(other, "X")
        elif kind == "raw":
            file.create_dataset("X", (4, 3), "f8", external=[(other, 0, 96)])
        else:
            layout = h5py.VirtualLayout((4, 3), "f8")
            layout[:] = h5py.VirtualSource(other, "X", (4, 3))
            file.create_virtual_dataset("X", layout)
    with pytest.raises(InputError, match="links to another file"):
        read_table(tmp_path / "site.h5")


def test_arrays_are_paired_with_their_labels_by_name(tmp_path):
    path, X = tmp_path / "a.npz", np.arange(12.0).reshape(4, 3)
    np.savez(path, train=X, test=-X, test_label=[0, 1, 1, 0])
    with pytest.raises(InputError, match="'train', 'test'; choose one with --table"):
        read_table(path)
    assert np.array_equal(read_table(path, ColumnOptions(table="train")).numbers, X)
    assert cells(read_table(path, ColumnOptions(table="test")))["test_label"] == [0, 1, 1, 0]
    np.savez(path, X=X, y=[0, 1, 1])
    with pytest.raises(InputError, match="'X' has 4 rows, but 'y' has 3"):
        read_table(path)
    np.savez(path, X=X, y=np.array(list("abab"), dtype=object))
    with pytest.raises(InputError, match="unpickling"):
        read_table(path)


def test_a_workbook_with_two_tables_needs_a_choice(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for sheet, value in ((book.active, 1.234), (book.create_sheet("later"), 2)):
        for row in (["x", "y"], [value, "a"], ["1,5", "b"]):
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="choose one with --table"):
        read_table(path)
    assert cells(read_table(path, ColumnOptions(table="Sheet")))["x"] == [1.234, 1.5]
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="`xlsx` extra"):
        read_table(path)


def test_standard_input_is_read_without_pandas_or_scikit_learn():
    code = (
        "import sys; from ppdm_mpi.jobs.sources import read_table; print(len(read_table('-')), *sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=ROWS, capture_output=True, text=True, timeout=60
    )
    rows, *modules = done.stdout.split()
    assert rows == "4"
    assert not {"pandas", "sklearn"} & set(modules)
