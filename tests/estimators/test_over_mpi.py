import json
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from ppdm_mpi import CollaborativeDictionary, CommitteeClassifier, PooledRidgeClassifier, load

pytestmark = pytest.mark.mpi

X, SPECIES = load_iris(return_X_y=True, as_frame=True)
Y, SITES = SPECIES.map({0: "007", 1: "b", 2: "C"}), np.where(SPECIES == 0, 0, np.arange(150) % 3)


@pytest.fixture(scope="module")
def folder(mpiexec, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    done = mpiexec(3, sys.executable, Path(__file__).with_name("script.py"), folder)
    assert "Traceback" not in done.stderr
    return folder


@pytest.fixture
def ranks(folder):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.slow
def test_every_rank_gets_the_classifier_of_one_process(ranks, folder, ppdm):
    models = {
        "committee": CommitteeClassifier(kernel="gaussian", basis_size=32),
        "exact": CommitteeClassifier(modules="exact", allow_row_sharing=True, sigma=2, ridge=1e-3),
        "pooled": PooledRidgeClassifier(graph="cycle", sigma=2, ridge=1e-3),
    }
    for name, model in models.items():
        expected = model.fit(X, Y, sites=SITES).decision_function(X)
        for rank, seen in enumerate(ranks):
            loaded = load(folder / f"{name}-{rank}.h5")
            assert_allclose(seen[name], expected, atol=1e-6)
            assert_allclose(loaded.decision_function(X), expected, atol=1e-6)
            assert seen["classes"] == loaded.classes_.tolist() == ["007", "C", "b"]
            assert loaded.disclosure_ == model.disclosure_
    ppdm("audit", folder / "ledger")
    ppdm("report", folder / "committee-1.h5", "-o", folder / "page.html")
    assert "only site 0 learns S" in (folder / "page.html").read_text()


def test_every_rank_gets_the_atoms_and_saves_its_own_weights(ranks, folder):
    model, loaded = CollaborativeDictionary(atoms=2).fit(X, sites=SITES), load(folder / "dictionary")
    for rank, seen in enumerate(ranks):
        assert_allclose(seen["densities"], model.score_samples(X, site=rank))
        assert_allclose(seen["densities"], loaded.score_samples(X, site=rank))


def test_one_ranks_mistake_raises_on_all_and_its_cause_stays_there(ranks):
    causes = {
        "labels": (2, "X has 34 rows, but y has 33"),
        "shape": (0, "Expected 2D array"),
        "cell": (1, "holds inf"),
        "sigma": (1, "the sigma is 2.0 here, but 1.0 at site 0"),
        "graph": (2, "the graph is 'cycle' here"),
        "length": (1, "the shape is [3] here"),
    }
    for name, (culprit, cause) in causes.items():
        assert [cause in seen[name] for seen in ranks] == [rank == culprit for rank in range(3)]
        assert all(f"site {culprit}" in seen[name] for seen in ranks), name
    assert all("not both" in seen["both"] for seen in ranks)


def test_the_script_goes_on_with_sums_and_messages_of_its_own(ranks):
    assert [seen["sum"] for seen in ranks] == [[3.25, 3]] * 3
    assert [seen["half"] for seen in ranks] == [22, 11, 22]
    assert [seen["own message"] for seen in ranks] == [2, 0, 1]
    assert ranks[1]["alone"] == 5
