"""`stats --by` against pandas and SciPy on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.study.describing.table_one import GROUP_COUNTS
from tests.jobs.test_stats import save
from tests.report.test_pages import Page


def cohort(rows=150, seed=0, arms=("control", "treated")):
    rng = np.random.default_rng(seed)
    arm = rng.integers(0, len(arms), rows)
    frame = pd.DataFrame(
        {
            "arm": np.array(arms)[arm],
            "age": rng.normal(60 + 2 * arm, 9).round().astype(int),
            "stage": rng.choice(["I", "II", "III"], rows),
            "smoker": (rng.random(rows) < 0.3 + 0.1 * arm).astype(int),
            "died": rng.choice(["no", "yes"], rows),
            "crp": rng.lognormal(arm / 4, 1),
        }
    )
    frame.loc[rng.random(rows) < 0.1, "crp"] = np.nan
    return frame


def check_against_pooled(found, pooled):
    groups = dict(list(pooled.groupby("arm")))
    assert {name: group["rows"] for name, group in found["groups"].items()} == dict(
        pooled.value_counts("arm")
    )
    for name, rows in groups.items():
        columns = found["groups"][name]["columns"]
        assert columns["stage"]["categories"] == dict(rows.value_counts("stage"))
        for column in ("age", "smoker", "crp"):
            values, given = rows[column].dropna(), columns[column]
            assert (given["count"], given["missing"]) == (len(values), len(rows) - len(values))
            assert (given["mean"], given["std"]) == pytest.approx((values.mean(), values.std()), rel=1e-10)
            for share in (0.25, 0.5, 0.75):
                ends = sorted([given["quantiles"][str(share)], values.quantile(share)])
                assert values.between(*ends, inclusive="neither").sum() < 5
                assert not found["exact_quantiles"] or ends[0] == pytest.approx(ends[1], rel=1e-12)
    for column in ("stage", "smoker"):
        expected = stats.chi2_contingency(pd.crosstab(pooled["arm"], pooled[column]))
        assert found["tests"][column]["p_value"] == pytest.approx(expected.pvalue, rel=1e-9)
    samples = [rows["crp"].dropna() for rows in groups.values()]
    expected = stats.ttest_ind(*samples, equal_var=False) if len(groups) == 2 else stats.f_oneway(*samples)
    test = found["tests"]["crp"]
    assert (test["statistic"], test["p_value"]) == pytest.approx(tuple(expected), rel=1e-9)
    pairs = [(a, b) for k, a in enumerate(samples) for b in samples[:k]]
    smd = np.mean([abs(a.mean() - b.mean()) / np.sqrt((a.var() + b.var()) / 2) for a, b in pairs])
    assert found["smd"]["crp"] == pytest.approx(smd, rel=1e-9)


@pytest.mark.parametrize(
    ("arms", "flags"),
    [("ab", []), ("abc", []), ("ab", ["--allow-row-sharing"])],
    ids=["two", "three", "exact"],
)
def test_the_table_is_that_of_the_pooled_rows(tmp_path, ppdm, arms, flags):
    frames = [cohort(seed=site, arms=list(arms)) for site in range(3)]
    found = ppdm("stats", *save(frames, tmp_path), "--by", "arm", "--json", *flags).json
    check_against_pooled(found, pooled := pd.concat(frames))
    assert found["exact_quantiles"] == bool(flags)
    assert found["columns"]["crp"]["std"] == pytest.approx(pooled["crp"].std())
    if len(arms) == 2:
        # Yang and Dalton's form, which leaves out one level.
        p, q = pd.crosstab(pooled["arm"], pooled["stage"], normalize="index").to_numpy()[:, 1:]
        S = (np.diag(p) - np.outer(p, p) + np.diag(q) - np.outer(q, q)) / 2
        assert found["smd"]["stage"] == pytest.approx(np.sqrt((p - q) @ np.linalg.solve(S, p - q)))


def test_small_cells_never_enter_a_sum(tmp_path, ppdm, monkeypatch):
    frames = [cohort(seed=site, arms=["a", "b", "c"]).assign(allergy=0) for site in range(3)]
    for frame in frames:
        for arm in "bc":
            frame.loc[frame.index[frame["arm"] == arm][:6], ["stage", "allergy"]] = "IV", 1
    frames[1].loc[frames[1].index[frames[1]["arm"] == "a"][:2], ["stage", "allergy"]] = "IV", 1
    frames[2].loc[[0, 1, 2], "arm"] = "rare", None, "rare"
    summed, inner = [], Federation.sum_counts

    async def watched(fed, release, values):
        total = await inner(fed, release, values)
        summed.extend(total.ravel().tolist() if release == GROUP_COUNTS else [])
        return total

    monkeypatch.setattr(Federation, "sum_counts", watched)
    done = ppdm("stats", *save(frames, tmp_path), "--by", "arm", "--label", "died", "--json")
    found, pooled = done.json, pd.concat(frames).query("arm in ('a', 'b', 'c')")
    assert summed and not {1, 2, 3, 4} & set(summed)
    assert found["rows"] == len(pooled) and "2 rows with 'rare'" in done.stderr
    ((title, levels),) = found["merged"]["stage"].items()
    assert "IV" in levels and len(levels) == 2
    for arm, group in found["groups"].items():
        rows = pooled[pooled["arm"] == arm]
        assert group["columns"]["stage"]["categories"][title] == rows["stage"].isin(levels).sum()
        assert group["classes"] == dict(rows.value_counts("died"))
    # One other group is withheld too, or the total would give the first away.
    means = [group["columns"]["allergy"]["mean"] for group in found["groups"].values()]
    assert means[0] is None and means.count(None) == 2 and found["smd"]["allergy"] is None


def test_the_page_and_the_csv_show_the_same_table_and_text_stays_text(tmp_path, ppdm):
    frames = [cohort(seed=site, arms=["<b>", "=1+1"]).rename(columns={"age": "@age"}) for site in range(2)]
    frames[0].loc[0, "stage"] = "V"
    files, pooled = save(frames, tmp_path), pd.concat(frames)
    for name in ("table.html", "table.csv", "table.csv"):
        assert not ppdm("stats", *files, "--by", "arm", "-o", tmp_path / name, "--quiet").stdout
    table = pd.read_csv(tmp_path / "table.csv", dtype=str).set_index(["variable", "figure"])
    assert list(table) == ["All", "arm = <b>", "arm = =1+1", "SMD", "p", "Test"]
    assert (
        table.loc[("'@age", "mean (SD)"), "All"]
        == f"{pooled['@age'].mean():.1f} ({pooled['@age'].std():.1f})"
    )
    assert table.loc[("smoker", "1"), "All"] == f"{pooled['smoker'].sum()} ({pooled['smoker'].mean():.1%})"
    assert f"{pooled['stage'].mode()[0]}, with rarer values" in table.loc["stage"].index
    page = Page((tmp_path / "table.html").read_text(encoding="utf-8"))
    assert set(table.stack().dropna()) < set(page.within("table-one", "td"))
    assert "is also an input" in ppdm("stats", *files, "-o", files[0], check=False).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--by arms", "no column 'arms'"),
        ("--by crp", "too many different values"),
        ("--by age --label died", "too many different values"),
        ("--by arm --where arm==control", "needs two values"),
        ("--by arm -o table.xlsx", "must end in .html or .csv"),
    ],
)
def test_what_cannot_be_tabulated_is_refused(tmp_path, ppdm, flags, cause):
    done = ppdm(
        "stats", *save([cohort(60, site) for site in range(2)], tmp_path), *flags.split(), check=False
    )
    assert done.returncode == 2 and cause in done.stderr
