"""What a launcher tells a process through its environment."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from typing import NamedTuple

#: (launcher, variable for the rank, variable for the size). An MPI launcher inside a SLURM step inherits
#: the step's variables, so it comes first. SLURM_NTASKS is left out: plain batch commands have it too.
_LAUNCHERS = (
    ("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
#: Launchers that give a rank but no size.
_RANK_ONLY = ("PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "PMI_RANK", "PMI_ID")
_RANK_ON_NODE = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID")


class Launcher(NamedTuple):
    name: str | None
    rank: int
    size: int | None


def launcher(environment: Mapping[str, str] = os.environ) -> Launcher:
    """The launcher's name, the process's rank and the number of ranks. Without a launcher: None, 0, 1."""
    if environment.get("PPDM_ALONE") or _in_interactive_step(environment):
        return Launcher(None, 0, 1)
    for name, rank, size in _LAUNCHERS:
        if environment.get(size, "").isdecimal() and environment.get(rank, "0").isdecimal():
            return Launcher(name, int(environment.get(rank, "0")), int(environment[size]))
    for rank in _RANK_ONLY:
        if environment.get(rank, "").isdecimal():
            return Launcher(f"a launcher that sets {rank}", int(environment[rank]), None)
    return Launcher(None, 0, 1)


def _in_interactive_step(environment: Mapping[str, str]) -> bool:
    """Whether this is a command in the shell of `srun --pty`, which has the variables of that step."""
    task = environment.get("SLURM_TASK_PID")
    launched_from_the_shell = "MPI_LOCALRANKID" in environment or "OMPI_COMM_WORLD_SIZE" in environment
    if "SLURM_PTY_PORT" not in environment or task == str(os.getpid()) or launched_from_the_shell:
        return False
    # A further srun inherits the port too. But its tasks write to pipes or files, and these to devices.
    return task is None or os.path.realpath(f"/proc/{task}/fd/1").startswith("/dev/")


def lost_connection() -> bool:
    """Whether the launcher's socket is named but closed, as in a program that a rank has started."""
    number = os.environ.get("PMI_FD", "")
    try:
        return number.isdecimal() and not stat.S_ISSOCK(os.fstat(int(number)).st_mode)
    except OSError:
        return True


def first_on_node() -> bool:
    given = [os.environ[name] for name in _RANK_ON_NODE if name in os.environ]
    return launcher().rank == 0 or given[:1] == ["0"]
