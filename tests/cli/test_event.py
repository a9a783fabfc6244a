"""`--positive` and `--threshold` in training, and figures that too few events cannot bear."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import LinearClassifier, load

LINEAR = ["--method", "linear"]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(50, 10, 450).round(1), "smoker": rng.integers(2, size=450)})
    risk = (frame.age - 55) / 10 + 1.3 * frame.smoker + rng.logistic(size=450)
    return frame.assign(status=np.where(risk > 0, "case", "control"))


def written(frame, folder):
    for site in range(3):
        frame[site::3].to_csv(folder / f"{site}.csv", index=False)
    return sorted(folder.glob("?.csv"))


def test_odds_ratios_are_for_the_event(frame, ppdm, tmp_path):
    import statsmodels.api as sm

    right = sm.Logit(frame.status == "case", sm.add_constant(frame[["age", "smoker"]])).fit(disp=False)
    train = ["train", *written(frame, tmp_path), *LINEAR, "-o", tmp_path / "m.h5"]
    found = ppdm(*train, "--positive", "Case", "--json").json
    assert (found["positive"], found["reference_class"]) == ("case", "control")
    assert found["coefficients"]["smoker"]["odds_ratio"] == pytest.approx(np.exp(right.params.smoker))
    assert "Odds ratios are for 'case'" in ppdm("inspect", tmp_path / "m.h5").stdout
    assert "must be 'case' or 'control'" in ppdm(*train, "--positive", "ill", check=False).stderr


@pytest.mark.parametrize("method", ["linear", "pooled", "committee", "private"])
def test_the_stored_threshold_decides(frame, ppdm, tmp_path, method):
    files, model, schema = written(frame, tmp_path), tmp_path / "m.h5", tmp_path / "schema.json"
    columns = {"age": {"min": 0, "max": 100}, "smoker": {"min": 0, "max": 1}}
    schema.write_text(json.dumps({"label": "status", "classes": ["case", "control"], "columns": columns}))
    flags = ["--epsilon", 50, "--schema", schema] if method == "private" else ["--method", method]
    decision = ["--positive", "case", "--threshold", 0.3]
    trained = ppdm("train", *files, *flags, *decision, "-o", model, "--json").json

    def predicted(*flags):
        return pd.read_csv(io.StringIO(ppdm("predict", model, files[0], *flags).stdout))

    stored = predicted()
    assert stored.probability_case.between(0.3, 0.5).any()
    assert ((stored.prediction == "case") == (stored.probability_case >= 0.3)).all()
    assert (predicted("--positive", "control").prediction == stored.prediction).all()
    assert ((predicted("--threshold", 0.6).prediction == "case") == (stored.probability_case >= 0.6)).all()
    assert (load(model).predict(frame.iloc[::3, :2]) == stored.prediction).all()

    found = ppdm("evaluate", model, *files, "--json").json
    assert (found["positive"], found["threshold"]) == ("case", 0.3)
    assert found["sensitivity"] > found["specificity"] + 0.15
    if method != "private":
        assert trained["validation"]["recall"]["case"] == pytest.approx(found["sensitivity"], abs=0.05)
    assert "Class 'case' is positive, from a probability of 0.3 up" in ppdm("inspect", model).stdout


def test_an_estimator_stores_its_event_in_the_callers_type(frame, tmp_path):
    X, y = frame[["age", "smoker"]], frame.status == "control"
    fitted = LinearClassifier(positive=False, threshold=0.3).fit(X, y, sites=3)
    assert fitted.coefficients_["smoker"]["estimate"] == pytest.approx(-fitted.coef_[0, 1])
    fitted.save(tmp_path / "m.h5")
    loaded = load(tmp_path / "m.h5")
    assert loaded.positive is False
    assert (~loaded.predict(X) == (fitted.predict_proba(X)[:, 0] >= 0.3)).all()


def test_two_events_bear_no_figure(frame, ppdm, tmp_path):
    frame.assign(status=np.isin(np.arange(450), [3, 4]) * 1).to_csv(file := tmp_path / "a.csv", index=False)
    flags = [file, *LINEAR, "--ridge", 0.01, "--json"]
    trained = ppdm("train", *flags, "-o", tmp_path / "m.h5").json["validation"]
    assert not {"auc", "auc_interval"} & set(trained)
    assert trained["recall"]["1"] is None
    ppdm("report", tmp_path / "m.h5", "-o", tmp_path / "m.html")
    for found in (ppdm("evaluate", tmp_path / "m.h5", file, "--json").json, ppdm("validate", *flags).json):
        for name in ("auc", "average_precision", "sensitivity", "balanced_accuracy", "calibration_slope"):
            assert found[name] is None
            assert name not in found["intervals"]
        assert found["accuracy"] == 448 / 450
