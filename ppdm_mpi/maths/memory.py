"""Estimates of the memory that training needs beyond the rows, and of what there is."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def exact_module_bytes(rows: int) -> int:
    """An exact module factors its rows × rows kernel matrix in place, in float64 at worst."""
    return 8 * rows * rows


def basis_bytes(landmarks: int) -> int:
    """A site holds about five landmarks × landmarks matrices while it sums and solves."""
    return 5 * 8 * landmarks * landmarks


def available_bytes() -> int:
    """What this process can still take: the machine's, or less under a job's or container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError, IndexError):
        limits.append(1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    with suppress(OSError, IndexError):
        group = Path(Path("/proc/self/cgroup").read_text().split("0::")[1].splitlines()[0])
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):
                limits.append(int(Path(f"/sys/fs/cgroup{folder}/memory.max").read_text()))
    with suppress(ImportError):
        import resource

        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(address_space)
    return min(limits)
