"""Flags that many commands share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import click

from ppdm_mpi import api

Command = Callable[..., Any]


class Positive(click.ParamType):
    """A finite number above zero. `click.FloatRange` lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:
            self.fail(f"{value} is not a number above zero", param, ctx)
        return number


def bundle(
    name: str, build: Callable[..., Any], flags: Sequence[click.Option]
) -> Callable[[Command], Command]:
    """A decorator that adds `flags` to a command, and passes it `name=build(**their values)`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def bundled(**values: Any) -> Any:
            built = build(**{flag.name: values.pop(flag.name) for flag in flags if flag.name})
            return command(**values, **{name: built})

        bundled.__dict__["__click_params__"] = [*getattr(command, "__click_params__", ()), *reversed(flags)]
        return bundled

    return decorate


RUN_FLAGS = [
    click.Option(["--seed"], type=click.IntRange(0), default=0, metavar="N", help="Public seed (default 0)."),
    click.Option(
        ["--graph"],
        metavar="NAME|FILE",
        help="Who talks to whom in a sum: hypercube (default), inverse-chord, cycle, random-regular, "
        "or a file of edges.",
    ),
    click.Option(
        ["--privacy"],
        type=click.Choice(["masks", "chunks", "none"]),
        default="masks",
        help="How a site's part of a sum is hidden (default: masks).",
    ),
    click.Option(
        ["--step"],
        type=click.Choice(["chebyshev", "plain"]),
        default="chebyshev",
        help="The consensus step on graphs other than the hypercube (default: chebyshev).",
    ),
    click.Option(
        ["--breach"],
        type=Positive(),
        default=1e-6,
        metavar="P",
        help="With chunks, the highest chance that one neighbour gets all of a site's (default 1e-6).",
    ),
    click.Option(
        ["--min-rows"],
        type=click.IntRange(1),
        default=5,
        metavar="N",
        help="Fewest rows behind any released mean, covariance or atom (default 5).",
    ),
    click.Option(["--ledger"], metavar="DIR", help="Have each site record here all that it sends."),
    click.Option(["--checkpoint"], metavar="DIR", help="Save progress here, and resume from it."),
    click.Option(
        ["--timeout"],
        type=Positive(),
        default=300.0,
        metavar="SECONDS",
        help="End the job if a rank gives no sign of life for this long (default 300).",
    ),
    click.Option(
        ["--threads"],
        type=click.IntRange(1),
        metavar="N",
        help="Threads for each rank (default: its share of the cores).",
    ),
    click.Option(["--quiet"], is_flag=True, help="Show no progress. Warnings still appear."),
]

run_options = bundle("run", lambda **values: api.RunOptions(**values), RUN_FLAGS)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
