"""What SPSS, Stata, SAS and Parquet files say about their values, beyond the values themselves."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.errors import InputError

WRITERS = [pyreadstat.write_sav, pyreadstat.write_dta]


def labelled(write, path, values, labels, **options):
    write(pd.DataFrame({"x": values}), path, variable_value_labels={"x": labels})
    return read_table(path, ColumnOptions(**options))


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("name", ["Refused", "Don't know", "98. DK/refused", "not applicable", "(Missing)"])
def test_a_code_that_is_called_a_non_answer_is_missing(write, name, tmp_path):
    table = labelled(write, tmp_path / "file", [0, 12, 98, 3], {0: "None", 98: name})
    assert np.array_equal(table.numbers[:, 0], [0, 12, np.nan, 3], equal_nan=True)
    assert "counts as missing" in table.notes[0]


@pytest.mark.parametrize(
    ("values", "labels", "options", "expected"),
    [
        ([2, 1, 9], {1: "male", 2: "female", 9: "Refused"}, {}, ["female", "male", ""]),
        ([2, 1, 9], {1: "male", 2: "female", 9: "Refused"}, {"accept": "x"}, ["2", "1", "9"]),
        ([2, 1, 3], {1: "male", 2: "female", 3: "other"}, {"missing": "3"}, ["female", "male", ""]),
        ([1, 3, 5], {1: "agree", 5: "disagree"}, {}, ["1", "3", "5"]),
        ([0, 40, 89], {0: "newborn", 89: "89 or older"}, {}, ["0", "40", "89"]),
    ],
)
def test_labels_are_categories_if_they_name_the_values(values, labels, options, expected, tmp_path):
    assert labelled(WRITERS[0], tmp_path / "file", values, labels, **options).text(0) == expected


@pytest.mark.parametrize("version", [5, 8])
def test_each_data_set_of_a_transport_file_is_read_alone(version, tmp_path):
    sets = {
        "VITALS": pd.DataFrame({"AGE": [50.0, 61, 72]}),
        "LABS": pd.DataFrame({"ALT": [7.0], "AST": [9.0]}),
    }
    parts = []
    for name, frame in sets.items():
        pyreadstat.write_xport(frame, tmp_path / "one", table_name=name, file_format_version=version)
        parts.append((tmp_path / "one").read_bytes()[240 * len(parts) :])
    (path := tmp_path / "both").write_bytes(b"".join(parts))
    with pytest.raises(InputError, match="'VITALS', 'LABS'; choose one with --table"):
        read_table(path)
    for name, frame in sets.items():
        assert np.array_equal(read_table(path, ColumnOptions(table=name.lower())).numbers, frame)


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "l1", "windows-1252"])
def test_spss_takes_pythons_names_for_an_encoding(encoding, tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"town": ["ZQQrich"]}), path := tmp_path / "file")
    path.write_bytes(path.read_bytes().replace(b"ZQQrich", "Zürich ".encode("latin-1")))
    assert read_table(path, ColumnOptions(encoding=encoding)).text(0) == ["Zürich"]


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_durations_are_seconds_whatever_their_unit(unit, tmp_path):
    frame = pd.DataFrame({"stay": np.array([90, "NaT", 86400], "m8[s]").astype(f"m8[{unit}]")})
    frame.to_parquet(tmp_path / "file")
    table = read_table(tmp_path / "file")
    for read in (table, table.from_arrays(frame)):
        assert np.array_equal(read.numbers[:, 0], [90, np.nan, 86400], equal_nan=True)
