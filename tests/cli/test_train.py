import numpy as np
import pandas
import pytest

from ppdm_mpi.data.datasets import bundled_path
from ppdm_mpi.numerics import memory
from ppdm_mpi.study.model import load_model
from tests.classifiers import blobs, bundled, columns, curved, dealt, write_csv, write_sites
from tests.helpers import ROOT

FIXED = ("--sigma", 2, "--ridge", 1e-3)
EXACT = ("--modules", "exact", "--allow-row-sharing")


@pytest.fixture
def files(tmp_path):
    return write_sites(tmp_path, dealt(*blobs(120), 3))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("flags", "launches"), [((), (1, 3, 7)), (EXACT, (3,)), (("--method", "pooled"), (3,))], ids=str
)
@pytest.mark.slow
def test_any_number_of_ranks_gives_the_same_predictions(ppdm, tmp_path, flags, launches):
    X, y = bundled("glass")
    files, test, model = (
        write_sites(tmp_path, dealt(X, y, 6)),
        write_csv(tmp_path / "t.csv", X, y),
        tmp_path / "m.h5",
    )
    found = []
    for ranks in (None, *launches):
        ppdm("train", *files, "-o", model, *flags, ranks=ranks)
        found.append(columns(ppdm("predict", model, test).stdout, ("score", "probability")))
        model.unlink()
    np.testing.assert_allclose(found[1:], [found[0]] * len(launches), atol=1e-10)


@pytest.mark.mpi
@pytest.mark.slow
def test_75_sites_run_on_2_ranks_and_evaluate_there(ppdm, tmp_path):
    write_sites(tmp_path, dealt(*bundled("wisconsin"), 75))
    sites, model = (tmp_path / "site-{site}.csv", "--sites", 75), tmp_path / "m.h5"
    assert ppdm("train", *sites, "-o", model, "--json", ranks=2).json["sites"] == 75
    found = ppdm("evaluate", model, *sites, "--json", ranks=2).json
    assert found == ppdm("evaluate", model, *sites, "--json").json
    assert found["rows"] == 683 and found["accuracy"] > 0.95


@pytest.mark.mpi
def test_one_bad_site_ends_all_ranks_with_one_message(ppdm, files, tmp_path):
    files[2].write_text(files[2].read_text() + "1,2\n")
    done = ppdm("train", *files, "-o", tmp_path / "m.h5", ranks=3, check=False)
    assert done.returncode and done.stderr.count("Error") == 1 and "Traceback" not in done.stderr
    assert f"site 2, {files[2]}, line {len(files[2].read_text().splitlines())}" in done.stderr


@pytest.mark.mpi
@pytest.mark.slow
def test_the_demo_runs_on_several_ranks(ppdm):
    errors = ppdm("demo", "--json", ranks=3).json["errors"]
    together = max(errors[method] for method in ("blend", "pooled", "committee", "vote"))
    assert together < 0.25 and together < np.mean(errors["alone"])


def test_the_summary_and_inspection(ppdm, files, tmp_path):
    model = tmp_path / "m.h5"
    text = ppdm("train", *files, "-o", model).stdout
    assert all(words in text for words in ("3 sites, 120 rows", "Validation error", "Shared: masked totals"))
    assert len(text.splitlines()) <= 15 and "What this run disclosed" in ppdm("inspect", model).stdout
    found = ppdm("train", *files, "-o", model, *FIXED, "--json").json
    assert [found[key] for key in ("sites", "rows", "method", "sigma", "ridge")] == [
        3,
        120,
        "committee",
        2,
        1e-3,
    ]
    assert min(found["seconds"].values()) > 0
    inspected = ppdm("inspect", model, "--json").json
    assert inspected.items() >= found.items() and np.shape([inspected["S"], inspected["G"]]) == (2, 3, 3)
    assert f"{inspected['S'][0][1]:.2f}" in ppdm("inspect", model).stdout


def test_the_summary_says_what_matters_and_how_it_was_measured(ppdm, tmp_path):
    X, y = curved(150, "regress")
    table = pandas.DataFrame(X).add_prefix("x").assign(patient=np.arange(150) // 2, dose=100 + 10 * y)
    table.to_csv(path := tmp_path / "doses.csv", index=False)
    flags = ("--sites", 3, "--task", "regress", "--label", "dose", "--group", "patient", "--basis-size", 20)
    text = ppdm("train", path, *flags, "-o", tmp_path / "m.h5").stdout
    assert all(
        words in text for words in ("RMSE", "95% interval", "On all 150", "its patient", "important: x0")
    )
    found = ppdm("inspect", tmp_path / "m.h5", "--json").json
    assert (
        found["validation_error"] == pytest.approx(1 - found["validation"]["r2"])
        and found["format_version"] == 3
    )
    assert 3 < found["validation"]["rmse"] < 10 and sum(found["importance"].values()) == pytest.approx(1)
    assert "importance" in ppdm("inspect", tmp_path / "m.h5").stdout


def test_uneven_classes_lead_with_auc_and_recall(ppdm, tmp_path):
    X, y = curved(200, "regress")
    path = write_csv(tmp_path / "rare.csv", X, (y > np.quantile(y, 0.9)).astype(int))
    text = ppdm("train", path, "--basis-size", 10, "-o", tmp_path / "m.h5").stdout
    assert text.index("AUC 0.") < text.index("recall c1") < text.index("largest class gives 90.0%")
    assert text.index("90.0%") < text.index("Validation error")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--modules", "exact"), "--allow-row-sharing"),
        (("--combiner", "vote"), "--keep-modules"),
        (("--method", "pooled", "--keep-modules"), "does not apply to --method pooled"),
        (("--combiner", "average", "--meta-ridge", 1), "does not apply"),
        (("--sigma", "nan"), "above 1e-31"),
        (("--ridge", 1e300), "below 1e+31"),
        (("--basis-size", 10**7, "--allow-row-sharing"), "Lower --basis-size"),
        (("--basis", "nowhere"), "nowhere"),
        (("-o", "nowhere/m.h5"), "there is no folder"),
        (("-o", "nowhere/"), "a folder"),
        (("-o", "-"), "a stream"),
        (("-o", "/dev/stdout"), "a stream"),
    ],
)
def test_bad_settings_are_refused_and_leave_an_earlier_model(ppdm, files, tmp_path, flags, message):
    earlier = (ROOT / "tests/storage/released/2/model-pooled.h5").read_bytes()
    (model := tmp_path / "m.h5").write_bytes(earlier)
    done = ppdm("train", *files, "-o", model, *flags, check=False)
    assert (done.returncode, model.read_bytes()) == (2, earlier)
    assert message in done.stderr


def test_an_input_is_never_the_output(ppdm, files, tmp_path):
    (edges := tmp_path / "edges.txt").write_text("0 1\n1 2\n")
    assert "also an input" in ppdm("train", *files, "--graph", edges, "-o", edges, check=False).stderr
    assert "a site's data" in ppdm("train", "-o", *files, check=False).stderr
    assert "also an input" in ppdm("train", *files, "-o", files[1], check=False).stderr


def test_an_exact_module_beyond_the_memory_is_refused(ppdm, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    done = ppdm(
        "train", write_csv(tmp_path / "a.csv", *blobs(5000)), "-o", tmp_path / "m.h5", *EXACT, check=False
    )
    assert done.returncode == 2 and "needs 200 MB" in done.stderr and "--modules basis" in done.stderr


def test_landmarks_can_come_from_a_dictionary(ppdm, tmp_path):
    sites, model = (bundled_path("wine"), "--sites", 3), tmp_path / "m.h5"
    ppdm("dictionary", "fit", *sites, "--drop", "class", "--atoms", 3, "-o", tmp_path / "atoms")
    found = ppdm("train", *sites, "--basis", tmp_path / "atoms", "-o", model, "--json").json
    assert found["validation_error"] < 0.06
    assert not any("each class's means" in text for text in found["disclosure"])
    assert load_model(model).predictor.network.centres.std(axis=0) == pytest.approx(1, abs=0.35)
    done = ppdm("train", bundled_path("iris"), "--basis", tmp_path / "atoms", "-o", model, check=False)
    assert "the dictionary lacks" in done.stderr


@pytest.mark.parametrize(("method", "accuracy"), [("pooled", 0.785), ("committee", 0.77)])
def test_four_hospitals(ppdm, shared_data, tmp_path, method, accuracy):
    folder, model = shared_data / "heart/flamby", tmp_path / "m.h5"
    ppdm("train", *sorted(folder.glob("train-*.csv")), "--method", method, "-o", model)
    assert ppdm("evaluate", model, *folder.glob("test-*.csv"), "--json").json["accuracy"] >= accuracy
