"""Running a program from Python: all sites in this process, or one site at each rank of a communicator."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from ppdm_mpi.errors import InputError, PpdmError
from ppdm_mpi.estimators.messages import python_errors, warn
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, RunResult, run_sites
from ppdm_mpi.options import Option, Whole

T = TypeVar("T")


def run_options(comm: Any, **options: Any) -> RunOptions:
    """Without a communicator or a broker, all sites stay in this process, even under a launcher."""
    graph = options.pop("graph")
    return RunOptions(
        comm=comm,
        alone=comm is None and options.get("broker") is None,
        on_warning=warn,
        graph=graph and os.fspath(graph),
        **options,
    )


def whole_number(name: str, value: Any, least: int = 1) -> int:
    return int(Option(least, "", Whole(least), name=name).checked(value))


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


def run(count: int, program: Callable[[Federation], Awaitable[T]], options: RunOptions) -> RunResult[T]:
    with python_errors():
        return run_sites(count, program, options)
