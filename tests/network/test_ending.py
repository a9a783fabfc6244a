"""Whatever one rank does, and whenever, the job ends with one message."""

import sys

import pytest

from tests.helpers import ROOT, finish, start

pytestmark = pytest.mark.mpi

FAULTY = (sys.executable, ROOT / "tests" / "faulty.py")
RESULT = 430  # x ← (4x + 6) mod 1,000, twelve times from 0


def errors(done):
    assert "Traceback" not in done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith(("Error: ", "Stopped: "))]


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("refuse all before", 2, "Error: own.csv, line 7: a bad cell"),
        ("misuse 1 before", 2, "Error: a bad flag"),
        ("crash 1 during", 1, "unexpected ZeroDivisionError while counting"),
        ("exit 1 during", 1, "unexpected SystemExit while counting"),
        ("refuse 0 between", 2, "Error: own.csv, line 7: a bad cell"),
        ("refuse 1 after", 2, "Error: own.csv, line 7: a bad cell"),
        ("refuse-amid-work all during", 2, "own.csv, line 7: a bad cell"),
    ],
)
@pytest.mark.slow
def test_an_error_on_any_rank_ends_all(mpiexec, fault, status, message):
    done = mpiexec(2, *FAULTY, *fault.split(), check=False)
    (error,) = errors(done)
    assert message in error and done.returncode == status


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("stop 2 during", "site 2 (rank 2) has stalled while counting"),
        ("hang 1 during", "site 1 (rank 1) has stalled while counting"),
        ("wait 1 during", "every rank has waited"),
        ("hang 1 before", "a rank has stalled or exited while starting"),
        *(
            pytest.param(*case, marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc"))
            for case in [
                ("stop 1 before", "site 1 (rank 1) has stalled while starting"),
                ("stop 0 after", "site 0 (rank 0) has stalled while outside a run"),
                ("stop 1 shutdown", "site 1 (rank 1) has stalled while shutting down"),
            ]
        ),
    ],
)
@pytest.mark.slow
def test_a_stall_is_reported(mpiexec, fault, message):
    patience = {"LEAST_PATIENCE": "1" if fault == "hang 1 before" else "60"}
    done = mpiexec(3, *FAULTY, *fault.split(), "--timeout", 1.5, check=False, env=patience)
    assert message in errors(done)[0] and done.returncode != 0


@pytest.mark.slow
def test_nothing_runs_that_could_stall_once_mpi_has_ended(mpiexec):
    assert mpiexec(2, *FAULTY, "hang", 1, "exit", timeout=60).stdout == f"{RESULT} 0\n"


@pytest.mark.slow
def test_a_process_on_its_own_notices_its_stall():
    done = finish(start([*FAULTY, "hang", 0, "during", "--timeout", 0.5]))
    (error,) = errors(done)
    assert "(rank 0) has stalled while counting" in error and done.returncode == 1


@pytest.mark.slow
def test_a_long_factorisation_is_not_a_stall(mpiexec):
    assert mpiexec(2, *FAULTY, "factorise", 1, "during", "--timeout", 1.5).stdout == f"{RESULT} 0\n"


@pytest.mark.parametrize(("action", "ranks", "resumed_from"), [("usr1", 1, {6, 7}), ("kill", 5, {5})])
@pytest.mark.slow
def test_a_run_resumes_on_another_number_of_ranks(mpiexec, tmp_path, action, ranks, resumed_from):
    first = mpiexec(2, *FAULTY, action, 1, "during", "--checkpoint", tmp_path, check=False)
    if action == "usr1":
        assert first.returncode == 75 and "run the same command again" in errors(first)[0]
    assert first.returncode != 0
    second = mpiexec(ranks, *FAULTY, "crash", 0, "never", "--checkpoint", tmp_path)
    result, first_step = map(int, second.stdout.split())
    assert result == RESULT and first_step in resumed_from
    assert "sites 0, 1, 2, 3: counting" in second.stderr


def test_usr1_without_a_checkpoint_is_ignored():
    assert finish(start([*FAULTY, "usr1", 0, "during"])).stdout == f"{RESULT} 0\n"


def test_leaving_runs_the_exit_handlers_in_which_mpi_may_sign_off(mpiexec):
    script = """
import ctypes
from ppdm_mpi.network.mpi import world
world.communicator()
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.puts, ctypes.c_char_p(words := b"signed off"), None)
world.leave(0, 60, 2)
"""
    assert mpiexec(2, sys.executable, "-c", script).stdout.count("signed off") == 2
