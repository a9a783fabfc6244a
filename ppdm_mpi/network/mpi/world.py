"""Starts MPI if a launcher started this process, and ends it. No other module imports mpi4py."""

from __future__ import annotations

import ctypes
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from types import ModuleType
from typing import Any

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.network.mpi import pmi
from ppdm_mpi.network.mpi.deadline import deadline
from ppdm_mpi.network.mpi.launchers import first_on_node, launcher, lost_connection
from ppdm_mpi.network.watchdog import TIMEOUT, end_process

_aborting = False
_INHERITED = (
    "If the command only inherited those variables, as in a shell inside a job step, run it alone by putting "
    "PPDM_ALONE=1 before it"
)


def mpi() -> ModuleType:
    """The initialised `mpi4py.MPI`."""
    try:
        MPI = _load()
    except (ImportError, RuntimeError, OSError) as error:
        raise _start_up_error(
            "no MPI library could be loaded. On a workstation run `pip install mpich`, or install this "
            "package with its `mpich` extra; on a cluster, load its MPI module first",
            prints_here=first_on_node(),
        ) from error
    if not MPI.Is_initialized():
        with pmi.short_lines() if MPI.get_vendor()[0] == "MPICH" else nullcontext():
            _call(MPI, "MPI_Init_thread", None, None, MPI.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
        for comm in (MPI.COMM_WORLD, MPI.COMM_SELF):
            comm.Set_errhandler(MPI.ERRORS_RETURN)
    return MPI


def started() -> bool:
    """Whether MPI is running in this process."""
    MPI = sys.modules.get("mpi4py.MPI")
    return bool(MPI and MPI.Is_initialized() and not MPI.Is_finalized())


def communicator(
    timeout: float = TIMEOUT, sites: int = 0, end: Callable[[str], None] = end_process
) -> Any | None:
    """The launcher's world, or None if this process is alone. MPI is not even loaded then.

    Starting MPI waits for all ranks. The arguments are for the `deadline` on that.
    """
    name, rank, size = launcher()
    if size == 1:
        return None
    if not started() and lost_connection():
        cause = f"this process has the variables of {name}, but no connection to it. {_INHERITED}"
        raise _start_up_error(cause, prints_here=True)
    with deadline(timeout, "starting", sites, end):
        world = mpi().COMM_WORLD
    if size is not None and world.size != size:
        raise _start_up_error(
            f"{name} started {size} processes, but {vendor()} sees {size} separate worlds of size "
            f"{world.size}: the launcher does not belong to this MPI library. Use the library's own mpiexec, "
            f"or `srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI. {_INHERITED}",
            prints_here=rank == 0,
        )
    return world if world.size > 1 else None


def abort(status: int) -> None:
    mpi().COMM_WORLD.Abort(status)


def abort_at_exit(status: int) -> None:
    """Have this process end the whole job when it exits, instead of waiting for ranks that may never come."""
    from mpi4py.run import set_abort_status

    global _aborting
    _aborting = True
    set_abort_status(status)


def leave(status: int, timeout: float, sites: int) -> None:
    """Shut MPI down, if it runs, and exit. mpi4py's own call at exit could wait for the ranks for ever."""
    if started() and not _aborting:
        with deadline(timeout, "shutting down", sites):
            with suppress(OSError):
                sys.stdout.flush()
            _call(mpi(), "MPI_Finalize")
            # The interpreter's own exit takes a quarter of a second, in which no rank would see a stall.
            # C's exit handlers must still run: MPICH signs off in one, or its launcher kills the others.
            ctypes.CDLL(None).exit(status)


def describe() -> dict[str, Any]:
    """The launcher, the number of ranks and the MPI library, for people to read."""
    name, _, size = launcher()
    if size == 1:
        return {"launcher": name, "ranks": 1, "mpi": _vendor_if_installed()}
    return {"launcher": name, "ranks": mpi().COMM_WORLD.size, "mpi": vendor()}


def vendor() -> str:
    name, version = _load().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _load() -> ModuleType:
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc(initialize=False, finalize=True)
    from mpi4py import MPI

    return MPI


def _call(MPI: ModuleType, function: str, *arguments: Any) -> None:
    # mpi4py holds the interpreter's lock while MPI starts and ends, which would silence the deadline.
    if code := getattr(ctypes.CDLL(MPI.__file__), function)(*arguments):
        raise _start_up_error(f"{function} failed with the error code {code}", prints_here=True)


def _vendor_if_installed() -> str | None:
    # A child is asked, since loading MPI here would change how the caller's own import starts it.
    code = "from ppdm_mpi.network.mpi.world import vendor; print(vendor())"
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    return child.stdout.strip() or None


def _start_up_error(cause: str, prints_here: bool) -> PpdmError:
    """An error that a process finds for itself, before the ranks can talk."""
    if not prints_here:
        # A launcher may end all processes when the first exits, and the one that prints may be slower.
        time.sleep(2)
    error = PpdmError(cause)
    error.prints_here = prints_here
    return error
