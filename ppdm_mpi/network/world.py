"""Finds out whether a launcher started this process, and loads MPI if so. No other module imports mpi4py."""

from __future__ import annotations

import os
import subprocess
import sys
from types import ModuleType
from typing import Any

from ppdm_mpi.errors import PpdmError

#: (launcher, variable for the rank, variable for the size). An MPI launcher inside a SLURM step inherits
#: the step's variables, so it comes first. SLURM_NTASKS is left out: plain batch commands have it too.
_LAUNCHERS = (
    ("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
#: Launchers that give a rank but no size.
_RANK_ONLY = ("PMIX_RANK", "PALS_RANKID", "PMI_ID")


def launcher() -> tuple[str | None, int, int | None]:
    """The launcher's name, this process's rank and the number of ranks, as the environment has them."""
    for name, rank, size in _LAUNCHERS:
        if os.environ.get(size, "").isdigit():
            return name, int(os.environ.get(rank, "0")), int(os.environ[size])
    for rank in _RANK_ONLY:
        if os.environ.get(rank, "").isdigit():
            return f"a launcher that sets {rank}", int(os.environ[rank]), None
    return None, 0, 1


def mpi() -> ModuleType:
    """The initialised `mpi4py.MPI`."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise _unjoined(
            "no MPI library could be loaded. On a workstation run `pip install mpich`, or install this "
            "package with its `mpich` extra; on a cluster, load its MPI module first"
        ) from error
    return MPI


def started() -> bool:
    return "mpi4py.MPI" in sys.modules


def communicator() -> Any | None:
    """The launcher's world, or None if this process is alone. MPI is not even loaded then."""
    name, _, size = launcher()
    if size == 1:
        return None
    world = mpi().COMM_WORLD
    if size is not None and world.size != size:
        raise _unjoined(
            f"{name} started {size} processes, but {_vendor()} sees {size} separate worlds of size "
            f"{world.size}: the launcher does not belong to this MPI library. Use the library's own mpiexec, "
            "or `srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI"
        )
    return world if world.size > 1 else None


def abort_at_exit(status: int) -> None:
    """Have this process end the whole job when it exits, instead of waiting for ranks that may never come."""
    from mpi4py.run import set_abort_status

    set_abort_status(status)


def describe() -> dict[str, Any]:
    """The launcher, the number of ranks and the MPI library, for people to read."""
    name, _, size = launcher()
    if size == 1:
        return {"launcher": name, "ranks": 1, "mpi": _vendor_if_installed()}
    return {"launcher": name, "ranks": mpi().COMM_WORLD.size, "mpi": _vendor()}


def _vendor() -> str:
    name, version = mpi().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _vendor_if_installed() -> str | None:
    # A child is asked, since loading MPI here would either start it or leave it unusable for the caller.
    code = (
        "import mpi4py; mpi4py.rc.initialize = False; "
        "from ppdm_mpi.network.world import _vendor; print(_vendor())"
    )
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    return child.stdout.strip() or None


def _unjoined(cause: str) -> PpdmError:
    """An error that every process finds for itself, before they can talk."""
    error = PpdmError(cause)
    error.speaks = launcher()[1] == 0
    return error
