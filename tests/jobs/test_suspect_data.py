"""Each kind of suspect data is reported to its own site, and sound data to none."""

import re

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import api
from ppdm_mpi.data.datasets import bundled_path


def hospital(seed, rows=120):
    rng = np.random.default_rng(seed)
    age, crp = rng.normal(55 + 2 * seed, 12, rows).round(), rng.lognormal(1.7, 0.6, rows).round(1)
    frame = pd.DataFrame({"age": age, "crp": crp, "weight": rng.normal(80, 14, rows).round(1)})
    frame["balance"], frame["ward"] = rng.normal(size=rows).round(2), rng.choice(list("abc"), rows)
    return frame.assign(
        y=np.where((age - 58) / 6 + 2 * np.log(crp / 5.5) + rng.logistic(size=rows) > 0, "ill", "well")
    )


def cells(column, value, rows):
    return lambda frame: frame.assign(**{column: frame[column].mask(frame.index.isin(rows), value)})


@pytest.fixture
def files(tmp_path):
    def write(change=lambda frame: frame, sizes=(120, 120, 120, 120)):
        for site, rows in enumerate(sizes):
            frame = hospital(site, rows)
            (change(frame) if site == 2 else frame).to_csv(tmp_path / f"{site}.csv", index=False)
        return [tmp_path / f"{site}.csv" for site in range(len(sizes))]

    return write


def warnings_of(files, sites=None, seed=0, **columns):
    run = api.RunOptions(seed=seed, on_warning=lambda text: None)
    checked = api.check(api.Sources(files, sites, api.ColumnOptions(**columns)), run)
    assert checked.ok
    return checked.warnings


SWAPPED = {"ill": "well", "well": "ill"}
FAULTS = {
    "code": (
        cells("crp", -9999, range(3, 120, 5)),
        "line 5: column 'crp' holds -9999 in 24 rows.*'crp=-9999'",
    ),
    "code in most rows": (cells("age", 999, range(9, 100)), "line 11: column 'age' holds 999 in 91 rows"),
    "small code": (cells("crp", -1, [7, 9]), "line 9: column 'crp' holds -1 in 2 rows"),
    "float32 code": (cells("weight", float(np.float32(-999.9)), [0]), "line 2: column 'weight' holds -999.9"),
    "zero": (cells("weight", 0, range(50)), "'weight' is far from the federation's: it is 0 in 42%"),
    "zero in a skewed column": (
        cells("crp", 0, range(40)),
        "'crp' is far from the federation's: it is 0 in 33%",
    ),
    "all zero": (lambda f: f.assign(crp=0), "'crp' is far from the federation's: it is 0 in 100%"),
    "absurd": (cells("balance", 1e9, [5]), "line 7: column 'balance' holds 1000000000, far outside"),
    "lost decimal point": (cells("weight", 8125, [5, 50]), "line 7: column 'weight' holds 8125.*1 more row"),
    "larger units": (lambda f: f.assign(crp=100 * f.crp), "'crp' is far from .* times larger"),
    "smaller units": (lambda f: f.assign(crp=f.crp / 10), "'crp' is far from .* times smaller"),
    "pounds": (lambda f: f.assign(weight=2.2046 * f.weight), "'weight' is far from"),
    "sign": (lambda f: f.assign(age=-f.age), "'age' is far from"),
    "gaps": (cells("ward", None, range(60)), "'ward' has many more gaps than elsewhere: .* 50%"),
    "repeats": (lambda f: pd.concat([f, f[:12]]), "line 122: 12 of the 132 rows are repeated"),
    "swapped labels": (lambda f: f.assign(y=f.y.map(SWAPPED)), "model fails .* labels were swapped"),
    "shuffled labels": (lambda f: f.assign(y=np.roll(f.y, 7)), "model fails .* labels were shuffled"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_the_site_with_the_fault_is_warned(fault, files):
    change, expected = FAULTS[fault]
    found = warnings_of(files(change, (120, 120, 400 if fault == "shuffled labels" else 120, 120)))
    assert found and all(text.startswith("site 2: ") for text in found), found
    assert re.search(expected, found[0]), found


@pytest.mark.parametrize("fault", ["larger units", "swapped labels"])
def test_the_largest_site_can_be_the_odd_one(fault, files):
    found = warnings_of(files(FAULTS[fault][0], (100, 80, 600, 90)))
    assert [text[:7] for text in found] == ["site 2:"], found


def test_two_sites_with_the_same_export(files):
    found = warnings_of(files(lambda frame: hospital(0)[::-1]))
    assert [text[:7] for text in found if "repeated at other sites" in text] == ["site 0:", "site 2:"], found


def test_a_label_that_is_a_number(files):
    paths = files()
    for site, path in enumerate(paths):
        frame = pd.read_csv(path)
        frame.assign(y=(-1 if site == 1 else 1) * (frame.age + 9 * frame.balance)).to_csv(path, index=False)
    (found,) = warnings_of(paths, task="regress")
    assert re.match("site 1: .*model fails", found)


def test_one_high_value_of_two_digits_is_no_code(files):
    assert warnings_of(files(cells("crp", 99, [4]))) == []


def test_a_schemas_range(files):
    columns = {"age": {"min": 0, "max": 110}, "crp": "number"}
    (found,) = warnings_of(files(cells("age", 130, [4])), schema={"columns": columns})
    assert "2.csv, line 6: column 'age' holds 130, outside the schema file's range of 0 to 110" in found


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iris", "wine", "wisconsin", "vehicle", "glass"])
@pytest.mark.parametrize("sites", [3, 8])
def test_clean_sets_split_at_random_raise_no_warning(name, sites):
    assert warnings_of([bundled_path(name)], sites, seed=sites) == []


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=[pytest.mark.mpi, pytest.mark.slow])])
def test_check_and_train_print_the_warning_with_the_sites_name(ranks, files, ppdm, tmp_path):
    flags = [*files(FAULTS["swapped labels"][0]), "--names", "north,east,south,west"]
    checked = ppdm("check", *flags, ranks=ranks)
    trained = ppdm("train", *flags, "--method", "linear", "-o", tmp_path / "m.h5", ranks=ranks)
    for done in (checked, trained):
        assert re.findall(r"Warning: (site.*?): .*as if its labels were swapped", done.stderr) == [
            "site 2 (south)"
        ]
    assert "some data is suspect: 1 warning" in checked.stdout
    assert "No problems found" in ppdm("check", *files()).stdout


def test_no_finding_and_no_cell_is_sent(files):
    sent = []
    paths = files(cells("balance", 123456789, [5]))
    assert api.check(api.Sources(paths), api.RunOptions(on_send=sent.append)).warnings
    assert not any("123456789" in str(message.header) or "outside" in str(message.header) for message in sent)
