"""Training adapts to the limits on detail, and finishes."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import ppdm_mpi
from ppdm_mpi.methods.kernel.committee import mutual_validation
from tests import reference
from tests.classifiers import blobs, curved, error, train, write_sites

pytestmark = pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")


def split(X, y, *sizes):
    ends = np.cumsum(sizes)
    return [(X[end - size : end], y[end - size : end]) for size, end in zip(sizes, ends, strict=True)]


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.parametrize("flags", ["", "--method pooled", "--kernel gaussian", "--method linear"])
def test_no_sum_has_more_than_a_feature_for_five_isolable_rows(ppdm, tmp_path, flags, task):
    X, y = curved(260, task)
    files = [tmp_path / f"{site}.csv" for site in range(3)]
    for file, (rows, labels) in zip(files, split(X, y, 150, 100, 10), strict=True):
        pd.DataFrame(rows).add_prefix("x").assign(y=labels).to_csv(file, index=False)
    words = ("--task", task, "--ledger", tmp_path / "ledger", "-o", tmp_path / "m.h5", "--json")
    found = ppdm("train", *files, *flags.split(), *words).json
    lines = map(json.loads, (tmp_path / "ledger/site-000.jsonl").read_text().splitlines())
    sums = [line["features"] for line in lines if "features" in line and line["kind"] == "masked"]
    assert 7 <= max(sums) <= 110 // 5
    assert found["kernel_features"] == (None if "linear" in flags else max(sums))


def test_only_small_modules_travel_and_they_fill_s():
    sites, sent = split(*blobs(400), 200, 130, 60, 10), {}

    def watch(message):
        if message.topic == mutual_validation.TOPIC and message.kind == "module":
            sent[message.sender] = message.arrays[0]

    trained = train(sites, {"on_send": watch}, sigma=2, ridge=1e-3, keep_modules=True)
    assert [np.count_nonzero(sent[site].any(axis=1)) for site in range(4)] == [39, 26, 12, 0]
    scaled, modules = trained.predictor.scaler.apply, trained.predictor.modules
    X, y = sites[2]
    naive = reference.basis_module(scaled(X), np.eye(3)[y], modules[2].centres[:12], 2, len(X) * 1e-3)
    np.testing.assert_allclose(modules[2].outputs(scaled(X)), naive(scaled(X)), atol=1e-6)
    rates = [[np.mean(f.outputs(scaled(X)).argmax(axis=1) == y) for X, y in sites] for f in modules[:3]]
    np.testing.assert_allclose(trained.S[:3], rates)
    assert trained.predictor.rule.weights[3].any()


def test_a_small_class_lowers_the_features():
    X, y = blobs(900, classes=2)
    y[[*range(10), *range(300, 310), *range(600, 610)]] = 2
    trained = train(split(X, y, 300, 300, 300), method="pooled")
    assert len(trained.predictor.network.weights) <= 20 * X.shape[1] // 2


def test_a_combiner_that_needs_full_modules_gives_way():
    (X, y), warnings = blobs(300, spread=2), []
    trained = train(
        split(X, y, *[30] * 10), {"on_warning": warnings.append}, combiner="vote", keep_modules=True
    )
    assert trained.settings.combiner == "rn" and not trained.predictor.modules
    assert "--combiner vote needs" in warnings[0] and error(trained, X, y) < 0.15


@pytest.mark.parametrize("estimator", ["CommitteeClassifier", "PooledRidgeClassifier", "LinearClassifier"])
def test_one_large_site_beside_tiny_ones_gets_the_model_that_it_would_alone(estimator):
    X, y = curved(620)
    make = getattr(ppdm_mpi, estimator)
    with pytest.warns(ppdm_mpi.PpdmWarning, match="its 10 rows sit out"):
        together = make().fit(X, y, sites=np.repeat([0, 1, 2], [10, 600, 10]))
    alone = make().fit(X[10:610], y[10:610])
    np.testing.assert_allclose(together.predict_proba(X), alone.predict_proba(X), atol=1e-6)
    assert together.validation_error_ == alone.validation_error_ and together.summary_["sites"] == 3


@pytest.mark.mpi
def test_a_large_site_alone_resumes_and_reports_under_mpi(ppdm, tmp_path):
    files = write_sites(tmp_path, split(*blobs(360), 15, 330, 15))
    words = ("train", *files, "--checkpoint", tmp_path / "state", "-o", tmp_path / "m.h5", "--json")
    first, again = ppdm(*words, ranks=3).json, ppdm(*words, ranks=2)
    assert "resuming from the checkpoint" in again.stderr
    assert first["validation"] == again.json["validation"] and first["rows"] == 330
    assert first["kernel_features"] <= 330 // 5
    ppdm("report", tmp_path / "m.h5", "-o", tmp_path / "report.html")


def test_linear_leaves_out_the_last_columns_if_it_must():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(64, 8))).add_prefix("x")
    y = X["x0"] + rng.normal(size=64)
    with pytest.warns(ppdm_mpi.PpdmWarning, match="left out, .* 'x5', 'x6', 'x7'"):
        model = ppdm_mpi.LinearRegressor().fit(X, y, sites=np.arange(64) % 2)
    wanted = np.linalg.lstsq(np.c_[np.ones(64), X.iloc[:, :5]], y)[0]
    np.testing.assert_allclose(model.predict(X), np.c_[np.ones(64), X.iloc[:, :5]] @ wanted, atol=1e-8)


def test_a_column_that_few_rows_have_is_not_important():
    X, y = curved(2000)
    X[42:, 5] = np.nan
    shares = train(split(X, y, 700, 700, 600)[::-1]).predictor.importance()
    assert shares[5] < 0.01 and shares.argmax() == 0


@pytest.mark.parametrize("seed", range(12))
def test_odd_federations_finish_or_are_refused_in_plain_words(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 3, 10, 30, 80], rng.integers(2, 7))
    X, y = blobs(
        int(sizes.sum()), features=int(rng.integers(1, 9)), classes=int(rng.integers(2, 7)), seed=seed
    )
    X[:, 0] = rng.random(len(X)) < rng.choice([0.02, 0.3]) if X.shape[1] > 1 else X[:, 0]
    y = np.sort(y) if seed % 4 == 1 else y
    names = ["CommitteeClassifier", "PooledRidgeClassifier", "CommitteeRegressor"]
    try:
        model = getattr(ppdm_mpi, names[seed % 3])(accept="label").fit(
            X, y, sites=np.repeat(np.arange(len(sizes)), sizes)
        )
    except ppdm_mpi.InputError as refusal:
        assert sizes.sum() < 100 and re.search("allow_row_sharing|one class", str(refusal))
    else:
        assert np.isfinite(model.predict(X)).all() and 0 <= model.validation_error_ <= 1
