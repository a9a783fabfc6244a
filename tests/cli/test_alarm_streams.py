"""A stream stays up, ends cleanly at a signal, and goes on after a restart."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import pytest

from ppdm_mpi import CollaborativeDictionary, InputError, api
from tests.plants import plant, shifted

NEW = shifted(shifted(plant(260, start=400), slice(100, 140), heat=9), slice(200, 220), flow=-8)
LINES = NEW.to_csv(index=False).encode().splitlines(keepends=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant") / "model"
    CollaborativeDictionary(atoms=1, compare=False, time="time").fit(plant(800), sites=2).save(folder)
    return folder


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def score(model, rows, name="out", site=1, **choices):
    rows.to_csv("new.csv", index=False)
    api.score_file(model, "new.csv", site, f"{name}.csv", events=f"{name}-events.csv", **choices)
    return Path(f"{name}.csv").read_text(), Path(f"{name}-events.csv").read_text()


def wait_for_lines(count):
    deadline = time.monotonic() + 60
    while not os.path.exists("out.csv") or Path("out.csv").read_bytes().count(b"\n") < count:
        assert time.monotonic() < deadline, "no score came"
        time.sleep(0.02)


@pytest.mark.parametrize("again", [False, True])
def test_scoring_goes_on_from_its_state_as_if_it_had_never_stopped(model, again):
    start = 0
    for stop in (1, 101, 120, 150, 205, 260):
        found = score(model, NEW[0 if again else start : stop], state="state.h5")
        assert found == score(model, NEW[:stop], "whole")
        start = stop
    assert os.stat("state.h5").st_mode & 0o077 == 0


def test_overlapping_exports_go_on_though_they_are_newest_first(model):
    score(model, NEW[:120][::-1], state="state.h5")
    events = score(model, NEW[60:][::-1], state="state.h5")[1]
    assert events == score(model, NEW, "whole")[1]
    assert pd.read_csv("out.csv").sort_values("time", ignore_index=True).equals(pd.read_csv("whole.csv"))


def test_what_a_crash_left_half_written_is_written_again(model):
    score(model, NEW[:120], state="state.h5")
    with open("out.csv", "a") as file:
        file.write("2024-01-01T08:40,-3.")
    assert score(model, NEW, state="state.h5") == score(model, NEW, "whole")


def test_a_state_is_its_site_s_own_and_replaces_no_other_file(model):
    score(model, NEW[:50], state="state.h5")
    with pytest.raises(InputError, match="another site"):
        score(model, NEW, site=0, state="state.h5")
    with pytest.raises(InputError, match="other columns"):
        score(model, NEW, state="state.h5", all_blame=True)
    Path("out.csv").write_text("someone's\n" * 1000)
    for state in ("state.h5", "out.csv"):
        with pytest.raises(InputError, match="someone's work"):
            score(model, NEW, state=state)


def test_no_line_ends_a_stream(model, capsys):
    bad = [
        b"1,2\n",
        b'1,2,"3\n',
        b"\xff\xfe\x00lost\n",
        b"Bad,Bad,Bad,Bad,Bad\n",
        LINES[0],
        b"1,2,3,4,5,6,7\n",
    ]
    os.mkfifo("pipe")

    def feed():
        with open("pipe", "wb", buffering=0) as pipe:
            pipe.write(b"".join(LINES[:110]))
            for count, line in enumerate(bad, 110):
                wait_for_lines(count)
                pipe.write(line)
                time.sleep(0.15)
                pipe.write(LINES[count])
            pipe.write(b"".join(LINES[110 + len(bad) :]))

    (feeder := threading.Thread(target=feed, daemon=True)).start()
    api.score_file(model, "pipe", 1, "out.csv", events="out-events.csv")
    feeder.join()
    assert (Path("out.csv").read_text(), Path("out-events.csv").read_text()) == score(model, NEW, "whole")
    assert "line 111 is broken" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_writes_the_open_event_and_a_restart_does_not_double_it(model, number):
    command = [sys.executable, "-m", "ppdm_mpi", "dictionary", "score", model, "-", "--site", "1"]
    command += ["-o", "out.csv", "--events", "out-events.csv", "--state", "state.h5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"".join(LINES[:121]))
        wait_for_lines(121)
        while not os.path.exists("state.h5"):
            time.sleep(0.02)
        process.send_signal(number)
        status = process.wait(60)
    if number != signal.SIGKILL:
        assert status == 0 and Path("out-events.csv").read_text() == score(model, NEW[:120], "whole")[1]
    assert score(model, NEW, state="state.h5") == score(model, NEW, "whole")
