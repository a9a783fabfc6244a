"""Under --epsilon no row has a say in how another is read, and ordinary files are still read rightly."""

import json

import numpy as np
import pytest

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_table
from ppdm_mpi.privacy.rows import encode_rows, reading_options
from tests.helpers import federate

SCHEMA = {"classes": ["a", "b"], "columns": {"dose": {"min": 0, "max": 15}, "pay": {"min": 0, "max": 9e4}}}
FORMS = {
    "three decimals after a comma": "dose;pay;y\n4,052;52300;a\n5,5;1200;b\n",
    "quoted commas of both kinds": 'dose,pay,y\n"4,052","52,300",a\n"5,5","1,200",b\n',
    "R's numbered rows": '"dose"\t"pay"\t"y"\n1\t4.052\t52300\t"a"\n2\t5.5\t1200\t"b"\n',
    "R's named rows": '"dose" "pay" "y"\n"Ann" 4.052 52300 "a"\n"Bo" 5.5 1200 "b"\n',
    "a separator after each row": "dose,pay,y\n4.052,52300,a,\n5.5,1200,b,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_are_read_cell_by_cell(form, tmp_path):
    (tmp_path / "file").write_text(FORMS[form])
    options = reading_options(ColumnOptions(schema=SCHEMA))
    (rows,) = federate(1, lambda fed: encode_rows(fed, read_table(tmp_path / "file", options), options))
    assert np.allclose(rows.cells, [[4.052, 52300], [5.5, 1200]]) and rows.codes.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("rows", "flags", "problem"),
    [
        ("4,052;1200;a\n5,5;1300;b\n", [], None),
        ("4,05;1.200;a\n5,5;1.300;b\n", [], "would misread 20 rows of column 'pay'; give --decimal"),
        ("4,05;1.200;a\n5,5;1.300;b\n", ["--decimal", "comma"], None),
        ("4;1200;a\n5;1300;c\n", [], "would leave out 10 rows"),
        ("4 mg;1200;a\n5;1300;b\n", [], "would take 10 rows of column 'dose' as missing"),
        ("400;1200;a\n500;1300;b\n", [], "would clip 20 rows of column 'dose'"),
        ("4;1200;a\n5;1300;b\n", ["--group", "dose"], "--group cannot be used with --epsilon"),
    ],
)
def test_check_says_what_a_private_run_would_lose(rows, flags, problem, ppdm, tmp_path):
    (tmp_path / "file").write_text("dose;pay;y\n" + rows * 10)
    (tmp_path / "schema").write_text(json.dumps(SCHEMA))
    done = ppdm(
        "check", tmp_path / "file", "--schema", tmp_path / "schema", "--epsilon", 5, *flags, check=False
    )
    assert (done.returncode, (problem or "") in done.stderr) == (2 if problem else 0, True), done.stderr
