import io
import os
import re
import select
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ppdm_mpi import api, load
from ppdm_mpi.jobs.dictionary import scoring
from tests.helpers import ROOT
from tests.plants import SENSORS, plant, shifted

NEW = shifted(plant(300, start=400), slice(100, 140), heat=9)
NEW["fault"] = ((NEW.index >= 100) & (NEW.index < 140)).astype(int)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    for site in range(3):
        plant(400, site).assign(fault=0).to_csv(folder / f"{site}.csv", index=False)
    NEW.to_csv(folder / "new.csv", index=False)
    sources = api.Sources(str(folder / "{site}.csv"), 3, api.ColumnOptions(label="fault"))
    api.fit_dictionary(sources, folder / "model", api.DictionarySettings(1, time="time"))
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path / "copy"))


def test_scores_and_events_are_written(ppdm):
    command = (
        "dictionary",
        "score",
        "model",
        "new.csv",
        "--site",
        0,
        "-o",
        "out.csv",
        "--events",
        "events.csv",
    )
    ppdm(*command)
    summary = ppdm(*command, "--json").json
    rows, events = pd.read_csv("out.csv"), pd.read_csv("events.csv")
    assert list(rows) == [
        "time",
        "fault",
        "log_density",
        "regime",
        "p_value",
        "alarm",
        "blame",
        "score",
        "event",
        "standing",
    ]
    np.testing.assert_allclose(rows.score, load("model").monitor(NEW, 0).score, atol=1e-7)
    assert (rows.alarm == (rows.p_value <= 0.01)).all() and summary["events"] == len(
        events
    ) == rows.event.max()
    event = events.set_index("event").loc[rows.event[120]]
    assert (event.start, event.variable, event.direction) == (NEW.time[100], "heat", "high")
    assert event.value > 79 and event.expected == pytest.approx(70, abs=1)


def test_evaluate_gives_the_figures_of_the_scores(ppdm):
    rows = pd.read_csv(io.StringIO(ppdm("dictionary", "score", "model", "new.csv", "--site", 1).stdout))
    command = ("dictionary", "evaluate", "model", "new.csv", "--site", 1)
    found = ppdm(*command, "--label", "fault", "--json").json
    assert found["f1"] == 2 * (rows.alarm & rows.fault).sum() / (rows.alarm.sum() + 40)
    assert found["faults_caught"] == 1 and found["median_delay"] == 0
    NEW.assign(fault=NEW.fault.map({0: "Normal", 1: "Attack"})).to_csv("new.csv", index=False)
    assert f"{found['f1']:.3f}" in ppdm(*command).stdout


def test_an_update_changes_only_that_site_s_file(ppdm):
    def contents():
        return {name: Path("model", name).read_bytes() for name in os.listdir("model")}

    before = contents()
    shifted(plant(300, start=400), slice(None), heat=6).to_csv("warm.csv", index=False)
    done = ppdm("dictionary", "update", "model", "warm.csv", "--site", 1, "--json").json
    assert done["training_rows"] == 700 and done["alarms_before"] > 250
    assert [name for name, data in contents().items() if data != before[name]] == ["site-001.h5"]
    assert os.stat("model/site-001.h5").st_mode & 0o077 == 0
    assert api.score_file("model", "warm.csv", 1, "out.csv").alarms < 10


@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical"])
def test_a_released_dictionary_can_be_updated(ppdm, family):
    released = ROOT / "tests/storage/released"
    shutil.copytree(released / f"1/dictionary-{family}", "old")
    before = api.score_file("old", released / "site-1.csv", 0, "out.csv")
    ppdm("dictionary", "update", "old", released / "site-1.csv", "--site", 0)
    assert (
        api.score_file("old", released / "site-1.csv", 0, "out.csv").total_log_density
        > before.total_log_density
    )


def test_a_newcomer_follows_the_time_order(ppdm):
    assert (
        "drift, and are watched mainly for jumps: wear" in ppdm("dictionary", "join", "model", "0.csv").stdout
    )
    assert api.evaluate_alarms("model", "new.csv", 3)["f1"] > 0.8


def test_empty_and_frozen_rows_are_named(ppdm):
    rows = NEW[SENSORS][:30].copy()
    rows[10:12], rows[20:] = np.nan, rows.iloc[19].to_numpy()
    rows.to_csv("broken.csv", index=False)
    done = ppdm("dictionary", "score", "model", "broken.csv", "--site", 0)
    blame = pd.read_csv(io.StringIO(done.stdout)).blame
    assert len(blame) == 30 and "speed (dead)" in blame[10] and "(stuck)" in blame[25]
    assert "dead sensors: 'speed'" in done.stderr and "stuck sensors" in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("evaluate model new.csv --site 0 --label heat", "one of the dictionary's features"),
        ("evaluate model new.csv --site 0 --label time", "new.csv, line 2: the label 'time' holds"),
        ("evaluate model new.csv --site 0 --label faults", "did you mean 'fault'"),
        ("update model new.csv --site 7", "no private file"),
        ("score model new.csv --site 0 --events new.csv", "also an input"),
        ("score model new.csv --site 0 --events 1.csv", "may be a site's data"),
        ("score model new.csv --site 0 --events out.csv -o out.csv", "another output"),
        ("fit 0.csv --time heat -o other", "sort the rows by time"),
    ],
)
def test_bad_usage_is_explained(ppdm, words, cause):
    done = ppdm("dictionary", *words.split(), check=False)
    assert done.returncode == 2 and cause in done.stderr and not done.stdout


def test_the_report_shows_scores_events_and_blame(ppdm, tmp_path):
    page = tmp_path / "page.html"
    ppdm("report", "model", "--site", 0, "-o", page)
    assert "400 rows that the site last learned from" in page.read_text()
    ppdm("report", "model", "--site", 0, "--data", "new.csv", "-o", page)
    text = page.read_text()
    assert (
        f"<td>{NEW.time[100]}</td>" in text and "<td>heat</td><td>high</td>" in text and "threshold" in text
    )
    ppdm("report", "model", "-o", page)
    assert "over time" not in page.read_text()
    assert "one --site" in ppdm("report", "model", "--data", "new.csv", "-o", page, check=False).stderr


def test_sites_go_by_their_names_and_the_fleet_is_on_one_page(ppdm):
    ppdm(
        *[
            "dictionary",
            "fit",
            "0.csv",
            "1.csv",
            "2.csv",
            "--time",
            "time",
            "--drop",
            "fault",
            "--atoms",
            "1",
            "-o",
            "named",
        ],
        "--names",
        "2,a&b,east",
    )
    assert "--site west" in ppdm("dictionary", "join", "named", "0.csv", "--site", "west").stdout
    for site, number in (("2", 0), ("a&b", 1), ("1", 1), ("east", 2), ("west", 3)):
        found = ppdm(
            "dictionary", "score", "named", "new.csv", "--site", site, "-o", "out.csv", "--json"
        ).json
        assert found["site"] == number
    assert (load("named").monitor(NEW, "east").score == load("named", "east").monitor(NEW).score).all()
    failed = ppdm("dictionary", "show", "named", "--site", "north", check=False)
    assert failed.returncode == 2 and "'east'" in failed.stderr

    NEW[:60].to_csv("new-east.csv", index=False)
    NEW[:130].to_csv("new-a&b.csv", index=False)
    shifted(plant(900, start=400), slice(50, None), heat=9).to_csv("new-3.csv", index=False)
    done = ppdm("report", "named", "--all-sites", "--data", "new-{site}.csv", "-o", "fleet.html")
    page = Path("fleet.html").read_text()
    rows = re.findall(r"<bdi>(.*?)</bdi></td><td>(?:<strong>)?([a-z ]+).*?<td.*?>(.*?)</td>", page, re.DOTALL)
    assert [row[:2] for row in rows] == [
        ("a&amp;b", "in alarm"),
        ("2", "no rows"),
        ("west", "lasting shift"),
        ("east", "calm"),
    ]
    assert rows[0][2] == NEW.time[100] and "heat high" in page and "site 2 is not scored" in done.stderr


@pytest.mark.slow
def test_a_pipe_gets_each_score_before_it_sends_the_next_row(ppdm):
    lines = NEW[95:150].to_csv(index=False).splitlines(keepends=True)
    with open("part.csv", "w") as file:
        file.writelines(lines)
    whole = ppdm("dictionary", "score", "model", "part.csv", "--site", 0, "--events", "whole.csv").stdout
    command = [sys.executable, "-m", "ppdm_mpi", "dictionary", "score", "model", "-", "--site", "0"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, "--events", "live.csv"], **pipes) as process:
        process.stdin.write(lines[0].encode())
        found = b""
        for count, line in enumerate(lines[1:], 2):
            process.stdin.write(line.encode())
            while found.count(b"\n") < count:
                assert select.select([process.stdout], [], [], 60)[0], "no score came"
                found += (more := process.stdout.read(1 << 16))
                assert more
    assert process.returncode == 0 and found.decode() == whole
    pd.testing.assert_frame_equal(pd.read_csv("live.csv"), pd.read_csv("whole.csv"))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_stream(monkeypatch):
    batch = next(scoring.readings("new.csv", api.load_dictionary("model"), None))

    def peak(count):
        monkeypatch.setattr(scoring, "readings", lambda *_: [batch] * count)
        tracemalloc.start()
        assert api.score_file("model", "new.csv", 0, f"{count}.out", events=f"{count}.events").events >= count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(10) > 0.8 * peak(150)


@pytest.mark.mpi
def test_ranks_that_name_their_own_files_write_their_own_and_get_the_same_bits(mpiexec):
    own = 'r=${PMI_RANK:-$OMPI_COMM_WORLD_RANK}; "$0" -m ppdm_mpi dictionary fit $r.csv --site $r --sites 3'
    mpiexec(
        3, "sh", "-c", f"{own} --time time --label fault --atoms 1 -o at-$r", sys.executable, cwd=os.getcwd()
    )
    assert sorted(os.listdir("at-0")) == ["dictionary.h5", "site-000.h5"]
    assert sorted(os.listdir("at-2")) == ["dictionary.h5", "site-002.h5"]
    assert (load("at-2").monitor(NEW).score == load("model").monitor(NEW, 2).score).all()
