"""Flags that say which files are the sites', and how to read them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.options import Command, Flag, bundle

SCHEME = click.Choice(["paper", "iid", "dirichlet", "clusters"])

_column_flag = partial(Flag, section="Columns")
_reading_flag = partial(Flag, section="Reading files")
_site_flag = partial(Flag, section="Sites")

_LABEL = _column_flag(
    ["--label"],
    metavar="COL",
    help="The column of classes, by name or 0-based position (default: the last; none for a dictionary).",
)
_COLUMN_FLAGS = [
    _LABEL,
    _column_flag(["--drop"], metavar="COL", multiple=True, help="Leave a column out. Repeatable."),
    _column_flag(
        ["--categorical"],
        metavar="COL",
        multiple=True,
        help="Take a column's values as categories. Repeatable.",
    ),
    _column_flag(["--schema"], metavar="FILE", help="JSON that fixes columns, categories and classes."),
]
_READING_FLAGS = [
    _reading_flag(
        ["--missing"], metavar="VALUE", multiple=True, help="A value that means missing. Repeatable."
    ),
    _reading_flag(
        ["--header/--no-header"], default=None, help="Whether a row names the columns (default: detect)."
    ),
    _reading_flag(
        ["--delimiter"], metavar="CHAR", help="comma, semicolon, tab, space or a mark (default: detect)."
    ),
    _reading_flag(["--decimal"], metavar="point|comma", help="The decimal mark (default: detect)."),
    _reading_flag(["--encoding"], metavar="NAME", help="Text encoding, such as cp1251 (default: detect)."),
    _reading_flag(
        ["--skip-lines"], type=click.IntRange(0), default=0, metavar="N", help="Ignore the first N lines."
    ),
    _reading_flag(["--table"], metavar="NAME", help="The sheet or array to read, if a file has several."),
]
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


def _columns(**values: Any) -> Any:
    return api.ColumnOptions(**values)


def _sources(files: Sequence[str], sites: int | None, site: int | None, scheme: str, **values: Any) -> Any:
    return api.Sources(files, sites, _columns(**values), scheme, site)


#: Adds the argument FILES too, and passes `sources`.
source_options = bundle("sources", _sources, [*_SITE_FLAGS, *_COLUMN_FLAGS, *_READING_FLAGS])
#: Passes `columns`, for one file that is read with a model's encoding.
reading_options = bundle("columns", _columns, _READING_FLAGS)
#: Passes `columns`, for one file that no model describes yet.
column_options = bundle("columns", _columns, [*_COLUMN_FLAGS, *_READING_FLAGS])


def fixed_by_the_model(command: Command) -> Command:
    """Accepts the column flags of `train`, so that a script can pass the same ones."""

    def remark(context: click.Context, flag: click.Parameter, values: Sequence[str]) -> None:
        if values:
            click.echo(f"Warning: --{flag.name} is not needed, since the model fixes its columns", err=True)

    for name in ("--label", "--drop", "--categorical"):
        command = click.option(name, multiple=True, hidden=True, expose_value=False, callback=remark)(command)
    return command
