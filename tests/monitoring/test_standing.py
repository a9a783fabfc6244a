import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import CollaborativeDictionary, api
from ppdm_mpi.monitoring.alarms import series
from tests.plants import plant, shifted

LATER = plant(1200, start=1200)
#: Heat is high from row 100 to row 899, and flow has a fault meanwhile.
SHIFTED = shifted(shifted(LATER, slice(100, 900), heat=9), slice(600, 630), flow=-4)


@pytest.fixture(scope="module")
def model():
    return CollaborativeDictionary(atoms=1, compare=False, time="time").fit(plant(1200))


def test_a_shift_is_one_event_until_it_returns_and_a_fault_shows_through(model):
    scores = model.monitor(SHIFTED)
    assert scores.alarm[100:250].all() and scores.alarm[600:630].all()
    assert scores.alarm[np.r_[300:600, 650:1200]].mean() < 0.03
    assert (scores.standing[300:900] == [False, False, True, False]).all() and not scores.standing[950:].any()
    shift, fault = sorted(model.events(SHIFTED), key=lambda event: -event["alarms"])[:2]
    assert (shift["start_row"], shift["standing"], shift["open"]) == (100, True, False)
    assert 899 <= shift["end_row"] < 950 and shift["blame"][0]["variable"] == "heat"
    assert fault["start_row"] == 600 and not fault["standing"]
    assert "heat" not in [cause["variable"] for cause in fault["blame"]]
    assert scores.event[100:900].all() and scores.event[880] == shift["event"]
    np.testing.assert_allclose(scores.log_density, model.score_samples(SHIFTED))


@pytest.mark.parametrize("shifts", [{"flow": 2}, {"speed": 200, "heat": -30}, {"wear": 2000}])
def test_the_shifted_columns_and_no_others_stand(model, shifts):
    scores = model.monitor(shifted(LATER, slice(113, None), **shifts))
    assert scores.alarm[350:].mean() < 0.04 and scores.event[350:].all()
    assert scores.standing[-1].sum() == len(shifts) and not model.monitor(LATER).standing.any()


def test_noise_and_a_stuck_sensor_are_no_shift(model):
    noisy = LATER.assign(heat=LATER.heat + 9 * np.random.default_rng(0).normal(size=1200))
    for rows in (noisy, LATER.assign(heat=90.0)):
        assert model.monitor(rows).alarm[400:].mean() > 0.95


def test_a_standing_event_does_not_count_as_catching_a_fault(model):
    found = model.evaluate(SHIFTED, np.isin(np.arange(1200), np.r_[600:630, 800:803]))
    assert (found["faults"], found["faults_caught"]) == (2, 1)


def test_batches_and_restarts_change_nothing_and_an_update_accepts_the_shift(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")

    def score(rows, name, **choices):
        rows.to_csv("new.csv", index=False)
        scored = api.score_file("model", "new.csv", 0, f"{name}.csv", events=f"{name}.log", **choices)
        return scored, pd.read_csv(f"{name}.csv"), pd.read_csv(f"{name}.log")

    for stop in (7, 180, 281, 610, 700):
        scored, rows, events = score(SHIFTED[:stop], "parts", state="state.h5")
    _, whole_rows, whole_events = score(SHIFTED[:700], "whole")
    pd.testing.assert_frame_equal(rows, whole_rows)
    pd.testing.assert_frame_equal(events, whole_events)
    assert scored.standing == ["heat"] == [rows.standing[699]]
    assert events[events.standing == 1][["end_row", "open"]].to_numpy().tolist() == [[699, 1]]

    SHIFTED[100:600].to_csv("normal.csv", index=False)
    api.update_site("model", "normal.csv", 0)
    scored, rows, events = score(SHIFTED[:900], "parts", state="state.h5")
    assert not scored.standing and rows.alarm[700:].mean() < 0.05
    assert events[events.standing == 1][["end_row", "open"]].to_numpy().tolist() == [[699, 0]]


def test_settling_forgives_a_share_of_a_sustained_level_for_a_while():
    levels = np.random.default_rng(0).exponential(4, 600) + 500 * (np.arange(600) // 50 == 2)
    padded = np.append(np.zeros(300), levels)
    lowest = np.array([padded[max(t - 24, 0) : t + 1].min() for t in range(900)])
    forgiven = np.array([min(0.01 * lowest[t - 199 : t + 1].max(), 10) for t in range(300, 900)])
    settling = series.Settling()
    found = np.concatenate(
        [settling(part, np.zeros(len(part), bool)) for part in np.split(levels, [1, 110, 320])]
    )
    np.testing.assert_allclose(found, np.maximum(levels - forgiven, np.minimum(levels, 1)))


def test_a_mild_plateau_is_forgiven_after_its_start_and_a_fault_inside_it_is_not():
    levels, restarts = np.r_[np.ones(20), np.full(200, 5.5)], np.arange(220) == 200
    levels[150] = 30
    plateau = series.Plateau(4.0)
    parts = zip(*(np.split(each, [1, 45, 190]) for each in (levels, restarts)), strict=True)
    found = np.concatenate([plateau(*part) for part in parts])
    assert found[[0, 20, 45, 100, 150, 200]].tolist() == [1, 5.5, 4.5, 4, 28, 5.5]
