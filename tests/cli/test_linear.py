"""`--method linear` against statsmodels and scikit-learn on the pooled rows."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from tests.cohorts import estimates

LINEAR = ["--method", "linear", "--json"]
#: Each column's mean and deviation.
SCALES = {"dose": (0, 1e-6), "income": (5e8, 1e8), "time": (1.7e9, 3e5), "age": (50, 10)}


def patients(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 4))
    frame = pd.DataFrame(
        {name: mean + scale * z[:, j] for j, (name, (mean, scale)) in enumerate(SCALES.items())}
    )
    frame["ward"], frame["sex"] = rng.choice(list("abcd"), rows), rng.choice(["f", "m"], rows)
    signal = z @ [0.8, -0.5, 0.3, 0] + (frame.ward == "c") - 0.6 * (frame.sex == "m")
    labels = {
        "binary": np.where(signal + rng.logistic(size=rows) > 0, 10, 2),
        "three": np.array(["x", "y", "z"])[
            (np.outer(signal, [0, 1, -1]) + rng.gumbel(size=(rows, 3))).argmax(1)
        ],
        "number": 1e4 + 50 * (signal + rng.normal(size=rows)),
    }
    return frame, labels


@pytest.fixture
def sites(tmp_path):
    def write(frame):
        parts = np.split(np.arange(len(frame)), [len(frame) // 10, len(frame) // 2])
        for site, rows in enumerate(parts):
            frame.iloc[rows].to_csv(tmp_path / f"site-{site}.csv", index=False)
        return [*sorted(tmp_path.glob("site-*.csv")), "-o", tmp_path / "m.h5"]

    return write


def design_of(frame):
    dummies = pd.get_dummies(frame, prefix_sep="=", drop_first=True, dtype=float)
    return dummies.assign(**{"(intercept)": 1.0})


def reference_fit(kind, frame, y, **covariance):
    """statsmodels' estimates and errors (terms, outputs). It needs the columns centred and scaled."""
    import statsmodels.api as sm

    X = design_of(frame)
    back = np.eye(X.shape[1])
    for j, (mean, scale) in enumerate(SCALES.values()):
        back[j, j], back[-1, j] = 1 / scale, -mean / scale
    Z = X.to_numpy() @ back
    if kind == "number":
        fit = sm.OLS(np.asarray(y), Z).fit(**covariance)
    else:
        fit = (sm.MNLogit(y, Z) if kind == "three" else sm.Logit(y == 10, Z)).fit(
            disp=False, tol=1e-12, **covariance
        )
    whole = np.kron(np.eye(2 if kind == "three" else 1), back)
    names = [f"{c}{name}" for c in (["y: ", "z: "] if kind == "three" else [""]) for name in X.columns]
    errors = np.sqrt(np.diag(whole @ np.asarray(fit.cov_params()) @ whole.T))
    return dict(zip(names, np.column_stack([whole @ np.ravel(fit.params, "F"), errors]), strict=True)), fit


def assert_equal_fits(found, expected):
    assert found.keys() == expected.keys()
    for name, each in found.items():
        assert [each["estimate"], each["std_error"]] == pytest.approx(expected[name], rel=1e-8, abs=0), name


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [None, pytest.param(3, marks=pytest.mark.mpi)])
@pytest.mark.parametrize("kind", ["binary", "three", "number"])
def test_coefficients_and_errors_equal_statsmodels(kind, ranks, sites, ppdm):
    frame, labels = patients()
    task = ["--task", "regress"] * (kind == "number")
    found = ppdm("train", *sites(frame.assign(y=labels[kind])), *LINEAR, *task, ranks=ranks).json[
        "coefficients"
    ]
    expected, fit = reference_fit(kind, frame, labels[kind])
    assert_equal_fits(found, expected)
    if kind != "three":
        assert found["sex=m"]["interval"] == pytest.approx(fit.conf_int()[-2])
        assert found["sex=m"]["p_value"] == pytest.approx(fit.pvalues[-2])
    if kind == "binary":
        assert found["sex=m"]["odds_ratio_interval"] == pytest.approx(np.exp(fit.conf_int()[-2]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "number"])
def test_groups_get_cluster_robust_errors(kind, sites, ppdm):
    (frame, labels), patient = patients(), np.arange(600) // 3
    files = sites(frame.assign(patient=patient, y=labels[kind]))
    task = ["--task", "regress"] * (kind == "number")
    found = ppdm("train", *files, *LINEAR, *task, "--group", "patient").json["coefficients"]
    assert_equal_fits(
        found, reference_fit(kind, frame, labels[kind], cov_type="cluster", cov_kwds={"groups": patient})[0]
    )


def test_the_model_file_predicts_what_its_coefficients_say(sites, ppdm, tmp_path):
    frame, labels = patients(300)
    (tmp_path / "schema.json").write_text('{"classes": ["z", "x", "y"]}')
    trained = ppdm(
        "train", *sites(frame.assign(y=labels["three"])), *LINEAR, "--schema", tmp_path / "schema.json"
    ).json
    found = ppdm("inspect", tmp_path / "m.h5", "--json").json
    assert (found["coefficients"], found["reference_class"]) == (trained["coefficients"], "x")
    X = design_of(frame)[:30]
    scores = [sum(X[term] * found["coefficients"][f"{c}: {term}"]["estimate"] for term in X) for c in "yz"]
    predicted = pd.read_csv(io.StringIO(ppdm("predict", tmp_path / "m.h5", tmp_path / "site-0.csv").stdout))
    expected = softmax(np.column_stack([np.zeros(30), *scores]), axis=1)
    np.testing.assert_allclose(predicted[[f"probability_{c}" for c in "xyz"]], expected, atol=1e-5)
    assert 0.3 < trained["validation_error"] < 0.55


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "three"])
def test_a_ridge_gives_scikit_learns_fit(kind, sites, ppdm):
    from sklearn.linear_model import LogisticRegression

    frame, labels = patients(200)
    X = frame[list(SCALES)]
    found = ppdm("train", *sites(X.assign(y=labels[kind])), *LINEAR, "--ridge", 0.1).json["coefficients"]
    peer = LogisticRegression(C=1 / (0.1 * 200), tol=1e-10).fit((X - X.mean()) / X.std(ddof=0), labels[kind])
    slopes = (peer.coef_[1:] - peer.coef_[0] if kind == "three" else peer.coef_) / X.std(ddof=0).to_numpy()
    estimates = [each["estimate"] for each in found.values() if each["term"] != "(intercept)"]
    assert estimates == pytest.approx(slopes.ravel(), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: f.assign(y=f.age > 50), "separation: 'age'"),
        (lambda f: f.assign(y=np.where(f.ward == "d", 10, f.y)), "separation: 'ward=d' can"),
        (lambda f: f.assign(y=np.where(f.age > 60, "old", f.y)), "separation: 'age'"),
    ],
)
def test_separation_is_named_and_a_ridge_mends_it(change, words, sites, ppdm, tmp_path):
    frame, labels = patients(200)
    files = [*sites(change(frame.assign(y=labels["binary"]))), "--label", "y"]
    refused = ppdm("train", *files, *LINEAR, check=False)
    assert (refused.returncode, words in refused.stderr, "--ridge" in refused.stderr) == (2, True, True), (
        refused.stderr
    )
    assert not (tmp_path / "m.h5").exists()
    found = ppdm("train", *files, *LINEAR, "--ridge", 0.01).json["coefficients"]
    assert all(0 < each["std_error"] < np.inf for each in found.values())


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (lambda f: 12 * f.age + 1e7 * f.dose, "collinear with 'dose', 'age'"),
        (lambda f: f.ward.isin(["a", "b"]) * 1, "collinear with 'ward=c', 'ward=d'"),
        (lambda f: (f.ward == "c") | (f.index == (f.ward == "a").idxmax()), "'ward=c' in all but a few rows"),
    ],
)
def test_a_column_that_repeats_others_gets_no_coefficient(extra, words, sites, ppdm):
    frame, labels = patients(200)
    plain = ppdm("train", *sites(frame.assign(y=labels["binary"])), *LINEAR).json["coefficients"]
    done = ppdm(
        "train",
        *sites(frame.assign(extra=extra(frame) * 1, y=labels["binary"])),
        *LINEAR,
        "--allow-row-sharing",
    )
    assert words in done.stderr and list(done.json["aliased"]) == ["extra"]
    assert estimates(done.json["coefficients"]) == pytest.approx(estimates(plain))


def test_constants_gaps_and_other_methods_flags(sites, ppdm):
    frame, labels = patients(200)
    files = sites(frame.assign(age=frame.age.where(frame.index % 9 > 0), one=1.0, y=labels["binary"]))
    done = ppdm("train", *files, *LINEAR)
    assert "one" not in done.json["coefficients"]
    assert "the same in all rows: 'one'" in done.stderr and "missing values in 'age'" in done.stderr
    assert "--sigma does not apply" in ppdm("train", *files, *LINEAR, "--sigma", 1, check=False).stderr


def test_the_printed_error_is_not_flattered(sites, ppdm):
    rng = np.random.default_rng(0)
    coins = pd.DataFrame(rng.normal(size=(300, 40))).add_prefix("x").assign(y=rng.integers(0, 2, 300))
    found = ppdm("train", *sites(pd.concat([coins, coins])), *LINEAR, "--accept", "rows").json
    assert found["validation_interval"][0] < 0.5 < found["validation_interval"][1]
