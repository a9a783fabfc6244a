"""Submits the shipped scripts, unedited, to a real two-node SLURM."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.helpers import ROOT, finish, start
from tests.interruptions import difference, write_sites

pytestmark = pytest.mark.cluster

ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")


class Cluster:
    def __init__(self, pid, folder, path):
        self._processes = Path(f"/proc/{pid}/root/proc")
        self._enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        self._environment = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}
        # Open MPI takes the two nodes at their word, and so needs TCP between them.
        self._environment |= {"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "br0"}

    def run(self, *argv, cwd=None, check=True):
        done = finish(start([*self._enter, *argv], self._environment, cwd))
        assert not check or done.returncode == 0, done.stderr
        return done

    def submit(self, folder, script, *arguments, flags=()):
        words = ["sbatch", "--parsable", *flags, ROOT / "slurm" / f"{script}.sbatch", *arguments]
        return self.run(*words, cwd=folder).stdout.strip()

    def field(self, job, name):
        """The values of a field, of which an array has one for each task."""
        return set(re.findall(rf"\b{name}=(\S+)", self.run("scontrol", "show", "job", job).stdout))

    def is_idle(self):
        with suppress(OSError):
            return all(name.read_text() != "slurmstepd\n" for name in self._processes.glob("[0-9]*/comm"))

    def complete(self, job, folder, state="COMPLETED"):
        """Wait for the job to end in this state, and return its output."""
        wait_until(lambda: self.field(job, "JobState") <= set(ENDED))
        output = "".join(path.read_text() for path in folder.glob("slurm-*.out"))
        assert self.field(job, "JobState") == {state}, output
        return output


def wait_until(condition, pause=0.25):
    for _ in range(int(200 / pause)):
        if condition():
            return
        time.sleep(pause)
    raise AssertionError("the job did not get there in time")


@pytest.fixture(scope="module")
def slurm(isolated, active_path, tmp_path_factory):
    prefix = isolated("nsenter", "munged", "slurmctld", "slurmd", "sbatch")
    folder = tmp_path_factory.mktemp("slurm")
    command = [*prefix, ROOT / "tests/cluster/slurm.sh", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as daemons:
        assert daemons.stdout.readline() == "ready\n"
        yield Cluster(daemons.pid, folder, active_path)


@pytest.fixture
def files(tmp_path):
    for name in ("out", "expected"):
        (tmp_path / name).mkdir()
    return write_sites(tmp_path, rows=200, sites=4)


def test_a_training_job_is_signalled_requeued_and_finishes(slurm, ppdm, files, tmp_path):
    ppdm("train", *files, "--threads", 2, "-o", tmp_path / "expected" / "model.h5")
    job = slurm.submit(tmp_path, "train", *files, "-o", "out/model.h5")
    checkpoint = tmp_path / f"ppdm-checkpoint-{job}"
    # The job is frozen while it is signalled, so that it cannot finish first however fast it is.
    wait_until(lambda: len(list(checkpoint.glob("*/position.json"))) == 4, pause=0.005)
    slurm.run("scancel", "--signal=STOP", job)
    assert slurm.field(job, "NumNodes") == {"2"}
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    time.sleep(2)
    slurm.run("scancel", "--signal=CONT", job)

    wait_until(lambda: slurm.field(job, "JobState") <= {"PENDING", *ENDED})
    # A requeued job is held for minutes. Before the old step has gone, it would lose its PMI socket to it.
    wait_until(slurm.is_idle)
    slurm.run("scontrol", "update", f"job={job}", "StartTime=now")
    output = slurm.complete(job, tmp_path)
    assert slurm.field(job, "Restarts") == {"1"}
    assert re.search("Stopped: the checkpoint is saved.*Requeueing.*resuming from", output, re.DOTALL)
    assert "4 ranks" in output and "threads each: 2" in output
    assert difference(tmp_path / "out", tmp_path / "expected") < 1e-9 and not checkpoint.exists()


@pytest.mark.mpi
def test_a_dictionary_job(slurm, ppdm, files, tmp_path):
    arguments = [*files, "--label", "class", "--atoms", 3]
    ppdm("dictionary", "fit", *arguments, "-o", tmp_path / "expected")
    slurm.complete(slurm.submit(tmp_path, "dictionary", *arguments, "-o", "out"), tmp_path)
    assert difference(tmp_path / "out", tmp_path / "expected") < 1e-9


def test_a_job_with_bad_input_fails_and_is_not_requeued(slurm, files, tmp_path):
    files[2].unlink()
    job = slurm.submit(tmp_path, "train", *files, "-o", "model.h5")
    assert f"Error: site 2, {files[2]}" in slurm.complete(job, tmp_path, "FAILED")
    assert slurm.field(job, "ExitCode") == {"2:0"} and slurm.field(job, "Restarts") == {"0"}


def test_the_reproduction_array(slurm, ppdm, tmp_path):
    job = slurm.submit(tmp_path, "reproduce", "--repeats", 2, flags=["--array=0,1"])
    slurm.complete(job, tmp_path)
    folder = tmp_path / f"ppdm-reproduce-{job}"
    results = {path.name: json.loads(path.read_text()) for path in folder.iterdir()}
    assert results.keys() == {"iris.json", "diabetes.json"}
    assert results["iris.json"] == ppdm("reproduce", "--dataset", "iris", "--repeats", 2, "--json").json
    assert results["diabetes.json"]["skipped"] == ["diabetes"]


def test_the_last_task_of_an_array_requeues_only_itself(slurm, tmp_path):
    job = slurm.submit(tmp_path, "reproduce", "--repeats", 500, flags=["--array=0,5", "--ntasks=1"])
    wait_until(lambda: len(list(tmp_path.glob("ppdm-checkpoint-*/*/position.json"))) == 2)
    assert slurm.field(f"{job}_5", "JobId") == {job}
    slurm.run("scancel", "--batch", "--signal=USR1", f"{job}_5")
    wait_until(lambda: slurm.field(f"{job}_5", "Restarts") == {"1"})
    other = slurm.field(f"{job}_0", "Restarts"), slurm.field(f"{job}_0", "JobState")
    slurm.run("scancel", job)
    wait_until(slurm.is_idle)
    assert other == ({"0"}, {"RUNNING"})


@pytest.mark.parametrize("plugin", ["none", "pmi2"])
def test_a_command_in_an_interactive_shell_runs_alone(slurm, files, tmp_path, plugin):
    # Only the first task has the terminal, and the others' shells end at once for lack of input.
    (tmp_path / "typed.sh").write_text(
        "[ -t 1 ] || exit 0\nppdm stats site-*.csv --json >stats.json\nexit $?\n"
    )
    slurm.run("script", "-qec", f"srun --mpi={plugin} -n 2 --pty bash typed.sh", "/dev/null", cwd=tmp_path)
    assert json.loads((tmp_path / "stats.json").read_text())["rows"] == 800


def test_srun_without_an_mpi_plugin_is_explained(slurm, files):
    done = slurm.run("srun", "--mpi=none", "--ntasks=2", "ppdm", "stats", *files, check=False)
    assert done.returncode != 0 and done.stderr.count("2 separate worlds of size 1") == 1


def test_mpi_starts_whatever_was_left_on_the_heap(slurm):
    litter = "import os; blocks = [os.urandom(6000) for _ in range(4000)]; del blocks[::2]"
    join = "from ppdm_mpi.network.mpi import world; print(world.communicator().size)"
    srun = ["srun", "--mpi=pmi2", "--nodes=2", "--kill-on-bad-exit=1"]
    assert slurm.run(*srun, sys.executable, "-c", f"{litter}; {join}").stdout == "2\n2\n"


@pytest.mark.parametrize(("kind", "sizes"), [("strong", [1, 2, 3]), ("weak", [1])])
def test_a_sweep_doubles_the_ranks_up_to_the_job_s(slurm, tmp_path, kind, sizes):
    small = ["--rows", 4000, "--repeats", 1]
    job = slurm.submit(tmp_path, f"{kind}-scaling", *small, flags=[f"--ntasks={sizes[-1]}"])
    slurm.complete(job, tmp_path)
    records = sorted((tmp_path / f"ppdm-{kind}-scaling-{job}").glob(f"{kind}-*.json"))
    assert [json.loads(path.read_text())["runs"][0]["ranks"] for path in records] == sizes
