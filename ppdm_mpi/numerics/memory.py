"""Estimates of the memory that training needs beyond the rows, and of what there is.

`ulimit -v` and `-d` count memory that is only reserved, as by a library or a thread. Libraries crash or
spin when they are denied it, so it is checked for first. This module loads none of them.
"""

from __future__ import annotations

import ctypes
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ppdm_mpi.errors import InputError

#: Each limit: its flag, the line of /proc/self/status that counts against it, and what NumPy, SciPy, Arrow
#: and HDF5 take of it on one thread, with a tenth to spare.
_ULIMITS = {
    resource.RLIMIT_AS: ("-v", "VmSize", 480 * 10**6),
    resource.RLIMIT_DATA: ("-d", "VmData", 270 * 10**6),
}
#: The room under a limit that is worth one more thread, with its stack, its heap and its buffers for BLAS.
_THREAD_ROOM = 1 << 30
#: Less is not worth a look at /proc. If even that is lacking, NumPy says so.
_ALWAYS_FITS = 1 << 24
_M_ARENA_MAX = -8


class _CgroupFiles(NamedTuple):
    limit: str
    usage: str
    #: The lines of memory.stat that count cached files.
    cached: tuple[str, str]


_CGROUP_V1 = _CgroupFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
)
_CGROUP_V2 = _CgroupFiles("memory.max", "memory.current", ("inactive_file", "active_file"))


def exact_module_bytes(rows: int) -> int:
    """An exact module factors its rows × rows kernel matrix in place, in float64 at worst."""
    return 8 * rows * rows


def basis_bytes(landmarks: int) -> int:
    """A site holds about five landmarks × landmarks matrices while it sums and solves."""
    return 5 * 8 * landmarks * landmarks


def available_bytes(root: Path = Path("/")) -> int:
    """What this process can still take: the machine's, or less under a job's or container's limit.

    `root` is where /proc and /sys are found.
    """
    free = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, KeyError):
        free.append(1024 * _figures(root / "proc/meminfo")["MemAvailable"])
    with suppress(OSError):
        free += _free_in_cgroups(root)
    return max(min([*free, *_free_under_ulimits(root).values()]), 0)


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Refuse `what` now if it would not fit."""
    if needed > _ALWAYS_FITS and needed > (free := available_bytes()):
        limits = [f" under `ulimit {flag}`" for flag, room in _free_under_ulimits().items() if room <= free]
        raise InputError(
            f"{what} needs {size_text(needed)} of memory, and {size_text(free)} are free"
            f"{''.join(limits[:1])}. {remedy}"
        )


def size_text(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size < 1e10 else f"{size / 1e9:,.1f} GB"


def threads_under_ulimits() -> int | None:
    """The most threads for which there is room now. None without a limit."""
    return min((1 + max(room, 0) // _THREAD_ROOM for room in _free_under_ulimits().values()), default=None)


def fit_under_ulimits() -> None:
    """Before the libraries load: refuse a limit that they exceed, and have them reserve little under any."""
    for kind, (flag, _, needed) in _ULIMITS.items():
        if 0 <= (limit := resource.getrlimit(kind)[0]) < needed:
            raise InputError(
                f"`ulimit {flag}` allows {size_text(limit)} of memory, and ppdm's libraries alone need about "
                f"{size_text(needed)}. Raise the limit"
            )
    if threads := min(threads_under_ulimits() or 0, os.cpu_count() or 1):
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            asked = os.environ.get(name, "")
            os.environ[name] = str(min(int(asked) or threads, threads) if asked.isdecimal() else threads)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        with suppress(AttributeError):  # only glibc has it, and reserves 64 MB for each thread's heap
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, threads)


def _free_under_ulimits(root: Path = Path("/")) -> dict[str, int]:
    """By the flag of each limit that is set."""
    free = {}
    for kind, (flag, used, _) in _ULIMITS.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free[flag] = limit
            with suppress(OSError, KeyError):
                free[flag] -= 1024 * _figures(root / "proc/self/status")[used]
    return free


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """The room left in this process's cgroup and in each one above it, in both versions of cgroups."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _CGROUP_V1 if controllers else _CGROUP_V2
        # A container sees its own cgroup as the top one, so the walk goes all the way up.
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / level.relative_to("/")
            with suppress(OSError, ValueError):  # "max" is no limit
                yield int((folder / files.limit).read_text()) - _used_in_cgroup(folder, files)


def _used_in_cgroup(folder: Path, files: _CgroupFiles) -> int:
    """Cached files count as usage, but the kernel drops them before it kills a process."""
    used = 0
    with suppress(OSError, ValueError):
        used = int((folder / files.usage).read_text())
        figures = _figures(folder / "memory.stat")
        used -= sum(figures.get(name, 0) for name in files.cached)
    return max(used, 0)


def _figures(path: Path) -> dict[str, int]:
    """The numbers in a file of lines such as "MemAvailable: 12 kB" or "inactive_file 4096"."""
    return {name: int(value) for name, value in re.findall(r"^(\w+):?\s+(\d+)", path.read_text(), re.M)}
