"""Estimates of the memory that training needs beyond the rows, and of what there is."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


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
    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free.append(limit)
            with suppress(OSError, KeyError):
                free.append(limit - 1024 * _figures(root / "proc/self/status")[used])
    return max(min(free), 0)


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
