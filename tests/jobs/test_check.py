import json
import sys

import pytest

from ppdm_mpi.jobs.check import check
from ppdm_mpi.jobs.run import RunOptions
from ppdm_mpi.jobs.sources import Sources
from tests.data.forms import sample


@pytest.fixture
def sound(tmp_path):
    for site in range(3):
        sample(seed=site).to_csv(tmp_path / f"sound-{site}.csv", index=False)
    return sorted(tmp_path.glob("sound-*"))


@pytest.fixture
def faulty(tmp_path, sound):
    frame = sample()
    texts = [
        "",
        frame.assign(dose=["secret", *frame["dose"][1:]], weight=float("inf")).to_csv(index=False),
        frame.to_csv(index=False) + "1,2\n",
        frame.drop(columns="visits").to_csv(index=False),
        frame.assign(outcome=[0, 1] * 20).to_csv(index=False),
    ]
    for site, text in enumerate(texts, 1):
        (tmp_path / f"faulty-{site}.csv").write_text(text, encoding="utf-8")
    return [sound[0], *sorted(tmp_path.glob("faulty-*")), tmp_path / "absent.csv"]


def test_sound_files_pass(ppdm, sound):
    found = ppdm("check", *sound, "--json").json
    assert (found["ok"], found["rows"], found["features"], found["encoded_features"]) == (True, 120, 4, 6)
    assert found["columns"]["ward"] == ["east wing", "north, old", "Süd"]
    assert (found["launcher"], found["ranks"], found["problems"]) == (None, 1, [])


@pytest.mark.parametrize("ranks", [None, pytest.param(3, marks=pytest.mark.mpi)])
def test_every_sites_problems_are_listed_in_one_go(ppdm, faulty, ranks):
    done = ppdm("check", *faulty, "--json", check=False, ranks=ranks)
    assert done.returncode == 2
    for problem in (
        "faulty-1.csv: the file is empty",
        "faulty-2.csv, line 2: column 'dose' holds 'secret'",
        "faulty-2.csv, line 2: column 'weight' holds inf",
        "faulty-3.csv, line 42: this row has 2 cells",
        "'visits' is absent at site 4",
        "'0', '1' at site 5",
        "absent.csv: cannot read",
    ):
        assert done.stderr.count(problem) == 1
    assert done.json["site_problems"] == {"1": 1, "2": 2, "3": 1, "6": 1}
    if ranks:
        assert "secret" not in done.stdout
        assert done.json["mpi"] and done.json["launcher"]
        assert [about["rank"] for about in done.json["by_rank"]] == [0, 1, 2]


def test_no_detail_of_a_problem_is_sent(faulty):
    sent = []
    checked = check(Sources(faulty), RunOptions(on_send=lambda message: sent.append(message.header)))
    assert "secret" in "".join(checked.problems)
    assert "dose" in json.dumps(sent)
    assert "secret" not in json.dumps(sent) and "faulty" not in json.dumps(sent)
    assert any("column names" in sentence for sentence in checked.disclosure)


def test_memory_follows_the_settings(ppdm, sound):
    done = ppdm("check", *sound, "--basis-size", 10**6, "--json")
    assert 40e12 <= done.json["by_rank"][0]["needed"] < 80e12
    assert "lower --basis-size" in done.stderr


@pytest.mark.mpi
def test_ranks_with_different_versions_are_found(mpiexec, sound):
    older = "import ppdm_mpi; ppdm_mpi.__version__ = '0.0.1'; from ppdm_mpi.__main__ import main; main()"
    first, second = (
        [sys.executable, *start, "check", *sound] for start in (["-m", "ppdm_mpi"], ["-c", older])
    )
    done = mpiexec(1, *first, ":", "-n", 1, *second, check=False)
    assert done.returncode != 0
    assert "site 1: the version of ppdm is '0.0.1' here" in done.stderr
