"""Formulas, weights and counts against statsmodels, and what they refuse."""

import os
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from ppdm_mpi import CoxRegressor, InputError, LinearClassifier, LinearRegressor, load
from ppdm_mpi.data.formula import parse
from ppdm_mpi.methods.linear.design import Column, Design
from ppdm_mpi.study.model import load_model, save_model
from tests.brokers import MOSQUITTO, Mosquitto, Study
from tests.cohorts import cohort, estimates, write_sites
from tests.helpers import finish

pytestmark = pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")
FRAME = cohort()
TERMS = "age * sex + log(chol) + ward:I(chol/100) + site"
#: The same columns in the same order.
COLUMNS = {
    "(intercept)": lambda f: 1,
    "age": lambda f: f.age,
    "sex=m": lambda f: f.sex == "m",
    "log(chol)": lambda f: np.log(f.chol),
    **{f"site={site}": lambda f, site=site: f.hospital == site for site in (1, 2)},
    "age:sex=m": lambda f: f.age * (f.sex == "m"),
    **{f"ward={ward}:I(chol/100)": lambda f, ward=ward: (f.ward == ward) * f.chol / 100 for ward in "abc"},
}


def fit(formula, frame=FRAME, label="pressure", kind=LinearRegressor, **more):
    return kind(formula=formula, **more).fit(frame.drop(columns=label), frame[label], frame.hospital)


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("label", ["pressure", "died", "visits"])
def test_estimates_errors_and_joint_tests_equal_statsmodels(label, weights):
    import statsmodels.api as sm

    frame = FRAME.assign(chol=FRAME.chol.where(FRAME.index % 20 > 0), days=np.nan)
    more = {"died": {"kind": LinearClassifier}, "visits": {"task": "count", "exposure": "years"}}.get(
        label, {}
    )
    model = fit(f"{label} ~ {TERMS}", frame, label, weights=weights, complete_cases=True, **more)
    kept = frame[frame.chol.notna()]
    X, w = kept.assign(**COLUMNS)[list(COLUMNS)].astype(float), kept.weight if weights else np.ones(len(kept))
    if label == "pressure":
        peer = sm.WLS(kept[label], X, w).fit()
    else:
        family, exposure = (
            (sm.families.Binomial(), None) if label == "died" else (sm.families.Poisson(), kept.years)
        )
        peer = sm.GLM(kept[label], X, family, exposure=exposure, var_weights=w).fit(tol=1e-13)
    assert list(model.coefficients_) == list(COLUMNS) and model.summary_["rows"] == len(kept)
    assert_allclose(estimates(model.coefficients_), np.column_stack([peer.params, peer.bse]), rtol=1e-6)
    joint, test = (
        peer.wald_test(np.eye(10)[7:], scalar=True),
        model.summary_["term_tests"]["ward:I(chol/100)"],
    )
    assert_allclose([test["statistic"], test["p_value"]], [joint.statistic, joint.pvalue], rtol=1e-5)
    if label == "visits":
        assert model.summary_["dispersion"] == pytest.approx(peer.pearson_chi2 / peer.df_resid)


def test_robust_errors_are_the_sandwich():
    model = fit("age + chol", weights="weight", robust=True)
    X, w, y = np.column_stack([np.ones(360), FRAME.age, FRAME.chol]), FRAME.weight.to_numpy(), FRAME.pressure
    inverse = np.linalg.inv(X.T * w @ X)
    influences = (X.T * w * (y - X @ inverse @ (X.T * w) @ y).to_numpy()).T @ inverse
    assert_allclose(estimates(model.coefficients_)[:, 1] ** 2, np.square(influences).sum(axis=0) * 360 / 357)


@pytest.mark.parametrize("unit", [1, 100_000])
def test_counts_of_any_size_are_predicted_from_their_exposure(unit, tmp_path):
    frame = FRAME[["sex", "years", "hospital"]].assign(visits=FRAME.visits * unit)
    fit(None, frame, "visits", task="count", exposure="years", drop="hospital").save(tmp_path / "m.h5")
    totals, model = frame.groupby("sex")[["visits", "years"]].transform("sum"), load(tmp_path / "m.h5")
    assert_allclose(model.predict(frame), frame.years * totals.visits / totals.years)
    assert list(model.coefficients_) == ["(intercept)", "sex=m"] and model.summary_["validation"]["r2"] > 0.2


def test_splines_and_centres_are_the_federations_and_stay_in_the_model(tmp_path):
    fit('ns(age, df=3) + I(center(chol)^2) + C(ward, ref="b") + scale(years)').save(tmp_path / "m.h5")
    model, new = load(tmp_path / "m.h5"), FRAME[:20]
    knots = model.summary_["knots"]["ns(age, df=3)"]
    assert_allclose(knots, FRAME.age.quantile([0.05, 0.35, 0.65, 0.95]), atol=1)
    natural, inside = CubicSpline(knots, np.eye(4), bc_type="natural"), FRAME.age.clip(knots[0], knots[-1])
    spline = natural(inside) + natural(inside, 1) * (FRAME.age - inside).to_numpy()[:, None]
    others = [(FRAME.chol - FRAME.chol.mean()) ** 2, FRAME.ward == "a", FRAME.ward == "c"]
    X = np.column_stack([spline, *others, (FRAME.years - FRAME.years.mean()) / FRAME.years.std()])
    expected = np.linalg.lstsq(X, FRAME.pressure)[0]
    assert_allclose(model.predict(new), X[:20] @ expected)
    assert_allclose(model.coef_[3:], expected[4:])
    assert model.terms_[3:5] == ["I(center(chol)^2)", 'C(ward, ref="b")=a']
    with pytest.raises(InputError, match="'log\\(chol\\)' has no finite value"):
        fit("log(chol)").predict(new.assign(chol=0))


def test_names_need_not_be_pythons():
    formula = parse("Surv(t.1, `is dead`) ~ . - id + log(class):ph.ecog + sqrt(`a b`+`a bc`)", ("id", "x"))
    assert (formula.time, formula.label) == ("t.1", "is dead")
    assert [[f.name for f in term] for term in formula.terms] == [
        ["x"],
        ["log(class)", "ph.ecog"],
        ["sqrt(a b+a bc)"],
    ]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("agee", "there is no column 'agee'; did you mean 'age'"),
        ("exp(age)", "there is no function 'exp'"),
        ("np.log(age)", "there is no function 'np.log'"),
        ("I(open('ran', 'w'))", "there is no function 'open'"),
        ("I(__import__('os').mkdir('ran'))", "there is no function"),
        ("ns(age, knots=[open('ran', 'w')])", "write ns"),
        ("{[age for age in chol]}", "formula: "),
        ("I(age[0])", "is not allowed"),
        ("I(age ** age)", "a power must be a number"),
        ("(age + sex + chol) ** 50", "a power above 4"),
        ("age +", "misplaced"),
        ("log(age", "formula: "),
        ("", "formula"),
        ("age | sex", "formula: "),
        ("age - 1", "intercept"),
        ("log(y) ~ age", "left of ~"),
        ("log(sex)", "'sex' is a category"),
        ("C(ward, ref='z')", "has no level 'z'"),
        ("log(age - 60)", r"site \d: row \d+.*'log\(age - 60\)' has no finite value"),
        ("ns(died, 4)", "too few different values"),
    ],
)
def test_a_formula_that_cannot_be_fitted_is_refused_and_runs_nothing(formula, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=words):
        fit(formula, FRAME[:90])
    assert not os.listdir()


def test_a_term_that_repeats_another_is_left_out():
    found, expected = (fit(terms).coefficients_ for terms in ("age + I(2 * age) + sex", "age + sex"))
    assert list(found) == list(expected)
    assert_allclose(estimates(found), estimates(expected))


@pytest.mark.parametrize("expression", [["exec", 1.0], ["feature", 9], ["log"], "age", ["site", 0], None])
def test_a_model_file_holds_only_known_operations(expression, tmp_path):
    model = fit("log(age)", FRAME[:90])._model
    predictor = replace(model.predictor, design=Design((Column("x", "x", expression),)))
    save_model(tmp_path / "m.h5", replace(model, trained=replace(model.trained, predictor=predictor)))
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / "m.h5")


ROW = FRAME.index.to_numpy()


@pytest.mark.parametrize(
    ("formula", "change", "more"),
    [
        ("a * b", {"a": (ROW < 40) * 1, "b": ((ROW >= 39) & (ROW < 80)) * 1}, {}),
        ("a * b", {"a": (ROW < 40) * 1, "b": ((ROW >= 1) & (ROW < 80)) * 1}, {}),
        ("sex * ward", {"ward": np.where((FRAME.sex == "m") & (ROW > 12), "a", FRAME.ward)}, {}),
        ("age + chol + years + site", {"hospital": np.where(ROW < 14, 3, FRAME.hospital)}, {}),
        ("age * ward", {"ward": FRAME.ward.where(ROW > 0)}, {}),
        (
            "site * died",
            {"died": np.where(FRAME.hospital == 1, FRAME.hospital.eq(1).argmax() == ROW, FRAME.died)},
            {},
        ),
        (f"age + I(age > {FRAME.age.max() - 0.05})", {}, {}),
        ("grade + I(grade**2)", {"grade": ROW % 2 + 2 * (ROW == 0)}, {}),
        ("age", {"weight": 1 + (ROW == 0)}, {"weights": "weight"}),
        ("age", {"weight": FRAME.weight + 1e4 * (ROW == 0)}, {"weights": "weight"}),
    ],
)
def test_nothing_is_summed_that_would_single_out_a_row(formula, change, more):
    with pytest.raises(InputError, match="a total would give"):
        fit(formula, FRAME.assign(**change), **more)
    fit(formula, FRAME.assign(**change), allow_row_sharing=True, ridge=1e-3, **more)


def test_a_tiny_site_sits_out_only_where_it_would_get_a_coefficient():
    frame = FRAME.assign(hospital=FRAME.hospital.where(ROW > 2, 3))
    with pytest.warns(UserWarning, match="its 3 rows sit out"):
        model = fit("age + site", frame)
    assert model.summary_["rows"] == 357 and any("own means" in line for line in model.disclosure_)
    assert model.predict(frame[3:]).mean() == pytest.approx(frame.pressure[3:].mean())
    cox = CoxRegressor(formula="age + site", time="days").fit(
        frame.drop(columns="died"), frame.died, frame.hospital
    )
    assert (cox.summary_["rows"], cox.terms_) == (360, ["age"])
    named = fit("age + site", FRAME.assign(site=FRAME.hospital + 7))
    assert_allclose(named.coef_, fit("age + site").coef_)


def test_a_site_may_have_no_complete_case(ppdm, tmp_path):
    files = write_sites(tmp_path, FRAME.assign(chol=FRAME.chol.where((FRAME.hospital > 0) & (ROW % 9 > 0))))
    flags = "--formula", "died ~ chol + sex", "--complete-cases", "-o", tmp_path / "m.h5", "--json"
    done, rows = ppdm("train", *files, *flags), np.count_nonzero((FRAME.hospital > 0) & (ROW % 9 > 0))
    assert (done.json["method"], done.json["rows"]) == ("linear", rows)
    assert f"left out {360 - rows} of 360 rows" in done.stderr and "stands in" not in done.stderr
    assert ppdm("evaluate", tmp_path / "m.h5", *files, "--json").json["rows"] == rows


@pytest.mark.slow
@pytest.mark.parametrize("way", [pytest.param("mpi", marks=pytest.mark.mpi), "broker"])
@pytest.mark.parametrize(
    "flags",
    [
        ("--task", "survival", "--formula", "Surv(days, died) ~ ns(age) + sex * ward", "--weights", "weight"),
        ("--task", "count", "--formula", f"visits ~ {TERMS}", "--exposure", "years"),
    ],
)
def test_ranks_and_a_broker_give_the_fit_of_one_process(flags, way, ppdm, tmp_path, monkeypatch):
    files, train = write_sites(tmp_path, FRAME), ["train", *flags, "--json"]
    expected = ppdm(*train, *files, "-o", tmp_path / "m.h5").json["coefficients"]
    if way == "mpi":
        results = [ppdm(*train, *files, "-o", tmp_path / "m.h5", ranks=3)]
    else:
        if not (MOSQUITTO or os.environ.get("CI")):
            pytest.skip("needs Debian's mosquitto")
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        with Mosquitto(tmp_path) as broker:
            study = Study(tmp_path / "keys")
            results = list(
                map(finish, [study.start(broker, i, *train, file) for i, file in enumerate(files)])
            )
    for done in results:
        assert done.returncode == 0, done.stderr
        assert_allclose(estimates(done.json["coefficients"]), estimates(expected), rtol=1e-7)
