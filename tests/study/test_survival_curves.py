"""`stats --task survival` against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from tests.jobs.test_stats import save
from tests.report.test_pages import Page

SURVIVAL = ["--task", "survival", "--time", "days", "--label", "died"]


def followed(rows=120, seed=0, arms=2, unit=1.0):
    rng = np.random.default_rng(seed)
    arm = rng.integers(0, arms, rows)
    death, leaving = rng.exponential((300 + 60 * seed) / (1 + arm / 2)), rng.exponential(500, rows)
    days = np.ceil(np.minimum(death, leaving) / unit) * unit
    return pd.DataFrame(
        {"arm": arm, "age": rng.normal(60, 9, rows), "days": days, "died": 1 * (death < leaving)}
    )


def check_against_pooled(found, frames, by="arm", time="days", event="died", died=1):
    pooled = pd.concat(frames, keys=range(len(frames)))
    happened, sites = (pooled[event] == died).to_numpy(int), pooled.index.get_level_values(0)
    statistic, p_value = survdiff(pooled[time].to_numpy(), happened, pooled[by].to_numpy(), strata=sites)
    assert (found["log_rank"]["statistic"], found["log_rank"]["p_value"]) == pytest.approx(
        (statistic, p_value)
    )
    for level, rows in pooled.groupby(by):
        curve, exact = found["curves"][f"{level:g}"], SurvfuncRight(rows[time], rows[event] == died)
        at_risk = np.array([len(rows), *((rows[time] > t).sum() for t in curve["time"][1:])])
        known = np.array(curve["at_risk_is_exact"])
        assert (np.abs(curve["at_risk"] - at_risk) <= 8 * ~known).all()
        assert not {1, 2, 3, 4} & set(-np.diff((at_risk + np.cumsum(curve["events"]))[known]))
        assert len(curve["time"]) > 2 and not {1, 2, 3, 4} & set(curve["events"])
        at = exact.surv_times.searchsorted(curve["time"], "right")
        expected, errors = np.r_[1, exact.surv_prob][at], np.r_[0, np.nan_to_num(exact.surv_prob_se)][at]
        assert (np.abs(curve["survival"] - expected) <= errors).all()
        assert (curve["lower"] <= expected).all() and (expected <= curve["upper"]).all()
        np.testing.assert_allclose(np.subtract(curve["upper"], curve["lower"]) / 3.92, errors, rtol=0.2)


@pytest.mark.parametrize(("rows", "arms", "unit"), [(120, 2, 1), (200, 3, 7), (5000, 2, 150)])
def test_curves_and_the_test_are_those_of_the_pooled_rows(tmp_path, ppdm, rows, arms, unit):
    frames = [followed(rows, site, arms, unit) for site in range(3)]
    check_against_pooled(
        ppdm("stats", *save(frames, tmp_path), *SURVIVAL, "--by", "arm", "--json").json, frames
    )


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.parametrize(
    ("files", "by", "time", "event", "died"),
    [("lung/site-*", "sex", "time", "status", 2), ("brca/train-*", "race_white", "days", "died", 1)],
)
def test_on_real_cohorts_under_mpiexec(shared_data, ppdm, files, by, time, event, died):
    paths = sorted((shared_data / "survival").glob(files))
    flags = ["--task", "survival", "--time", time, "--label", event, "--by", by, "--json"]
    found = ppdm("stats", *paths, *flags, ranks=2).json
    check_against_pooled(found, list(map(pd.read_csv, paths)), by, time, event, died)


@pytest.mark.parametrize("end_of_study", [400, 2000])
def test_a_few_censored_rows_are_not_counted_apart_and_do_not_bend_the_curve(tmp_path, ppdm, end_of_study):
    frames = [followed(seed=site) for site in range(3)]
    for frame in frames:
        frame["died"] = 1 * ((frame.index % 12 > 0) & (frame["days"] < end_of_study))
        frame["days"] = frame["days"].clip(upper=end_of_study)
    found = ppdm("stats", *save(frames, tmp_path), *SURVIVAL, "--by", "arm", "--json").json
    check_against_pooled(found, frames)
    assert not any(all(curve["at_risk_is_exact"]) for curve in found["curves"].values())


def test_a_group_with_few_censored_rows_has_a_curve_that_does_not_count_them(tmp_path, ppdm):
    frames = [followed(seed=site, arms=3) for site in range(3)]
    for frame in frames:
        frame.loc[frame["arm"] == 2, "died"] = 1
        frame.loc[(frame["arm"] == 2).idxmax(), "died"] = 0
    found = ppdm("stats", *save(frames, tmp_path), *SURVIVAL, "--by", "arm", "--json").json
    check_against_pooled(found, frames)
    counts, curve = [each["all_events"] for each in found["curves"].values()], found["curves"]["2"]
    assert counts[2] is None and counts.count(None) == 2 and curve["at_risk"][0] - sum(curve["events"]) >= 5


def test_a_group_with_few_events_has_no_curve_and_nor_has_one_other(tmp_path, ppdm):
    frames = [followed(seed=site, arms=3) for site in range(3)]
    for frame in frames:
        frame.loc[frame.index[frame["arm"] == 2][1:], "died"] = 0
    files = save(frames, tmp_path)
    found = ppdm("stats", *files, *SURVIVAL, "--by", "arm", "--json", "-o", tmp_path / "km.html").json
    assert found["curves"]["2"] is None and list(found["curves"].values()).count(None) == 2
    page = Page((tmp_path / "km.html").read_text(encoding="utf-8"))
    assert page.says("curves", f"χ²(2)={found['log_rank']['statistic']:.2f}") and "polygon" in page.tags
    alone = ppdm("stats", *files, *SURVIVAL, "--json").json
    assert (list(alone["curves"]), alone["log_rank"]) == (["all"], None)


def test_groups_that_never_meet_at_a_site_have_no_test(tmp_path, ppdm):
    files = save([followed(seed=site).assign(arm=site % 2) for site in range(4)], tmp_path)
    assert "There is no log-rank test" in ppdm("stats", *files, *SURVIVAL, "--by", "arm").stdout
