"""However a historian writes its times and its gaps, the alarms are those of the clean file."""

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import CollaborativeDictionary, InputError, api, load
from ppdm_mpi.data.readers import bytestream
from ppdm_mpi.data.table import Table
from ppdm_mpi.data.time_order import oldest_first
from ppdm_mpi.data.times import TimeReader
from tests.plants import plant, shifted

NEW = shifted(plant(200, start=400), slice(100, 140), heat=9)
#: The fault spans midnight between the 12th and the 13th.
TIMES = pd.Series(pd.date_range("2024-02-12 22:00", periods=200, freq="min"))
#: It spans the end, and the start, of summer time.
AUTUMN, SPRING = (
    pd.Series(pd.date_range(start, periods=200, freq="min", tz="UTC")).dt.tz_convert("Europe/Oslo")
    for start in ("2024-10-26 23:00", "2024-03-30 23:00")
)
SECONDS = (TIMES - pd.Timestamp(0)).dt.total_seconds().astype(int)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant") / "model"
    CollaborativeDictionary(atoms=1, compare=False, time="time").fit(plant(400)).save(folder)
    return folder


@pytest.fixture
def score(folder, tmp_path):
    def score(frame, **reading):
        file, out, events = (tmp_path / name for name in ("new.csv", "out.csv", "events.csv"))
        file.write_text(frame if isinstance(frame, str) else frame.to_csv(index=False))
        api.score_file(folder, file, 0, out, api.ColumnOptions(**reading), events=events)
        return pd.read_csv(out), pd.read_csv(events)

    return score


@pytest.mark.parametrize(
    "times",
    [
        SECONDS,
        SECONDS * 1000,
        SECONDS * 10**9,
        SECONDS / 86400 + 25569,
        TIMES[0] + 60 * (TIMES - TIMES[0]),
        TIMES[0] + (TIMES - TIMES[0]) / 60,
        TIMES.dt.strftime("%d/%m/%Y %H:%M"),
        TIMES.dt.strftime("%m/%d/%y %I:%M %p"),
        (TIMES - pd.Timedelta(days=9)).dt.strftime("%m/%d/%Y %H:%M"),
        TIMES.dt.strftime("%Y/%m/%d %H:%M"),
        TIMES.dt.strftime("%d-%b-%y %H:%M:%S"),
        TIMES.dt.strftime("%Y%m%d%H%M%S"),
        TIMES.dt.strftime("%H:%M"),
        TIMES.astype(str).replace("2024-02-13 00:00:00", "2024-02-12 24:00:00"),
        AUTUMN.dt.strftime("%Y-%m-%d %H:%M %Z"),
        AUTUMN.dt.strftime("%Y-%m-%d %H:%M GMT%z"),
        AUTUMN.dt.tz_localize(None),
        SPRING.dt.tz_localize(None),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_every_form_of_time_gives_the_clean_file_s_scores(score, times, step):
    (clean, clean_events), (rows, events) = score(NEW), score(NEW.assign(time=times)[::step])
    assert rows.score.tolist() == clean.score[::step].tolist()
    assert events.alarms.tolist() == clean_events.alarms.tolist() and events.alarms.max() >= 40


@pytest.mark.parametrize("block", [1 << 21, 1 << 11])
def test_unsorted_rows_keep_their_order_and_events_name_their_rows(score, folder, monkeypatch, block):
    monkeypatch.setattr(bytestream, "BLOCK_BYTES", block)
    clean, events = score(NEW)
    for order in (
        np.random.default_rng(0).permutation(200),
        np.r_[120:200, :120],
        np.r_[:110, 111, 110, 112:200],
    ):
        rows, found = score(NEW.iloc[order])
        assert rows.equals(clean.iloc[order].reset_index(drop=True))
        assert order[found.start_row].tolist() == events.start_row.tolist() and found.end.equals(events.end)
        np.testing.assert_allclose(load(folder).monitor(NEW.iloc[order]).score, rows.score, atol=1e-7)


def test_a_fit_sorts_its_rows_and_joins_a_date_to_its_clock(folder, tmp_path):
    def apart(frame):
        return frame.assign(date=frame.time.str[:10], time=frame.time.str[11:])

    late = NEW.assign(time=TIMES.astype(str))
    for time in (["date", "time"], "time", "date"):
        CollaborativeDictionary(atoms=1, compare=False, time=time).fit(apart(plant(400))[::-1]).save(tmp_path)
        assert load(tmp_path).events(apart(late)) == load(folder).events(late)


def test_a_gap_shows_at_another_rate_too(score):
    hours = np.arange(200) + 50 * (np.arange(200) >= 120)
    starts = score(NEW.assign(time=TIMES[0] + pd.to_timedelta(hours, "h")))[1].start_row.tolist()
    assert {100, 120} <= set(starts)


def test_runs_whose_clocks_start_again_are_not_shuffled_together():
    assert oldest_first(np.tile(np.arange(50.0), 3)) is None


def test_dates_that_can_be_read_both_ways_need_the_flag(score):
    days = NEW[:10].assign(time=[f"{day:02}/03/2024" for day in range(1, 11)])
    with pytest.raises(InputError, match=r"line 2.*--dates day-first"):
        score(days)
    assert score(days, dates="day-first")[0].score.equals(score(NEW[:10])[0].score)


def test_a_stream_runs_on_when_its_first_date_proves_to_have_the_month_first():
    reader, texts = TimeReader(), ["02/12/2024 23:40", "02/12/2024 23:50", "02/13/2024 00:00"]
    times = [reader.read(Table.from_arrays(np.array([[text]])), [0])[0][0] for text in texts]
    assert np.diff(times).tolist() == [600, 600]


@pytest.mark.parametrize("word", ["Bad", "I/O Timeout", "[-11059] No Good Data", "inf"])
def test_a_status_word_is_a_gap_with_a_note(score, capsys, word):
    def with_cell(cell):
        return NEW.assign(flow=[*NEW.flow[:115], cell, *NEW.flow[116:]])

    assert score(with_cell(word))[0].equals(score(with_cell(None))[0])
    assert "line 117: column 'flow' holds" in capsys.readouterr().err


def test_a_column_of_misread_numbers_is_still_refused(score):
    with pytest.raises(InputError, match="write them as numbers"):
        score(NEW.assign(flow=NEW.flow.astype(str) + " l/s"))


@pytest.mark.parametrize("line", ["1000,5", '1,2,"3,4,5', "1,2,3,4,5,6,7", "connection lost", ",,,,"])
def test_a_broken_or_empty_line_is_left_out_with_a_note(score, capsys, line):
    lines = NEW.to_csv(index=False).splitlines()
    rows, events = score("\n".join([*lines[:116], line, *lines[116:], ""]))
    assert "line 117" in capsys.readouterr().err
    assert rows.equals(score(NEW)[0]) and events.equals(score(NEW)[1])
