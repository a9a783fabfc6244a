"""Running programs and commands from tests."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.network.scheduler import simulate
from ppdm_mpi.numerics.threads import use_threads

ROOT = Path(__file__).parent.parent

#: Keeps traffic on this machine, and lets Open MPI 4 and 5 run as root and on more ranks than cores.
MPI_ENVIRONMENT = {
    "UCX_NET_DEVICES": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def declare(topic="x", kind="masked"):
    """A release for a test's own program."""
    return Release(topic, f"The sites learned {topic}.", kind)


def federate(count, program, *, on_send=None, on_warning=lambda text: None, shuffle=None, **terms):
    """The results of `program(fed)` at `count` sites in this process."""
    with use_threads(None):
        return simulate(
            count,
            lambda site: program(Federation(site, Terms(**terms))),
            on_send=on_send,
            on_warning=on_warning,
            shuffle=shuffle,
        )


@dataclass
class Finished:
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def find_mpiexec():
    """The launcher beside this Python, as the `mpich` extra installs it, or else the one on the path."""
    return shutil.which(
        "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    )


def start(argv, env=None, cwd=None):
    return subprocess.Popen(
        [str(word) for word in argv],
        env={**os.environ, **MPI_ENVIRONMENT, "PYTHONPATH": str(ROOT), **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, timeout=120):
    """Wait for a process from `start`. If time runs out, end it and what it started."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()  # a launcher passes this on to its ranks
        try:
            stdout, stderr = process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            stdout = stderr = ""
        raise AssertionError(f"{process.args} ran for over {timeout} s\n{stdout}\n{stderr}") from None
    return Finished(process.returncode, stdout, stderr)
