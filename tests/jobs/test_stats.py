import statistics

import numpy as np
import pandas as pd
import pytest

from tests.data.forms import sample


def save(frames, folder):
    for site, frame in enumerate(frames):
        frame.to_csv(folder / f"{site}.csv", index=False)
    return [folder / f"{site}.csv" for site in range(len(frames))]


@pytest.mark.parametrize("ranks", [None, pytest.param(3, marks=pytest.mark.mpi)])
def test_columns_of_any_magnitude_are_right_in_one_run(tmp_path, ppdm, ranks):
    rng = np.random.default_rng(0)
    frames = [
        sample(n, n).assign(
            tiny=rng.normal(1e-6, 1e-7, n), large=rng.normal(1e9, 1e8, n), time=1.7e9 + rng.uniform(-1, 1, n)
        )
        for n in (9, 50, 200, 31, 77)
    ]
    found = ppdm("stats", *save(frames, tmp_path), "--label", "outcome", "--json", ranks=ranks).json
    pooled = pd.concat(frames)
    assert (found["sites"], found["rows"]) == (5, 367)
    assert found["classes"] == pooled.pop("outcome").value_counts().to_dict()
    wards = pooled.pop("ward").value_counts().to_dict()
    assert found["columns"].pop("ward") == {"count": 362, "missing": 5, "categories": wards}
    assert list(found["columns"]) == list(pooled)
    for name, column in pooled.items():
        values = column.dropna().tolist()
        exact = {"count": len(values), "mean": statistics.mean(values), "std": statistics.pstdev(values)}
        quantiles = found["columns"][name].pop("quantiles")
        exact["missing"] = 367 - len(values)
        assert found["columns"][name] == pytest.approx(exact, rel=1e-12, abs=0)
        assert list(quantiles) == ["0.05", "0.25", "0.5", "0.75", "0.95"]
        for share, value in quantiles.items():
            below, up_to = np.mean(np.less(values, value)), np.mean(np.less_equal(values, value))
            assert below - 0.025 < float(share) < up_to + 0.025


def test_statistics_of_too_few_rows_are_withheld(tmp_path, ppdm):
    frames = [sample(seed=site).assign(dose=[7.25, *[None] * 39]) for site in range(3)]
    frames[0].loc[0, "ward"] = "leprosy"
    files = save(frames, tmp_path)
    dose = ppdm("stats", *files, "--json").json["columns"]["dose"]
    assert set(dose.pop("quantiles").values()) == {None}
    assert dose == {"count": 3, "missing": 117, "mean": None, "std": None}
    fewer = ("stats", *files, "--json", "--min-rows", 3)
    assert ppdm(*fewer).json["columns"]["dose"]["mean"] is None
    assert ppdm(*fewer, "--allow-row-sharing").json["columns"]["dose"]["mean"] == 7.25
    text = ppdm("stats", *files).stdout
    assert "withheld" in text and "disclosed" in text
    assert "7.25" not in text and "leprosy" not in text
    columns = ppdm("stats", *files, "--json", "--min-rows", 500, "--allow-row-sharing").json["columns"]
    assert not any(column.get("mean") or column.get("categories") for column in columns.values())


def test_quantiles_of_whole_numbers_are_whole_and_thin_tails_are_withheld(tmp_path, ppdm):
    frame = pd.DataFrame({"grade": np.arange(90) % 3 + 1, "wild": [1e9, *range(89)], "same": 0.1, "y": 1})
    files = save([frame[site::3] for site in range(3)], tmp_path)
    found = ppdm("stats", *files, "--json", "--accept", "wild").json["columns"]
    assert list(found["grade"]["quantiles"].values()) == [None, 1, 2, 3, None]
    assert found["wild"]["quantiles"]["0.5"] == pytest.approx(44.5, abs=3)
    assert found["same"]["quantiles"]["0.5"] == 0.1


def test_files_without_a_label(tmp_path, ppdm):
    files = save([sample(seed=site)[["weight", "dose"]] for site in range(3)], tmp_path)
    assert "looks continuous" in ppdm("stats", *files, check=False).stderr
    found = ppdm("stats", *files, "--no-label", "--json").json
    assert (found["classes"], list(found["columns"])) == ({}, ["weight", "dose"])
