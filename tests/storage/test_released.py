"""Files that earlier releases wrote still open, and give the results that they gave then."""

import json
import shutil

import pandas
import pytest

from tests.helpers import ROOT

RELEASED = ROOT / "tests/storage/released"
NEW = RELEASED / "new.csv"
VERSIONS = ["1"]
MODELS = ["committee", "pooled", "exact", "stacking", "vote", "nearest"]
FAMILIES = ["gaussian", "diagonal", "poisson", "categorical"]


@pytest.fixture(params=VERSIONS)
def folder(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / "released")


def assert_same_results(found, wanted):
    """Later releases may add columns."""
    wanted = pandas.read_csv(wanted)
    pandas.testing.assert_frame_equal(pandas.read_csv(found)[wanted.columns], wanted, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("kind", MODELS)
def test_models(ppdm, folder, kind):
    ppdm("predict", folder / f"model-{kind}.h5", NEW, "-o", folder / "found.csv")
    assert_same_results(folder / "found.csv", folder / f"model-{kind}.csv")
    ppdm("report", folder / f"model-{kind}.h5", "-o", folder / "report.html")


@pytest.mark.parametrize("family", FAMILIES)
def test_dictionaries(ppdm, folder, family):
    ppdm("dictionary", "score", folder / f"dictionary-{family}", NEW, "--site", 0, "-o", folder / "found.csv")
    assert_same_results(folder / "found.csv", folder / f"dictionary-{family}.csv")
    ppdm("report", folder / f"dictionary-{family}", "-o", folder / "report.html")


def test_checkpoints(ppdm, folder):
    sites, model = sorted(RELEASED.glob("site-?.csv")), folder / "resumed.h5"
    done = ppdm("train", *sites, "--basis-size", 12, "--checkpoint", folder / "checkpoint", "-o", model)
    assert "resuming from the checkpoint" in done.stderr
    ppdm("predict", model, NEW, "-o", folder / "found.csv")
    assert_same_results(folder / "found.csv", folder / "model-committee.csv")


def test_ledgers(ppdm, folder):
    wanted = json.loads((folder / "ledger.json").read_text())
    found = ppdm("audit", folder / "ledger", "--json").json
    for key in ("sites", "rows_sent", "kinds"):
        assert found[key] == wanted[key]
