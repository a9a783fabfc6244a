"""Running a program from Python: all sites in this process, or one site at each rank of a communicator."""

from __future__ import annotations

import json
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any, TypeVar

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.estimators.messages import python_errors, warn
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import Outcome, RunOptions, run_sites

T = TypeVar("T")


def run_options(comm: Any, **options: Any) -> RunOptions:
    """Without a communicator all sites stay in this process, even under a launcher."""
    for name in ("min_rows", "threads"):
        if options.get(name) is not None:
            options[name] = whole_number(name, options[name])
    if not (isinstance(timeout := options["timeout"], Real) and 0 < float(timeout) < math.inf):
        raise InputError(f"timeout must be a number of seconds above zero, not {timeout!r}")
    return RunOptions(comm=comm, alone=comm is None, on_warning=warn, **options)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(value)


@contextmanager
def preparing(comm: Any) -> Iterator[None]:
    """Around the local checks before `run`. If they fail, the other ranks' `run` fails too."""
    if comm is not None and not (hasattr(comm, "Get_rank") and comm and comm.Is_intra()):
        raise InputError(f"comm must be an mpi4py communicator that holds this rank, not {comm!r}")
    try:
        with python_errors():
            yield
    except Exception as error:
        if comm is None:
            raise
        failure = error if isinstance(error, PpdmError) else InputError(str(error), site=comm.rank)

        async def fail(fed: Federation) -> None:
            raise failure

        with suppress(PpdmError):
            run_sites(comm.size, fail, RunOptions(comm=comm))
        if failure is error:
            raise
        raise failure from error


def run(
    count: int, program: Callable[[Federation], Awaitable[T]], options: RunOptions, call: Mapping[str, Any]
) -> Outcome[T]:
    """Run `program`. `call` holds what all ranks must have been given alike, apart from the terms."""

    async def checked(fed: Federation) -> T:
        if options.comm is not None:
            await _check_alike(fed, {**call, **asdict(fed.terms)})
        return await program(fed)

    with python_errors():
        return run_sites(count, checked, options)


async def _check_alike(fed: Federation, call: Mapping[str, Any]) -> None:
    """A script can give its ranks different settings, which would give a wrong sum or a deadlock."""
    own, site = json.loads(json.dumps(call)), fed.site
    # Straight from site 0, since the ranks may not even agree on the graph.
    if site.index == 0:
        for other in range(1, site.count):
            site.send(other, "settings", "public", header=own)
        return
    first = (await site.receive(0, "settings")).header
    for name, value in own.items():
        if first.get(name) != value:
            raise InputError(
                f"the {name} is {value!r} here, but {first.get(name)!r} at site 0; all ranks need the same"
            )
