"""What `ppdm check` finds out about the ranks: their software and their memory."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Any

from ppdm_mpi import __version__
from ppdm_mpi.methods.kernel.networks import fused
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.memory import basis_bytes, exact_module_bytes

_PACKAGES = ("numpy", "scipy", "pyarrow", "mpi4py", "cryptography", "h5py")
#: A rank's need follows from its rows, so only a power of two above it is told, and at least this.
_LEAST_TOLD = 16 << 20


def describe_rank(
    site: Site, mpi: str | None, free: int, held: list[tuple[int, int]], landmarks: int
) -> dict[str, Any]:
    data = sum(size for _, size in held)
    versions = {"ppdm-mpi": __version__, "Python": platform.python_version(), "MPI": mpi}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        # Sites are dealt to the ranks in turn, so a rank's first site has its number.
        "rank": site.index,
        "node": None if site.own_users else platform.node(),
        "versions": versions,
        "kernel": fused.in_use(),
        "free": free,
        "needed": _rounded_up(data + basis_bytes(landmarks)),
        "needed_exact": _rounded_up(data + exact_module_bytes(max(rows for rows, _ in held))),
    }


def _rounded_up(size: int) -> int:
    return 1 << (max(size, _LEAST_TOLD) - 1).bit_length()


def rank_problems(ranks: list[dict[str, Any]], warn: Callable[[str], None]) -> list[str]:
    """Differences between ranks that stop a job. Lesser ones, and doubts about memory, are warnings."""
    problems = []
    for package in dict.fromkeys(name for about in ranks for name in about["versions"]):
        first = {about["versions"].get(package): about["rank"] for about in reversed(ranks)}
        if len(first) > 1:
            where = ", ".join(
                f"{version or 'none'} on rank {rank}" for version, rank in reversed(first.items())
            )
            text = f"the ranks run different versions of {package}: {where}"
            if package in ("ppdm-mpi", "MPI"):
                problems.append(f"{text}; install the same one everywhere")
            else:
                warn(f"{text}, so results may differ in their last digits")
    needed: Counter[str] = Counter()
    nodes = [(about["node"] or f"the machine of site {about['rank']}", about) for about in ranks]
    for node, about in nodes:
        needed[node] += about["needed"]
    for node, about in dict(nodes).items():
        if needed[node] > about["free"]:
            warn(
                f"training may need up to {needed[node] / 2**30:,.1f} GiB on {node}, which has "
                f"{about['free'] / 2**30:,.1f} GiB free; lower --basis-size, or use more nodes"
            )
    return problems
