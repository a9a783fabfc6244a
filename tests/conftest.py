import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from ppdm_mpi.cli.main import run
from tests.helpers import Finished, find_mpiexec, finish, start

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mpiexec():
    """Run any program on `ranks` real ranks, under a time limit."""

    def launch(ranks, *argv, check=True, timeout=120, env=None, cwd=None):
        launcher = find_mpiexec()
        assert launcher, "no mpiexec found: install the `mpich` extra, or put an MPI on the path"
        done = finish(start([launcher, "-n", ranks, *argv], env, cwd), timeout)
        assert not check or done.returncode == 0, done.stderr
        return done

    return launch


@pytest.fixture
def ppdm(mpiexec, capfd):
    """Run the command in this process, or under mpiexec if `ranks` is given."""

    def command(*args, ranks=None, check=True, **launch):
        if ranks is not None:
            return mpiexec(ranks, sys.executable, "-m", "ppdm_mpi", *args, check=check, **launch)
        capfd.readouterr()
        done = Finished(run([str(word) for word in args]), *capfd.readouterr())
        assert not check or done.returncode == 0, done.stderr
        assert "Error: unexpected" not in done.stderr, done.stderr
        return done

    return command


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets that the project does not ship."""
    if not os.environ.get("PPDM_DATA"):
        pytest.skip("PPDM_DATA does not name a folder of further data sets")
    return Path(os.environ["PPDM_DATA"])
