import numpy as np
import pytest

from ppdm_mpi.data.paper_tables import TABLES
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.jobs import experiment, reproduce
from tests.classifiers import blobs

QUICK = ("reproduce", "--dataset", "iris", "--repeats", 2, "--privacy", "none")


@pytest.mark.mpi
@pytest.mark.slow
def test_ranks_share_the_repeats_without_changing_them(ppdm):
    found = ppdm(*QUICK, "--json", ranks=2).json
    assert found == ppdm(*QUICK, "--json").json
    assert [row["modules"] for row in found["results"]] == [10, 11, 12, 13, 14, 15]
    assert all(
        0 < found["means"]["iris"][method] < 12 for method in ("vote", "committee", "single", "pooled")
    )
    assert found["means"]["iris"]["paper"]["committee"] == pytest.approx(3.05)


def test_the_tables_have_the_papers_37_rows():
    assert sum(map(len, TABLES.values())) == 37


def test_all_combiners_can_be_compared_on_the_basis(ppdm, monkeypatch):
    monkeypatch.setattr(
        reproduce, "TABLES", {"wine": {11: TABLES["wine"][11]}, "diabetes": TABLES["diabetes"]}
    )
    done = ppdm("reproduce", "--repeats", 1, "--modules", "basis", "--combiners")
    header, row = done.stdout.split("Wine\n")[1].splitlines()[:2]
    assert {"stacking", "bagging", "per-class", "constrained", "average"} < set(header.split())
    assert max(map(float, row.split()[1:])) < 20
    assert "Diabetes is not bundled" in done.stderr


def test_a_wrong_diabetes_file_is_refused(ppdm, tmp_path):
    command = ("reproduce", "--dataset", "diabetes", "--data", tmp_path)
    assert "no diabetes.csv" in ppdm(*command, check=False).stderr
    (tmp_path / "diabetes.csv").write_text("a,class\n" + "1.5,x\n2.5,y\n" * 9)
    assert "(768, 8)" in ppdm(*command, check=False).stderr


def test_test_rows_take_no_part_in_training(monkeypatch):
    (X, y), seen, train = blobs(100), set(), experiment.fit_model
    monkeypatch.setattr(
        experiment,
        "fit_model",
        lambda fed, data, *rest, **more: seen.update(data.X[:, 0]) or train(fed, data, *rest, **more),
    )
    experiment.Experiment().errors(X, y, 4, Terms(), np.random.default_rng(0))
    assert len(seen) == 70
