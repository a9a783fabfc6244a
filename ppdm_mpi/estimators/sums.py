"""The masked sum on its own."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.running import preparing, run, run_options
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.network.watchdog import TIMEOUT
from ppdm_mpi.storage.atomic import PathLike


def masked_sum(
    values: ArrayLike,
    comm: Any = None,
    *,
    exact: bool = False,
    graph: PathLike | None = None,
    ledger: PathLike | None = None,
    timeout: float = TIMEOUT,
) -> NDArray[Any]:
    """Add up the sites' arrays under pairwise masks. Every site gets the same bits.

    With `comm`, every rank is a site, and passes its own array. Without it, `values` holds one array for
    each site, and all sites run in this process.

    Integers are summed exactly, as int64. If any site has floats, the result is float64: with n sites each
    term is rounded by at most n·2⁻⁶¹ of the largest magnitude at any site, and all sites learn the power of
    two above that magnitude. With `exact`, each entry is correctly rounded, for 67 times the traffic.
    """
    with preparing(comm):
        options = run_options(comm, graph=graph and os.fspath(graph), ledger=ledger, timeout=timeout)
        array = _numbers(values)
        if comm is None and not (array.ndim and len(array)):
            raise InputError("give one array for each site, or this rank's own array and comm")

    async def program(fed: Federation) -> NDArray[Any]:
        own = array[fed.site.index] if comm is None else array
        if not await fed.sum_counts("sites with floats", own.dtype.kind == "f"):
            return await fed.sum_counts("values", own)
        return await (fed.sum_exact if exact else fed.sum)("values", own)

    call = {"call": "masked_sum", "shape": array.shape, "exact flag": bool(exact)}
    outcome = run(len(array) if comm is None else comm.size, program, options, call)
    return next(iter(outcome.results.values()))


def _numbers(values: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("the sites' arrays must all have one shape") from None
    if array.dtype.kind not in "biuf" or np.ma.is_masked(values):
        raise InputError("masked_sum takes real numbers of at most 64 bits, with none missing")
    return array
