"""The parts of the page that show results, coefficients and importance."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from tests.report.test_pages import MARKUP, Page

LINEAR = ["--method", "linear"]


@pytest.fixture
def study(ppdm, tmp_path):
    """Trains and evaluates on three sites, and gives the model's summary, the results and their page."""

    def run(label, *flags, measuring=(), rows=300):
        rng = np.random.default_rng(0)
        frame = pd.DataFrame({MARKUP[0]: rng.normal(size=rows), MARKUP[1]: rng.choice(MARKUP[2:4], rows)})
        frame.assign(y=label(2 * frame[MARKUP[0]] + rng.logistic(size=rows))).to_csv(
            tmp_path / "d.csv", index=False
        )
        data = [tmp_path / "d.csv", "--sites", 3, "--names", "<i>north,east,south", "--json"]
        summary = ppdm("train", *data, *flags, "-o", tmp_path / "m.h5").json
        found = ppdm("evaluate", tmp_path / "m.h5", *data, *measuring, "-o", tmp_path / "r.json").json
        return summary, found, page(tmp_path / "m.h5", "--results", tmp_path / "r.json")

    def page(*arguments):
        ppdm("report", *arguments, "-o", tmp_path / "page.html")
        return Page((tmp_path / "page.html").read_text(encoding="utf-8"))

    run.page = page
    return run


def two_classes(signal):
    return np.where(signal > 0, MARKUP[4], MARKUP[5])


def test_the_page_shows_the_results_own_figures(study, tmp_path):
    summary, found, page = study(two_classes, *LINEAR, measuring=["--by", MARKUP[1]])
    assert page.within(None, "strong")[:2] == [f"{found['auc']:.3f}", f"{found['accuracy']:.1%}"]
    forest = [
        "{}: {:.3f} ({:.3f} to {:.3f})".format(name, part["auc"], *part["intervals"]["auc"])
        for name, part in zip(["<i>north", "east", "south", "all"], [*found["per_site"], found], strict=True)
    ]
    assert page.within("by-sites", "title") == forest
    assert set(page.within("by-subgroups", "td")) > set(MARKUP[2:4])

    roc = found["curves"][found["positive"]]["roc"]
    drawn = re.search(r'id="roc".*?class="curve.*?points="(.*?)"', page.source, re.DOTALL)[1]
    across, down = np.array([point.split(",") for point in drawn.split()[1:]], float).T
    assert across == pytest.approx(100 * np.array(roc["false_positive_rate"]), abs=0.01)
    assert 100 - down == pytest.approx(100 * np.array(roc["true_positive_rate"]), abs=0.01)
    assert {"precision", "calibration", "outcomes"} < page.texts.keys()

    table = np.reshape(page.within("coefficients", "td"), (3, 6))
    assert table[:, 0].tolist() == list(summary["coefficients"])
    ratios = [each["odds_ratio"] for each in summary["coefficients"].values()]
    assert table[:, 3].astype(float) == pytest.approx(ratios, rel=1e-3)
    assert page.within("importance", "span")[::2] == MARKUP[:2]
    assert study.page(tmp_path / "r.json").within("by-sites", "title") == forest


@pytest.mark.parametrize("flags", [LINEAR, ["--sigma", 2, "--ridge", 0.01, "--basis-size", 12]])
def test_a_regression(flags, study):
    summary, found, page = study(lambda signal: 1e6 + signal, "--task", "regress", *flags)
    assert page.within(None, "strong")[0] == f"{found['rmse']:#.4g}"
    assert f"{summary['validation']['r2']:.3f}" in page.within("figures", "strong")
    assert "calibration" in page.texts and "confusion" not in page.texts


def test_uneven_classes_lead_with_auc_and_recall(study, tmp_path):
    summary, found, page = study(lambda signal: np.where(signal > 4, "yes", "no"), *LINEAR, rows=500)
    assert page.within(None, "strong")[:2] == [f"{found['auc']:.3f}", f"{found['sensitivity']:.1%}"]
    own = summary["validation"]
    shares = [f"{share:.1%}" for share in (own["recall"]["yes"], own["accuracy"], own["majority_accuracy"])]
    assert study.page(tmp_path / "m.h5").within(None, "strong") == [f"{own['auc']:.3f}", *shares]


@pytest.mark.slow
def test_many_classes_and_several_results(study, tmp_path):
    study(lambda signal: np.clip(signal, -4, 4).round().astype(int), *LINEAR, "--ridge", 0.1)
    page = study.page(tmp_path / "m.h5", *["--results", tmp_path / "r.json"] * 2)
    assert len(page.within("roc", "bdi")) == len(page.within("roc-2", "bdi")) == 6


@pytest.mark.slow
def test_results_that_do_not_fit_are_refused(study, ppdm, tmp_path):
    _, found, _ = study(two_classes, *LINEAR)
    for text, words in [
        ("a,b\n1,2\n", "not a result"),
        (json.dumps(found | {"version": 2}), "format version 2"),
        (json.dumps(found | {"curves": {"a": 1}}), "damaged"),
        (json.dumps(found | {"auc": "<b>"}), "damaged"),
        (json.dumps(found | {"model": "0"}), "of another model"),
        (json.dumps(found | {"method": "pooled"}), "--method pooled"),
    ]:
        (tmp_path / "bad.json").write_text(text)
        done = ppdm(
            "report",
            tmp_path / "m.h5",
            "--results",
            tmp_path / "bad.json",
            "-o",
            tmp_path / "x.html",
            check=False,
        )
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_a_private_models_page_states_its_guarantee(ppdm, study, tmp_path):
    pytest.importorskip("opendp")
    schema = {"label": "y", "classes": MARKUP[4:], "columns": {MARKUP[0]: {"min": -5, "max": 5}}}
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    _, _, page = study(two_classes, "--epsilon", 2, "--schema", tmp_path / "schema.json")
    assert page.says(None, "differentially private, with ε = 2") and page.says(None, "results below are not")
    assert not page.says("disclosure", "None of this is protected")
