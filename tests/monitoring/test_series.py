"""Signals, events and figures over time, each against a loop that shares no code with the product."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdm_mpi.monitoring.alarms import series
from ppdm_mpi.monitoring.alarms.clock import Clock, longest_interval
from ppdm_mpi.monitoring.alarms.detection import detection_figures
from ppdm_mpi.monitoring.alarms.events import EventFinder, Rows
from ppdm_mpi.monitoring.alarms.habits import Habits
from ppdm_mpi.monitoring.alarms.monitor import Scores, Watch
from ppdm_mpi.monitoring.alarms.runs import running_maxima
from ppdm_mpi.monitoring.alarms.trace import MOST_POINTS, Trace
from tests.mixtures import fit
from tests.plants import SENSORS, plant, shifted

seeds = st.integers(0, 9999)
cuts = st.lists(st.integers(1, 199), max_size=12, unique=True).map(lambda at: [0, *sorted(at), 200])


@cache
def monitor():
    return fit([plant(400)[SENSORS].to_numpy()], 1, ordered=True)[1][0].monitor


def first_only(rows):
    return np.arange(rows) == 0


@given(seeds)
def test_signals_equal_their_definition(seed):
    rng = np.random.default_rng(seed)
    X, levels = rng.standard_t(1, (40, 3)), rng.exponential(size=40)
    X[rng.random(X.shape) < 0.2] = np.nan
    restarts, usual = first_only(40) | (rng.random(40) < 0.1), np.array([2.0, 0.5, 0.0])
    found = series.signals(levels, series.relative_squares(series.Steps(3)(X, restarts), usual), restarts)
    for t in range(40):
        if restarts[t]:
            recent = [2.0] * 12
        squares = [] if restarts[t] else [(X[t, j] - X[t - 1, j]) ** 2 / usual[j] for j in (0, 1)]
        step = np.mean([square for square in squares if not np.isnan(square)] or [1.0])
        recent = [*recent[1:], levels[t] + min(step, 25)]
        assert found[:, t] == pytest.approx([levels[t], step, np.average(recent, weights=range(1, 13))])


def naive_events(alarm, lasting, restarts):
    numbers, spans, is_open = [], [], False
    for t in range(len(alarm)):
        if restarts[t]:
            since, is_open = t, False
        is_open = is_open and t - spans[-1][1] <= 30
        recent = [row for row in range(max(t - 4, since), t + 1) if alarm[row]]
        if alarm[t] and is_open:
            spans[-1][1:] = t, spans[-1][2] + 1
        elif alarm[t] and (len(recent) >= 3 or lasting[t]):
            spans.append([recent[0], t, len(recent)])
            is_open = True
        numbers.append(len(spans) * is_open)
    return numbers, spans


@given(seeds, cuts, st.sampled_from([0.03, 0.1, 0.5]), st.sampled_from([0.0, 0.05]))
def test_events_follow_their_rule_however_the_rows_are_cut(seed, cuts, rate, gaps):
    rng = np.random.default_rng(seed)
    alarm, lasting, score = rng.random(200) < rate, rng.random(200) < 0.3, rng.random(200)
    restarts, X = first_only(200) | (rng.random(200) < gaps), plant(200)[SENSORS].to_numpy()
    rows = Rows(
        X, X, restarts, alarm, lasting, ~alarm, score, rng.random(X.shape), np.zeros(X.shape, int), X[:, 0]
    )
    finder = EventFinder(monitor().mixture, np.zeros(4, bool))
    numbers = np.concatenate([finder.feed(Rows(*(part[a:b] for part in rows))) for a, b in pairwise(cuts)])
    finder.close()
    wanted, spans = naive_events(alarm, lasting, restarts)
    assert numbers.tolist() == wanted
    assert [[event.start.row, event.end.row, event.alarms] for event in finder.finished] == spans
    for event in finder.finished:
        assert (
            event.peak_score
            == score[event.peak.row]
            == (score * alarm)[event.start.row : event.end.row + 1].max()
        )


@given(cuts)
@pytest.mark.slow
def test_batches_give_the_scores_and_events_of_the_whole(cuts):
    X = shifted(plant(200, start=400), slice(50, 70), heat=7, flow=-6)[SENSORS].to_numpy(copy=True)
    X[110:125, 0], X[170:190, 1] = np.nan, X[169, 1]
    whole, watch = Watch(monitor()), Watch(monitor())
    wanted, found = whole.score(X), Scores.joined([watch.score(X[a:b]) for a, b in pairwise(cuts)])
    for name in ("score", "p_value", "alarm", "blame", "event", "sensors"):
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), rtol=1e-9, atol=1e-9)
    ours, theirs = (
        [(e.start, e.end, [c[:2] for c in e.causes]) for e in w.events(True)] for w in (watch, whole)
    )
    assert ours == theirs and [causes[0] for *_, causes in ours][1:] == [(0, "dead"), (1, "stuck")]


def test_a_gap_or_a_clock_set_back_restarts():
    times = np.array([0, 1, 2, np.nan, 4, 5, 60, 61, 61, 3, 4.0])
    clock = Clock(longest_interval(np.arange(50.0)))
    found = np.concatenate([clock.restarts(len(part), part) for part in np.split(times, [4, 6])])
    assert np.flatnonzero(found).tolist() == [0, 6, 9]


def test_a_creeping_column_drifts_but_long_regimes_and_noise_do_not():
    rng, t = np.random.default_rng(0), np.arange(600)
    X = rng.normal(size=(600, 4)) + np.c_[0.02 * t, 30 * (t > 250), 0 * t, 5 * np.sin(t / 5)]
    assert (Habits.of(X, first_only(600)).drift > 0).tolist() == [True, False, False, False]
    assert not Habits.of(X, None).drift.any()


def test_a_trace_keeps_each_stretch_s_highest_score():
    values, trace = np.random.default_rng(0).random(4 * MOST_POINTS), Trace(0.01)
    for rows in np.split(np.arange(len(values)), [1, 999, 1002, 3501]):
        scores = Scores(*[None] * 3, values[rows] > 0.9, None, values[rows], *[None] * 4)
        trace.add(scores, list(map(str, rows)))
    assert (trace.scores == values.reshape(-1, 4).max(axis=1)).all()
    assert trace.times == list(map(str, range(0, len(values), 4))) and trace.alarms == (values > 0.9).sum()


def test_figures_count_rows_without_point_adjustment():
    labels = np.array([0, 0, 1, 1, 1, 1, 0, 0, 1, 1, 0, np.nan])
    alarm = np.array([1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1], bool)
    event = np.array([1, 0, 0, 0, 2, 2, 2, 0, 0, 0, 0, 0])
    found = detection_figures(labels, alarm * 1.0, alarm, event, 60.0 * np.arange(12))
    wanted = {"rows": 11, "f1": 2 / 8, "false_alarm_rate": 1 / 5, "missed_alarm_rate": 5 / 6, "faults": 2}
    wanted |= {"auc": (1 + 1 / 6 - 1 / 5) / 2, "false_episodes": 1, "false_events": 1, "faults_caught": 1}
    wanted |= {"mean_delay": 2, "mean_delay_time": 120}
    assert {key: found[key] for key in wanted} == pytest.approx(wanted)
    assert detection_figures(0 * labels, alarm * 1.0, alarm, event)["auc"] is None


@given(seeds, st.integers(1, 40))
def test_running_maxima_equal_their_definition(seed, rows):
    values = np.random.default_rng(seed).normal(size=40)
    assert running_maxima(values, rows).tolist() == [max(values[at : at + rows]) for at in range(41 - rows)]


@given(cuts)
def test_alarms_get_the_same_blame_if_other_rows_get_none(at):
    X = plant(200, 1)[SENSORS].to_numpy().copy()
    X[60:70, 0] += 9 * X[:, 0].std()
    watch, expected = Watch(monitor(), all_blame=False), monitor().score(X)
    found = Scores.joined([watch.score(X[start:stop]) for start, stop in pairwise(at)])
    assert expected.alarm[60:70].all() and found.alarm.tolist() == expected.alarm.tolist()
    assert found.blame[found.alarm] == pytest.approx(expected.blame[found.alarm])
