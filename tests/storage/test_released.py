"""Files that earlier releases wrote still open, and give the results that they gave then."""

import json
import shutil

import pandas
import pytest

from tests.helpers import ROOT

RELEASED = ROOT / "tests/storage/released"
NEW = RELEASED / "new.csv"
VERSIONS = ["1", "2"]


def stored(pattern):
    return [(path.parent.name, path.stem) for path in sorted(RELEASED.glob(f"*/{pattern}.csv"))]


@pytest.fixture
def folder(version, tmp_path):
    return shutil.copytree(RELEASED / version, tmp_path / "released")


def assert_same_results(found, wanted):
    """Later releases may add columns."""
    wanted = pandas.read_csv(wanted)
    pandas.testing.assert_frame_equal(pandas.read_csv(found)[wanted.columns], wanted, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("version", "name"), stored("model-*"))
def test_models(ppdm, folder, name):
    ppdm("predict", folder / f"{name}.h5", NEW, "-o", folder / "found.csv")
    assert_same_results(folder / "found.csv", folder / f"{name}.csv")
    ppdm("report", folder / f"{name}.h5", "-o", folder / "report.html")


@pytest.mark.parametrize(("version", "name"), stored("dictionary-*"))
def test_dictionaries(ppdm, folder, name):
    ppdm("dictionary", "score", folder / name, NEW, "--site", 0, "-o", folder / "found.csv")
    assert_same_results(folder / "found.csv", folder / f"{name}.csv")
    ppdm("report", folder / name, "-o", folder / "report.html")


@pytest.mark.parametrize("version", VERSIONS)
def test_checkpoints(ppdm, folder):
    sites, model = sorted(RELEASED.glob("site-?.csv")), folder / "resumed.h5"
    words = ("train", *sites, "--basis-size", 12, "--checkpoint", folder / "checkpoint", "-o", model)

    def contents():
        return {path: path.read_bytes() for path in (folder / "checkpoint").glob("*/*")}

    # 42 isolable rows cannot bear its 12 landmarks.
    before, refused = contents(), ppdm(*words, check=False)
    assert refused.returncode == 2 and "--allow-row-sharing" in refused.stderr and contents() == before
    done = ppdm(*words, "--allow-row-sharing")
    assert "resuming from the checkpoint" in done.stderr
    ppdm("predict", model, NEW, "-o", folder / "found.csv")
    assert_same_results(folder / "found.csv", folder / "model-committee.csv")


@pytest.mark.parametrize("version", VERSIONS)
def test_ledgers(ppdm, folder):
    wanted = json.loads((folder / "ledger.json").read_text())
    found = ppdm("audit", folder / "ledger", "--json").json
    for key in ("sites", "rows_sent", "kinds"):
        assert found[key] == wanted[key]
