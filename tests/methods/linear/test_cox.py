"""Cox's model against lifelines and against sums over each risk set."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ppdm_mpi import CoxRegressor, InputError, load
from ppdm_mpi.methods.linear.cox import Cox
from ppdm_mpi.numerics.symmetric import unpacked
from tests.cohorts import SURVIVAL, cohort, estimates, write_sites

pytestmark = pytest.mark.filterwarnings("ignore::ppdm_mpi.PpdmWarning")
FEATURES = ["age", "sex", "ward"]


def by_lifelines(frame, time="days", event="died", **more):
    from lifelines import CoxPHFitter

    options = {"precision": 1e-12, "r_precision": 1e-15, "step_size": 0.5}
    fit = CoxPHFitter().fit(frame, time, event, strata=["hospital"], fit_options=options, **more)
    return np.column_stack([fit.params_, fit.standard_errors_])


def test_the_sums_are_those_over_each_risk_set():
    frame = cohort(60)
    Z, t, died, w = (frame[c].to_numpy() for c in (["age", "chol"], "days", "died", "weight"))
    B, g = np.array([[0.03], [-0.01]]), np.sqrt(t)
    loss, trend, rows, hessians = -(w * died) @ Z @ B[:, 0], 0, -(w * died)[:, None] * Z, np.zeros((3, 2, 2))
    for time in np.unique(t[died == 1]):
        tied = (t == time) & (died == 1)
        trend += np.sqrt(time) * w[tied] @ Z[tied]
        for gone in np.arange(tied.sum()) / tied.sum():
            risks, weight = w * np.exp(Z @ B[:, 0]) * ((t >= time) - gone * tied), w[tied].mean()
            mean = risks @ Z / risks.sum()
            loss, trend = loss + weight * np.log(risks.sum()), trend - np.sqrt(time) * weight * mean
            rows += weight * (risks / risks.sum())[:, None] * (Z - mean) + np.outer(
                w * tied / tied.sum(), mean
            )
            hessians += np.multiply.outer(
                weight * np.sqrt(time) ** np.arange(3), np.cov(Z.T, ddof=0, aweights=risks)
            )

    own = Cox(Z, np.where(died, t, -t), w, np.zeros((60, 1)))
    for found, expected in zip(own.derivatives(B), (loss, rows.sum(axis=0), hessians[0]), strict=True):
        assert_allclose(found, expected)
    assert_allclose(own.gradients(B, np.arange(60), 60), rows, atol=1e-9)
    score, *packed = np.split(own.trends(B, g), [2, 5])
    assert_allclose([score, *np.vstack(list(map(unpacked, packed)))], [trend, *np.vstack(hessians[1:])])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*weights are not integers")
@pytest.mark.parametrize("more", [{}, {"weights": "weight"}, {"group": "patient"}])
def test_estimates_and_errors_equal_lifelines(more):
    frame = cohort().assign(patient=lambda f: f.hospital * 1000 + f.index // 9)
    if "group" in more:  # the robust errors of lifelines make no allowance for ties
        frame["days"] += np.linspace(0, 0.5, len(frame))
    X = frame[[*FEATURES, *more.values()]]
    model = CoxRegressor(**more).fit(X, frame[["days", "died"]], frame.hospital)
    pooled = pd.get_dummies(X, drop_first=True).join(frame[["days", "died", "hospital"]])
    flags = {{"weights": "weights_col", "group": "cluster_col"}[key]: name for key, name in more.items()}
    assert_allclose(estimates(model.coefficients_), by_lifelines(pooled, **flags), rtol=1e-6)


def test_the_lung_institutions_all_take_part(ppdm, shared_data, tmp_path):
    files = sorted((shared_data / "survival" / "lung").glob("*.csv"))
    flags = "--task", "survival", "--formula", "Surv(time, status) ~ age + sex + ph.ecog", "--complete-cases"
    found = ppdm("train", *files, *flags, "-o", tmp_path / "m.h5", "--json").json
    assert (found["sites"], found["rows"], found["events"]) == (18, 226, 163)
    expected = [[0.009561, 0.010292], [-0.547355, 0.181845], [0.597253, 0.137823]]
    assert_allclose(estimates(found["coefficients"]), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--allow-row-sharing"]])
def test_breast_cancer_with_all_its_columns_equals_lifelines(ppdm, shared_data, tmp_path, flags):
    files = sorted((shared_data / "survival" / "brca").glob("train-*.csv"))
    pooled = pd.concat([pd.read_csv(file).assign(hospital=site) for site, file in enumerate(files)])
    found = ppdm("train", *files, *SURVIVAL, *flags, "-o", tmp_path / "m.h5", "--json").json
    repeats = {name for name in pooled if name.startswith(("primary_diagnosis", "tumor_stage_stage i"))}
    assert set(found["aliased"]) >= repeats - {"tumor_stage_stage i"}
    # These two repeat others in all rows but one.
    assert {"race_white", "synchronous_malignancy_Not Reported"}.isdisjoint(found["coefficients"])
    # The limits also leave out a code that has too few zeros.
    assert len(found["coefficients"]) == 29 + len(flags)
    expected = by_lifelines(
        pooled[[*found["coefficients"], "days", "died", "hospital"]].reset_index(drop=True)
    )
    assert_allclose(estimates(found["coefficients"]), expected, atol=1e-5)
    assert ppdm("validate", *files, *SURVIVAL, *flags, "--json").json["concordance"] > 0.65


def test_hazards_that_cross_are_found_and_survival_is_the_true_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=1500), "arm": np.arange(1500) % 2})
    event = rng.exponential(np.exp(-0.7 * X.dose))

    def fit(times):
        return CoxRegressor().fit(X, np.column_stack([times.clip(max=3), times < 3]), sites=3)

    model = fit(event)
    assert model.summary_["proportional_hazards"]["p_value"] > 0.05
    truth = np.exp(-np.outer(np.exp(0.7 * X.dose), [0, 0.3, 1, 2.9]))
    assert np.abs(model.predict_survival(X, [0, 0.3, 1, 2.9]) - truth).max() < 0.05
    assert model.summary_["baseline"]["horizon"] == pytest.approx(3, rel=0.3)
    tests = fit(event ** (1 + X.arm.to_numpy() / 2)).summary_["proportional_hazards"]["terms"]
    assert tests["arm"]["p_value"] < 1e-4 < tests["dose"]["p_value"]


def test_a_model_goes_through_every_command(ppdm, tmp_path):
    frame, model, results = cohort(240), tmp_path / "m.h5", tmp_path / "r.json"
    frame.loc[:11, "hospital"], frame.loc[1:11, "died"] = 3, 0
    files = write_sites(tmp_path, frame.assign(town=frame.hospital % 2), "days", "died", "town", *FEATURES)
    trained = ppdm("train", *files, *SURVIVAL, "-o", model)
    assert "hazard ratio" in trained.stdout and "the same in all rows of each site: 'town'" in trained.stderr
    inspected = json.loads(ppdm("inspect", model, "--json").stdout, parse_constant=pytest.fail)
    assert [site["together"] is None for site in inspected["site_accuracy"]] == [False] * 3 + [True]

    predicted = ppdm("predict", model, files[0], "--at", 10, "--at", 99.5)
    table = pd.read_csv(io.StringIO(predicted.stdout))
    assert list(table) == ["risk", "survival_10", "survival_99.5", "unfamiliar"]
    assert "survival up to 99.5 assumes" in predicted.stderr
    rows, loaded = pd.read_csv(files[0]), load(model)
    assert_allclose(loaded.predict_survival(rows, [10, 99.5]), table.iloc[:, 1:3], atol=1e-5)
    assert "from 0 up" in ppdm("predict", model, files[0], "--at", -1, check=False).stderr
    evaluated = ppdm("evaluate", model, files[0], "--json").json
    assert evaluated["concordance"] == pytest.approx(loaded.score(rows, rows[["days", "died"]]))

    validated = ppdm("validate", *files, *SURVIVAL, "--folds", 3, "--by", "sex", "-o", results, "--json").json
    figures = validated["concordance"], inspected["validation"]["concordance"]
    assert figures == pytest.approx([0.63] * 2, abs=0.04) and len(validated["subgroups"]) == 2
    ppdm("report", model, "--results", results, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(words in page for words in ("Hazard ratios", "Predicted survival", "proportional hazards p"))


def test_the_estimator_takes_times_and_events_in_the_usual_forms():
    frame = cohort(120)
    X, died = frame[["age", "chol"]], frame.died == 1
    expected = CoxRegressor().fit(X.to_numpy(), frame[["days", "died"]].to_numpy()).predict(X.to_numpy())
    assert_allclose(CoxRegressor().fit(X, np.rec.fromarrays([died, frame.days])).predict(X), expected)
    assert_allclose(CoxRegressor(time="days").fit(X.join(frame.days), died).predict(X), expected)
    assert CoxRegressor(drop=-1).fit(X, frame[["days", "died"]]).terms_ == ["age"]
    with pytest.raises(InputError, match="y must have two columns"):
        CoxRegressor().fit(X, died)
    with pytest.raises(InputError, match="separation: 'lucky=True'"):
        CoxRegressor().fit(X.assign(lucky=~died & (frame.index < 60)), frame[["days", "died"]], sites=3)
