import csv
import errno
import shutil

import numpy as np
import pytest

from ppdm_mpi import api
from ppdm_mpi.errors import PpdmError, Stopped
from ppdm_mpi.monitoring import stored as storage
from ppdm_mpi.monitoring.protocol import search


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    api.demonstrate_fleet(folder)
    return folder


def pumps(fleet):
    return [fleet / f"pump-{site}.csv" for site in (3, 4, 5)]


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def write(path, **columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def same_fit(first, second):
    return all(
        (first / name).read_bytes() == (second / name).read_bytes() for name in ("site-000.h5", "site-002.h5")
    )


def test_the_demo_finds_the_regimes_and_the_faults(ppdm):
    result = ppdm("dictionary", "demo", "--json").json
    together, alone = result["detection"]["together"], result["detection"]["alone"]
    assert result["atoms"] == 4 and min(site["blamed"] for site in together) > 0.9
    assert 0.005 < np.mean([site["false_alarms"] for site in together]) < 0.02
    assert alone[-1]["caught"] < together[-1]["caught"]


def test_scores_keep_the_order_and_the_time(ppdm, fleet, tmp_path):
    command = ("dictionary", "score", fleet / "model", fleet / "new-5.csv", "--site", 5)
    summary = ppdm(*command, "-o", tmp_path / "out.csv", "--json").json
    rows = read(tmp_path / "out.csv")
    assert list(rows[0]) == ["time", "log_density", "regime", "p_value", "alarm", "blame"]
    assert [row["time"] for row in rows] == [row["time"] for row in read(fleet / "new-5.csv")]
    assert {(row["alarm"], row["blame"]) for row in rows[200:230]} == {("1", "vibration")}
    assert summary["alarms"] == sum(row["alarm"] == "1" for row in rows)
    assert ppdm(*command).stdout == (tmp_path / "out.csv").read_text()

    ppdm(
        *command,
        "-o",
        tmp_path / "more.csv",
        "--false-alarms",
        0.2,
        "--adapt",
        "--keep",
        "flow",
        "--all-blame",
    )
    more = read(tmp_path / "more.csv")
    assert {"flow", "blame_flow"} < set(more[0]) and more[0]["log_density"] != rows[0]["log_density"]
    assert all((row["alarm"] == "1") == (float(row["p_value"]) <= 0.2) for row in more)


def test_times_identifiers_labels_and_site_names_pass_through(ppdm, tmp_path):
    rng = np.random.default_rng(0)
    files = [
        write(
            tmp_path / f"{site}.csv",
            epoch=1_700_000_000 + 60 * np.arange(80),
            serial=[f"=S{site}-{row:04d}" for row in range(80)],
            machine=[f"pump {site}"] * 80,
            x=["", *rng.normal(size=79)],
            rating=[10 + site] * 80,
            mode=rng.choice(["a", "b", "c"], 80),
            alarm=rng.integers(2, size=80),
        )
        for site in range(3)
    ]
    done = ppdm("dictionary", "fit", *files, "--label", "alarm", "-o", tmp_path / "a" / "b", "--json")
    assert done.json["features"] == ["x", "rating", "mode=a", "mode=b", "mode=c"]
    assert "naming the site: 'machine'" in done.stderr and "between them: 'rating'" in done.stderr
    ppdm("dictionary", "score", tmp_path / "a" / "b", files[1], "--site", 1, "-o", tmp_path / "out.csv")
    first = read(tmp_path / "out.csv")[0]
    assert list(first.values())[:3] == ["1700000000", "'=S1-0000", "pump 1"]
    assert list(first)[3] == "input_alarm" and np.isfinite(float(first["log_density"]))


def test_the_categorical_family_reads_numbers_as_codes(ppdm, tmp_path):
    rng = np.random.default_rng(0)
    file = write(
        tmp_path / "all.csv", gear=rng.choice([1, 2, 7], 200), door=rng.choice(["open", "shut"], 200)
    )
    done = ppdm("dictionary", "fit", file, "--sites", 3, "--family", "categorical", "-o", tmp_path, "--json")
    assert done.json["features"] == ["gear=1", "gear=2", "gear=7", "door=shut"] and done.json["atoms"] == 1


def test_a_value_outside_the_family_is_refused_with_its_line(ppdm, tmp_path):
    good, bad = write(tmp_path / "good.csv", n=[1, 4, 2, 2, 0, 3]), write(tmp_path / "bad.csv", n=[1, 2, -3])
    ppdm("dictionary", "fit", good, "--family", "poisson", "-o", tmp_path)
    ppdm("dictionary", "score", tmp_path, good, "--site", 0, "-o", tmp_path / "out.csv")
    earlier = (tmp_path / "out.csv").read_text()
    for command in (
        ("fit", good, bad, "--family", "poisson", "--allow-row-sharing", "-o", tmp_path),
        ("score", tmp_path, bad, "--site", 0, "-o", tmp_path / "out.csv"),
        ("join", tmp_path, bad),
    ):
        done = ppdm("dictionary", *command, check=False)
        assert done.returncode == 2 and "bad.csv, line 4: column 'n' holds -3" in done.stderr
    assert (tmp_path / "out.csv").read_text() == earlier


def test_a_newcomer_needs_only_the_shared_file(ppdm, fleet, tmp_path):
    shutil.copy(fleet / "model" / "dictionary.h5", tmp_path)
    joined = ppdm("dictionary", "join", tmp_path, fleet / "pump-4.csv", "--json").json
    assert joined["site"] == 6 and joined["comparison"]["verdict"] == "together"
    assert (tmp_path / "dictionary.h5").read_bytes() == (fleet / "model" / "dictionary.h5").read_bytes()
    ours, theirs = (
        ppdm("dictionary", "show", folder, "--site", site, "--json").json["local"][0]["weights"]
        for folder, site in ((tmp_path, 6), (fleet / "model", 4))
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    again = ("dictionary", "join", tmp_path, fleet / "pump-5.csv", "--site", 6)
    assert "--overwrite" in ppdm(*again, check=False).stderr
    assert "40 rows" in ppdm(*again, "--overwrite").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fit absent.csv -o pump-0.csv", "needs a folder"),
        ("fit absent.csv -o pump-0.csv/model", "needs a folder"),
        ("fit absent.csv -o new", "absent.csv"),
        ("fit pump-0.csv --atoms 0 -o new", "--atoms"),
        ("fit pump-0.csv --sparsity 1 -o new", "--family sparse"),
        ("fit pump-0.csv --family categorical -o new", "line 2: column 'speed'"),
        ("fit pump-0.csv --family bernoulli -o new", "the bernoulli family takes only"),
        ("score model new-0.csv --site 9", "no private file"),
        ("score model new-0.csv --site 0 --false-alarms 5", "between 0 and 1"),
        ("score model new-0.csv --site 0 --false-alarms nan", "between 0 and 1"),
        ("score model new-0.csv --site 0 -o new-0.csv", "also an input"),
        ("score model new-0.csv --site 0 -o model/site-001.h5", "also an input"),
        ("score model new-0.csv --site 0 --json", "needs -o"),
        ("score model scores-0.csv --site 0", "needs the columns"),
        ("score new-0.csv model --site 0", "not a folder"),
        ("demo -o model", "empty folder"),
    ],
)
def test_bad_usage_is_explained(ppdm, fleet, monkeypatch, words, cause):
    monkeypatch.chdir(fleet)
    done = ppdm("dictionary", *words.split(), check=False)
    assert done.returncode == 2 and cause in done.stderr and not done.stdout and not (fleet / "new").exists()


def test_a_full_disk_at_one_site_leaves_the_whole_earlier_fit(ppdm, fleet, tmp_path, monkeypatch):
    ppdm("dictionary", "fit", *pumps(fleet), "--atoms", 1, "-o", tmp_path)
    earlier, write_private = contents(tmp_path), storage.write_private

    def filling(path, stored, site, profile):
        if len(list(tmp_path.glob(".site-*.tmp"))) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_private(path, stored, site, profile)

    monkeypatch.setattr(storage, "write_private", filling)
    done = ppdm("dictionary", "fit", *pumps(fleet), "--atoms", 2, "-o", tmp_path, check=False)
    assert done.returncode == 1 and "No space" in done.stderr and contents(tmp_path) == earlier


@pytest.mark.parametrize(("end", "status", "lost"), [(Stopped(), 75, 2), (PpdmError("killed"), 1, 11)])
@pytest.mark.slow
def test_a_resumed_fit_equals_an_uninterrupted_one(ppdm, fleet, tmp_path, monkeypatch, end, status, lost):
    command, em_step, calls, fatal = (
        ("dictionary", "fit", *pumps(fleet), "--no-compare"),
        search.em_step,
        [],
        [],
    )

    def counted(*arguments):
        calls.append(None)
        if len(calls) in fatal:
            raise end
        return em_step(*arguments)

    monkeypatch.setattr(search, "em_step", counted)
    ppdm(*command, "-o", tmp_path / "whole")
    whole = len(calls)
    for moment in (2, 32, whole // 2, whole):
        calls[:], fatal[:] = [], [moment]
        flags = ("-o", tmp_path / f"{moment}", "--checkpoint", tmp_path / f"saved-{moment}")
        assert ppdm(*command, *flags, check=False).returncode == status
        ppdm(*command, *flags)
        assert same_fit(tmp_path / "whole", tmp_path / f"{moment}") and len(calls) <= whole + 3 * lost
    assert "atoms" in ppdm(*command, *flags, "--atoms", 2, check=False).stderr


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.slow
def test_ranks_give_the_same_files_as_one_process(ppdm, fleet, tmp_path, ranks):
    command = ("dictionary", "fit", *pumps(fleet), "--atoms", 4, "--json", "-o")
    alone, launched = ppdm(*command, tmp_path / "one"), ppdm(*command, tmp_path / "many", ranks=ranks)
    assert launched.json["objective"] == alone.json["objective"]
    assert same_fit(tmp_path / "one", tmp_path / "many")
    assert 1 not in [site["site"] for site in launched.json["local"]] and "site 1: " in launched.stderr
