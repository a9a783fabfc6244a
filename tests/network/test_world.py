import sys

import pytest

from ppdm_mpi.network.mpi.launchers import launcher
from tests.helpers import ROOT, finish, start

STATS = (sys.executable, "-m", "ppdm_mpi", "stats", ROOT / "ppdm_mpi/data/bundled/iris.csv", "--sites", 3)


@pytest.mark.parametrize(
    ("environment", "rank", "size"),
    [
        ({}, 0, 1),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, 0, 1),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "3"}, 3, 8),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "PMI_SIZE": "8", "PMI_RANK": "5"}, 5, 8),
        ({"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "2", "PMIX_RANK": "2"}, 2, 4),
        ({"PMIX_RANK": "2"}, 2, None),
        ({"PMI_SIZE": "", "PMI_RANK": "x"}, 0, 1),
    ],
)
def test_the_launcher_is_read_from_the_environment(environment, rank, size):
    assert launcher(environment)[1:] == (rank, size)


@pytest.mark.mpi
def test_separate_worlds_of_one_are_explained_once():
    step = {"SLURM_STEP_NUM_TASKS": "2"}
    tasks = [start(STATS, {**step, "SLURM_PROCID": str(rank)}) for rank in range(2)]
    first, second = map(finish, tasks)
    assert "2 separate worlds of size 1" in first.stderr and "--mpi=pmi2" in first.stderr
    assert (first.returncode, second.returncode, first.stdout + second.stdout) == (1, 1, "")
    assert "Error" not in second.stderr


def test_a_missing_library_gets_the_install_hint_and_is_not_needed_without_a_launcher(tmp_path):
    missing = {"MPI4PY_LIBMPI": str(tmp_path / "libmpi.so")}
    # Rank 2 is the first on its node, where alone the library may be missing.
    done = finish(start(STATS, {**missing, "PMI_SIZE": "4", "PMI_RANK": "2", "MPI_LOCALRANKID": "0"}))
    assert done.returncode == 1 and "pip install mpich" in done.stderr and "Traceback" not in done.stderr
    assert "150 rows" in finish(start(STATS, missing)).stdout
