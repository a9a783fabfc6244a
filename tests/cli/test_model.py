import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics

from ppdm_mpi import api
from ppdm_mpi.registry import METHODS, predictor_of
from ppdm_mpi.study.settings import Settings
from tests.classifiers import blobs, columns, write_csv, write_sites

X, Y = blobs(203)
PARTS = [slice(0, 120), slice(120, 200), slice(200, 203)]


@pytest.fixture
def files(tmp_path):
    return write_sites(tmp_path, [(X[part], Y[part]) for part in PARTS])


@pytest.fixture
def model(files, tmp_path):
    api.train(
        api.Sources(files), tmp_path / "m.h5", Settings(sigma=2, ridge=1e-3, basis_size=30, keep_modules=True)
    )
    return tmp_path / "m.h5"


def test_predict_keeps_the_order_over_many_batches(ppdm, model, tmp_path):
    once = columns(ppdm("predict", model, write_csv(tmp_path / "a.csv", X, Y)).stdout, "score")
    many, out = write_csv(tmp_path / "b.csv", np.tile(X, (300, 1)), np.tile(Y, 300)), tmp_path / "out.csv"
    assert ppdm("predict", model, many, "-o", out, "--json").json["rows"] == 300 * 203
    np.testing.assert_allclose(
        np.loadtxt(out, delimiter=",", skiprows=1, usecols=(1, 2, 3)), np.tile(once, (300, 1)), atol=1e-12
    )


def test_predict_needs_no_label_and_keeps_text_as_text(ppdm, model, tmp_path):
    (tmp_path / "new.csv").write_text("id,x3,x2,x1,x0\n007,0,0,,1\n=1+1,1,1,1,1\n")
    rows = list(
        csv.DictReader(io.StringIO(ppdm("predict", model, tmp_path / "new.csv", "--keep", "id").stdout))
    )
    assert [row["id"] for row in rows] == ["007", "'=1+1"]
    for row in rows:
        p = {name: float(row[f"probability_{name}"]) for name in ("c0", "c1", "c2")}
        assert max(p, key=p.get) == row["prediction"] and sum(p.values()) == pytest.approx(1)


def test_a_bad_row_leaves_the_earlier_predictions(ppdm, model, tmp_path):
    (tmp_path / "new.csv").write_text("x0,x1,x2,x3\n2,2,2,2\n")
    ppdm("predict", model, tmp_path / "new.csv", "-o", out := tmp_path / "out.csv")
    earlier = out.read_text()
    (tmp_path / "new.csv").write_text("x0,x1,x2,x3\n1,1,1,1\n1,1,high,1\n")
    done = ppdm("predict", model, tmp_path / "new.csv", "-o", out, check=False)
    assert (done.returncode, out.read_text()) == (2, earlier)
    assert "new.csv, line 3" in done.stderr


def test_predict_loads_no_slow_library(model, files):
    script = "import sys; from ppdm_mpi.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, "predict", model, files[2]], text=True, timeout=60
    )
    assert "prediction" in loaded and not {"jinja2", "mpi4py", "pandas", "scipy", "sklearn"} & set(
        loaded.split()
    )


def test_the_short_cuts_lead_to_the_methods_own_predictors():
    assert all(predictor_of(name) is METHODS[name].predictor for name in METHODS.words)


def test_evaluate_equals_scikit_learn_overall_and_by_site(ppdm, model, files, tmp_path):
    p = columns(ppdm("predict", model, write_csv(tmp_path / "all.csv", X, Y)).stdout, "probability")
    assert ppdm("evaluate", model, *files, "--json").json["per_site"][2] == {"site": 2, "withheld": True}
    found = ppdm("evaluate", model, *files, "--json", "--min-rows", 1, "--allow-row-sharing").json
    for measured, part in [(found, slice(None)), (found["per_site"][1], PARTS[1])]:
        y, predicted = Y[part], p[part].argmax(axis=1)
        assert measured["confusion"] == metrics.confusion_matrix(y, predicted).tolist()
        assert measured["accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted))
        assert measured["auc"] == pytest.approx(metrics.roc_auc_score(np.eye(3)[y], p[part]), abs=1e-3)
    assert found["per_site"][1]["alone_accuracy"] == pytest.approx(api.inspect(model)["S"][1][1])
    assert found["module_accuracy"][2] < found["vote_accuracy"]
    assert f"{found['accuracy']:.1%}" in ppdm("evaluate", model, *files, "--allow-row-sharing").stdout
    assert "per_site" not in ppdm("evaluate", model, *files, "--json", "--no-per-site").json


@pytest.mark.parametrize("command", ["inspect", "predict", "evaluate"])
def test_a_file_that_is_no_model_is_refused(ppdm, files, command):
    done = ppdm(command, files[0], *files[1:2] * (command != "inspect"), check=False)
    assert done.returncode == 2 and "not a ppdm model" in done.stderr


def test_a_row_of_empty_cells_is_not_dropped_silently(ppdm, model, tmp_path):
    (tmp_path / "new.csv").write_text("x0,x1,x2,x3\n1,1,1,1\n,,,\n?,?,?,?\n")
    done = ppdm("predict", model, tmp_path / "new.csv", "--label", "class", "-o", "/dev/stdout")
    assert len(done.stdout.splitlines()) == 3
    assert "left out, from line 3" in done.stderr and "--label is not needed" in done.stderr


def test_a_site_with_a_class_of_its_own_counts_as_errors(ppdm, model, files, tmp_path):
    other = write_csv(tmp_path / "other.csv", X[:12], [7] * 12)
    assert ppdm("evaluate", model, files[0], other, "--json").json["unknown_labels"] == 12
    write_csv(other, X[:6], [7, 8] * 3)
    assert "does not know the label" in ppdm("evaluate", model, files[0], other, check=False).stderr


def test_labels_too_long_to_tell_apart_are_refused(ppdm, tmp_path):
    (path := tmp_path / "a.csv").write_text("x,class\n" + "1,9007199254740993\n2,9007199254740992\n3,5\n" * 9)
    assert "too many digits" in ppdm("train", path, "-o", tmp_path / "m.h5", check=False).stderr
