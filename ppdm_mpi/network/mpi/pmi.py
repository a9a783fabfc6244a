"""Keeps MPICH's start-up lines short enough for `srun --mpi=pmi2`.

SLURM tells a rank that a value may have 1,024 characters, but reads only 1,024 of a whole line. MPICH pads
its network address with whatever follows it in memory, cuts it to that length, and packs repeated
bytes. So a job on several nodes would fail to start by chance, with "value not properly terminated".
"""

from __future__ import annotations

import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PROMISED, _SAFE = b"vallen_max=1024", b"vallen_max=896"


@contextmanager
def short_lines() -> Iterator[None]:
    """Stand between MPI and SLURM while MPI starts, and lower the promised length. MPI remembers it."""
    if not {"SLURM_STEP_ID", "PMI_FD", "PMI_JOBID"} <= os.environ.keys():
        yield
        return
    number = int(os.environ["PMI_FD"])
    launcher = socket.socket(fileno=os.dup(number))
    library_end, our_end = socket.socketpair()
    with launcher, our_end:
        with library_end:
            os.dup2(library_end.fileno(), number)
        relay = threading.Thread(target=_relay, args=(our_end, launcher), name="ppdm pmi", daemon=True)
        relay.start()
        try:
            yield
        finally:
            os.dup2(launcher.fileno(), number)
            our_end.shutdown(socket.SHUT_RD)
            relay.join()


def _relay(library: socket.socket, launcher: socket.socket) -> None:
    with suppress(OSError):
        while True:
            for source in select.select([library, launcher], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    library.shutdown(socket.SHUT_WR)
                    return
                if source is library:
                    launcher.sendall(data)
                else:
                    library.sendall(data.replace(_PROMISED, _SAFE))
