"""Ranks that were given the very same command, although it involves no other site.

`mpiexec -n 4 ppdm predict ...` should print its rows once, but `mpiexec -n 4 sh -c 'ppdm predict in-$RANK'`
should do four jobs, and the environment looks the same in both. So a rank looks at the other processes that
its launcher started on this node. Where it cannot see a twin, it does the work.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

import psutil

from ppdm_mpi.network.mpi.launchers import launcher

#: Seconds that the working rank stays for twins that are slow to start.
_LONGEST_WAIT = 10.0


def lower_rank_does_it() -> bool:
    return any(rank < launcher().rank for rank in _twins())


def wait_for_twins() -> None:
    """Stay until the higher ranks have seen this one and left. A late one would do the work again."""
    end = time.monotonic() + _LONGEST_WAIT
    while any(rank > launcher().rank for rank in _twins()) and time.monotonic() < end:
        time.sleep(0.05)


def _twins() -> list[int]:
    """The ranks of this process's siblings that have the same arguments and working folder."""
    # A rank with its input or output redirected has a job of its own, whatever its arguments.
    if os.path.isfile("/dev/stdin") or os.path.isfile("/dev/stdout"):
        return []
    ranks = []
    with suppress(psutil.Error):
        me = psutil.Process()
        command = (me.cmdline(), me.cwd())
        for sibling in psutil.Process(me.ppid()).children():
            with suppress(psutil.Error):
                if (sibling.cmdline(), sibling.cwd()) == command:
                    theirs = launcher(sibling.environ())
                    ranks += [theirs.rank] * (theirs.name == launcher().name)
    return ranks
