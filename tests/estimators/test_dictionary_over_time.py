import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import CollaborativeDictionary, InputError, PpdmWarning, load
from tests.plants import SENSORS, plant, shifted

LATER = plant(600, start=500)


def fitted(**settings):
    frame = pd.concat([plant(500, seed) for seed in range(3)])
    return CollaborativeDictionary(atoms=1, compare=False, **settings).fit(
        frame, sites=np.arange(1500) // 500
    )


@pytest.fixture(scope="module")
def model():
    return fitted(time="time")


def test_drift_floods_a_model_without_order_and_not_one_with_it(model):
    with pytest.warns(PpdmWarning) as caught:
        plain = fitted()
    assert any("looks like a time" in str(warning.message) for warning in caught)
    assert plain.monitor(LATER, 0).alarm.mean() > 0.3
    assert 0.002 < model.monitor(plant(1500, start=500), 0).alarm.mean() < 0.03


@pytest.mark.parametrize(("sensor", "shift"), [("heat", 8), ("flow", -7), ("wear", 3)])
def test_a_sharp_fault_of_one_row_alarms_and_is_blamed(model, sensor, shift):
    scores = model.monitor(shifted(LATER, [300], **{sensor: shift}), 0)
    assert scores.alarm[300] and model.variables_[scores.blame[300].argmax()] == sensor
    assert not scores.alarm[313:320].any()


def test_a_faint_lasting_fault_is_caught_by_the_trend(model):
    assert model.monitor(shifted(LATER, slice(200, 400), heat=2.5), 0).alarm[210:400].mean() > 0.6


def test_an_event_names_its_times_and_each_variable_s_value_and_expected_value(model):
    faulty = shifted(LATER, slice(200, 240), heat=-9, speed=90)
    (event,) = [event for event in model.events(faulty, 0) if event["alarms"] > 20]
    assert (
        event["start"] == faulty.time[200]
        and 239 <= event["end_row"] <= 241
        and 200 <= event["peak_row"] < 240
    )
    causes = {cause["variable"]: cause for cause in event["blame"]}
    assert {name: cause["direction"] for name, cause in causes.items()} == {"heat": "low", "speed": "high"}
    for name, shift in (("heat", -9), ("speed", 90)):
        assert causes[name]["value"] in faulty[name][200:240].tolist()
        assert causes[name]["value"] - causes[name]["expected"] == pytest.approx(shift, rel=0.35)


def test_a_gap_in_time_starts_afresh(model):
    before, after = shifted(LATER[:100], slice(90, 100), heat=20), plant(100, start=900)
    joined, alone = model.monitor(pd.concat([before, after]), 0), model.monitor(after, 0)
    assert joined.event[99] and not joined.event[100]
    np.testing.assert_allclose(joined.score[100:], alone.score)
    with pytest.warns(PpdmWarning, match="no time column"):
        assert model.monitor(pd.concat([before, after])[SENSORS], 0).alarm[100]


def test_a_stream_gives_the_scores_of_the_whole(model):
    faulty = shifted(LATER[:30], slice(10, 20), heat=9)
    found = [scores.score[0] for scores in model.stream((faulty[i : i + 1] for i in range(30)), 1)]
    np.testing.assert_allclose(found, model.monitor(faulty, 1).score, atol=1e-9)


def test_evaluation_agrees_with_the_alarms(model):
    faulty, y = shifted(LATER, slice(200, 260), heat=6), (np.arange(600) >= 200) & (np.arange(600) < 260)
    found, alarm = model.evaluate(faulty, y, 0), model.monitor(faulty, 0).alarm
    assert found["false_alarm_rate"] == alarm[~y].mean() and found["f1"] > 0.8 and found["faults_caught"] == 1
    with pytest.raises(InputError, match="use 0 for normal rows"):
        model.evaluate(faulty, np.where(y, -1, 1), 0)


@pytest.mark.parametrize("settings", [{"time": "time"}, {"drop": ["time", "wear"]}])
def test_an_update_learns_a_new_normal_and_still_finds_faults(settings, tmp_path):
    fitted(**settings).save(tmp_path)
    model, warm = load(tmp_path), shifted(plant(900, start=500), slice(None), heat=6)
    assert model.monitor(warm[400:], 0).alarm.mean() > 0.8
    model.update(warm[:400], 0).save(tmp_path)
    scores = load(tmp_path).monitor(shifted(warm[400:], slice(480, 500), flow=5), 0)
    assert scores.alarm[:480].mean() < 0.04 and scores.alarm[480:].all()
    assert (
        model.monitor(LATER[:200], 0).alarm.mean() < 0.05 and model.monitor(warm[:500], 1).alarm.mean() > 0.8
    )


def test_one_table_is_split_into_stretches_and_the_verdict_rests_on_later_rows():
    frame = plant(600)[SENSORS]
    model = CollaborativeDictionary(atoms=1, ordered=True).fit(frame, sites=2)
    assert model._held[1][1].monitor.habits.mean[3] == pytest.approx(frame.wear[300:].mean())
    # Only the partner has seen the regime that this site enters in its last quarter.
    own, partner = shifted(frame[:400], slice(300, 400), heat=30), shifted(frame[:400], slice(None), heat=30)
    model = CollaborativeDictionary(atoms=2, ordered=True).fit(pd.concat([own, partner]), sites=2)
    assert model.comparisons_[0].verdict == "together" and model.comparisons_[0].alone < -100


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times,
        lambda times: times.dt.tz_localize("Europe/Oslo"),
        lambda times: times.dt.strftime("%d.%m.%Y %H:%M"),
        lambda times: times.dt.strftime("%m/%d/%Y %I:%M:%S %p"),
        lambda times: (times - times[0]).dt.total_seconds() + 0.5,
    ],
)
def test_times_are_read_in_their_usual_forms(spell):
    frame = plant(100, start=1400)
    frame["time"] = spell(pd.to_datetime(frame.time))
    model = CollaborativeDictionary(atoms=1, compare=False, time=-1).fit(frame)
    assert model.variables_ == SENSORS and model._held[0][1].monitor.longest_interval == 300


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (LATER.assign(time=[*LATER.time[:-1], "soon"]), "row 599 .*'soon'"),
        (LATER[SENSORS], "no column 'time'"),
    ],
)
def test_bad_times_are_refused(frame, cause):
    with pytest.raises(InputError, match=cause):
        CollaborativeDictionary(time="time").fit(frame)


@pytest.mark.filterwarnings("ignore:.*short history", "ignore:.*empty at some sites")
def test_tiny_sites_absent_sensors_and_categories_work_in_time_order():
    def with_mode(frame):
        return frame.assign(mode=np.where(frame.speed > 1000, "fast", "slow"))

    frame = with_mode(plant(304))
    frame.loc[200:, "heat"] = np.nan
    model = CollaborativeDictionary(atoms=1, time="time")
    model.fit(frame, sites=np.repeat([0, 1, 2, 3], [200, 100, 3, 1])).update(frame[:2], 3)
    later = with_mode(LATER[:100]).assign(heat=np.nan)
    assert not model.monitor(later, 1).sensors.any()
    assert all(np.isfinite(model.monitor(later, site).score).all() for site in range(4))
    later.loc[20:, "mode"] = None
    causes = {cause["variable"]: cause for cause in model.events(later, 0)[0]["blame"]}
    assert causes["heat"]["direction"] == causes["mode"]["direction"] == "dead"
    assert causes["mode"]["value"] is None and causes["mode"]["expected"] in ("fast", "slow")
