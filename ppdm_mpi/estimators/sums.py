"""The masked sum on its own."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppdm_mpi.errors import InputError
from ppdm_mpi.estimators.running import preparing, run, run_options
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.network.watchdog import TIMEOUT
from ppdm_mpi.storage.atomic import PathLike

FLOATS = Release("sites with floats", "All sites learned how many of them passed floats.")
VALUES = Release("values", "All sites learned the sum of the caller's arrays.")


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
        options = run_options(comm, graph=graph, ledger=ledger, timeout=timeout)
        array = _numbers(values)
        if comm is None and not (array.ndim and len(array)):
            raise InputError("give one array for each site, or this rank's own array and comm")

    async def program(fed: Federation) -> NDArray[Any]:
        own = array[fed.site.index] if comm is None else array
        await consent(
            fed, Plan("masked_sum", [FLOATS, VALUES], {"shape": array.shape, "exact flag": bool(exact)}), 0
        )
        if fed.site.count == 2:
            fed.warn_of_risk(
                "with only two sites, each can subtract its own array from the total and learn the other's",
                "Bring in a third site, or go on only if the two may see each other's values",
            )
        if not await fed.sum_counts(FLOATS, own.dtype.kind == "f"):
            return await fed.sum_counts(VALUES, own)
        return await (fed.sum_exact if exact else fed.sum)(VALUES, own)

    outcome = run(len(array) if comm is None else comm.size, program, options)
    return next(iter(outcome.results.values()))


def _numbers(values: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("the sites' arrays must all have one shape") from None
    if array.dtype.kind not in "biuf" or np.ma.is_masked(values):
        raise InputError("masked_sum takes real numbers of at most 64 bits, with none missing")
    return array
