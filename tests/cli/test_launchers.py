"""Commands in the surroundings that launchers and shells give them."""

import os
import sys

import pytest

from ppdm_mpi.network.mpi.launchers import launcher
from tests.helpers import ROOT, finish, start

RELEASED = ROOT / "tests/storage/released"
MODEL, NEW = RELEASED / "1/model-pooled.h5", RELEASED / "new.csv"
PPDM = f"{sys.executable} -m ppdm_mpi"
RANK = "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"
SOLO = {
    "predict": ["predict", MODEL, NEW],
    "score": ["dictionary", "score", RELEASED / "1/dictionary-gaussian", NEW, "--site", 0],
    "audit": ["audit", RELEASED / "1/ledger"],
}
STEP = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}


def shell(script, **environment):
    return finish(start(["sh", "-c", script], environment))


@pytest.mark.parametrize("command", SOLO)
@pytest.mark.parametrize(
    "inherited",
    [
        {"PMI_RANK": "1", "PMI_SIZE": "2"},
        {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"},
        {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
        {"PMIX_RANK": "5"},
    ],
)
def test_a_command_without_a_federation_ignores_inherited_variables(ppdm, monkeypatch, command, inherited):
    expected = ppdm(*SOLO[command]).stdout
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    assert ppdm(*SOLO[command]).stdout == expected != ""


@pytest.mark.mpi
def test_one_command_on_all_ranks_is_done_once(ppdm):
    expected = ppdm(*SOLO["predict"]).stdout
    assert ppdm(*SOLO["predict"], ranks=3).stdout == expected


@pytest.mark.mpi
@pytest.mark.slow
def test_one_output_of_all_ranks_is_one_whole_file(ppdm, tmp_path):
    ppdm(*SOLO["predict"], "-o", tmp_path / "out.csv", ranks=4)
    assert [path.read_text() for path in tmp_path.iterdir()] == [ppdm(*SOLO["predict"]).stdout]
    assert ppdm("--version", ranks=3).stdout.count("version") == 1


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("command", "how"),
    [("predict", "-o"), ("audit", ">"), pytest.param("score", "-o", marks=pytest.mark.slow)],
)
def test_each_rank_does_a_command_of_its_own(ppdm, mpiexec, tmp_path, command, how):
    script = f"exec {PPDM} {' '.join(map(str, SOLO[command]))} {how} out-{RANK}"
    mpiexec(2, "sh", "-c", script, cwd=tmp_path)
    expected = ppdm(*SOLO[command]).stdout
    assert [(tmp_path / f"out-{rank}").read_text() for rank in range(2)] == [expected] * 2


def test_a_shell_in_an_interactive_step_is_no_rank():
    terminal = STEP | {"SLURM_PTY_PORT": "4000"}
    assert launcher(terminal).size == launcher(terminal | {"PMI_SIZE": "2", "PMI_RANK": "0"}).size == 1
    assert launcher(terminal | {"SLURM_TASK_PID": str(os.getpid())}).size == 2
    assert launcher(terminal | {"PMI_SIZE": "3", "PMI_RANK": "0", "MPI_LOCALRANKID": "0"}).size == 3
    assert launcher(STEP).size == 2 and launcher(STEP | {"PPDM_ALONE": "1"}).size == 1


@pytest.mark.slow
def test_a_rank_s_child_without_its_connection_is_told_so_at_once():
    done = shell(f"{PPDM} stats {NEW}", PMI_RANK="1", PMI_SIZE="2", PMI_FD="77")
    assert done.returncode == 1 and "no connection" in done.stderr and "PPDM_ALONE=1" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [
        (">&-", 2, "Error: standard output is closed; open it, or name a file with -o\n"),
        (">/dev/full", 1, "Error: cannot write to standard output: No space left on device\n"),
        ("-o out.csv >&- <&- 2>&-", 0, ""),
    ],
)
def test_closed_and_full_streams(tmp_path, redirection, status, message):
    done = shell(f"cd {tmp_path}; {PPDM} predict {MODEL} {NEW} {redirection}")
    assert (done.returncode, done.stderr) == (status, message)
    assert status or (tmp_path / "out.csv").read_text().startswith("prediction,")


@pytest.mark.mpi
@pytest.mark.slow
def test_every_site_that_names_an_output_gets_the_model_and_site_zero_s_prevails(ppdm, mpiexec, tmp_path):
    script = (
        f"r={RANK}; exec {PPDM} train {RELEASED}/site-$r.csv --site $r --sites 3 -o $((r / 2)).h5 "
        "--sigma 2 --ridge 0.01 --basis-size 12 --combiner vote --keep-modules"
    )
    mpiexec(3, "sh", "-c", script, cwd=tmp_path)
    shared, own = tmp_path / "0.h5", tmp_path / "1.h5"
    assert ppdm("predict", own, NEW).stdout == ppdm("predict", shared, NEW).stdout
    assert ppdm("inspect", shared, "--json").json["S"] and not ppdm("inspect", own, "--json").json["S"]
