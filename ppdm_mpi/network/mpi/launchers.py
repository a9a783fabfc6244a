"""What a launcher tells a process through its environment."""

from __future__ import annotations

import os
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
    for name, rank, size in _LAUNCHERS:
        if environment.get(size, "").isdecimal() and environment.get(rank, "0").isdecimal():
            return Launcher(name, int(environment.get(rank, "0")), int(environment[size]))
    for rank in _RANK_ONLY:
        if environment.get(rank, "").isdecimal():
            return Launcher(f"a launcher that sets {rank}", int(environment[rank]), None)
    return Launcher(None, 0, 1)


def first_on_node() -> bool:
    given = [os.environ[name] for name in _RANK_ON_NODE if name in os.environ]
    return launcher().rank == 0 or given[:1] == ["0"]
