"""Flags that say which files are the sites', and how to read them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import Command, Flag, bundle, flags
from ppdm_mpi.data.options import ColumnOptions

SCHEME = click.Choice(["paper", "iid", "dirichlet", "clusters"])

_site_flag = partial(Flag, section="Sites")

_COLUMN_FLAGS = flags(ColumnOptions, "label", "drop", "categorical", "schema", "group")
_READING_FLAGS = flags(
    ColumnOptions,
    "where",
    "accept",
    "missing",
    "header",
    "delimiter",
    "decimal",
    "encoding",
    "skip_lines",
    "table",
    "dates",
)
_TIME_FLAG = flags(ColumnOptions, "time")
_TASK_FLAGS = flags(ColumnOptions, "task", "time", "positive")
_SITE_FLAGS: list[click.Parameter] = [
    click.Argument(["files"], nargs=-1, required=True),
    _site_flag(
        ["--sites"],
        type=click.IntRange(1),
        metavar="N",
        help="The number of sites, for a pattern such as 'site-{site}.csv' or to split one file in memory.",
    ),
    _site_flag(
        ["--site"],
        type=click.IntRange(0),
        metavar="I",
        help="This process is site I of --sites N, and FILES is its own file only.",
    ),
    _site_flag(["--scheme"], type=SCHEME, default="iid", help="How one file is split (default: iid)."),
]


def _sources(files: Sequence[str], sites: int | None, site: int | None, scheme: str, **values: Any) -> Any:
    return api.Sources(files, sites, ColumnOptions(**values), scheme, site)


#: Adds the argument FILES too, and passes `sources`.
source_options = bundle("sources", _sources, [*_SITE_FLAGS, *_COLUMN_FLAGS, *_TIME_FLAG, *_READING_FLAGS])
#: The same without `--time`, which a dictionary declares in its own way.
dictionary_source_options = bundle("sources", _sources, [*_SITE_FLAGS, *_COLUMN_FLAGS, *_READING_FLAGS])
#: With `--task`, for a command that has no settings of a model to take it from.
source_options_with_task = bundle(
    "sources", _sources, [*_SITE_FLAGS, *_COLUMN_FLAGS, *_TASK_FLAGS, *_READING_FLAGS]
)
#: Passes `columns`, for one file that is read with a model's encoding.
reading_options = bundle("columns", ColumnOptions, _READING_FLAGS)
#: Passes `columns`, for one file that no model describes yet.
column_options = bundle("columns", ColumnOptions, [*_COLUMN_FLAGS, *_TASK_FLAGS, *_READING_FLAGS])


def fixed_by_the_model(command: Command) -> Command:
    """Accepts the column flags of `train`, so that a script can pass the same ones."""

    def remark(context: click.Context, flag: click.Parameter, values: Sequence[str]) -> None:
        if values:
            click.echo(f"Warning: --{flag.name} is not needed, since the model fixes its columns", err=True)

    for name in ("--label", "--time", "--drop", "--categorical", "--group"):
        command = click.option(name, multiple=True, hidden=True, expose_value=False, callback=remark)(command)
    return command
