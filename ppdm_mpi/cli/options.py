"""Flags, generated from the declarations of the options, and their sections in `--help`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any

import click

from ppdm_mpi import api
from ppdm_mpi.cli.output import emit
from ppdm_mpi.cli.plan import plan_text
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.consent import DryRun
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.options import Choice, Number, Option, Switch, Whole, declared

Command = Callable[..., Any]

#: `--help` shows these flags first, with those that have no section.
EVERYDAY = (
    "label",
    "task",
    "time",
    "formula",
    "method",
    "drop",
    "categorical",
    "group",
    "missing",
    "positive",
    "where",
    "by",
    "epsilon",
    "quiet",
)


class Flag(click.Option):
    """A flag that stands under a heading in `--help`."""

    def __init__(self, *declarations: Any, section: str | None = None, **details: Any) -> None:
        super().__init__(*declarations, **details)
        self.section = section


class Sectioned(click.Command):
    """A command whose help groups its flags, the everyday ones first."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Everyday options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                section = None if parameter.name in EVERYDAY else getattr(parameter, "section", None)
                sections.setdefault(section or "Everyday options", []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


class Words(click.ParamType):
    """One of the declared words, of which a registry may gain more."""

    name = "word"

    def __init__(self, values: Choice) -> None:
        self.values = values

    def get_metavar(self, param: click.Parameter, *_: Any, **__: Any) -> str:
        return f"[{'|'.join(self.values.words)}]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return click.Choice(self.values.words).convert(value, param, ctx)


class Numeric(click.ParamType):
    """A number among the declared values. `click.FloatRange` would let NaN through."""

    name = "number"

    def __init__(self, values: Number | Whole) -> None:
        self.values = values

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float | None:
        whole = isinstance(self.values, Whole)
        if value == getattr(self.values, "automatic", None):
            return None
        number = (click.INT if whole else click.FLOAT).convert(value, param, ctx)
        try:
            return self.values.checked(number)
        except ValueError as allowed:
            self.fail(f"{value} is not {allowed}", param, ctx)


def flag(option: Option) -> Flag:
    """The flag of a declared option."""
    values, default, name = option.values, option.default, option.flag_name
    details: dict[str, Any] = {"default": default, "multiple": option.repeatable}
    shown = f"{default:g}" if isinstance(default, float) else default
    if isinstance(values, Switch):
        details["is_flag"], shown = True, "yes" if default else None
        name += f"/--no-{name[2:]}" * (default is not False)
    elif isinstance(values, Choice):
        details["type"] = Words(values)
    else:
        details["type"] = Numeric(values) if isinstance(values, Number | Whole) else click.STRING
    text = (
        option.help
        + ("." if shown in (None, ()) else f" (default: {shown}).")
        + " Repeatable." * option.repeatable
    )
    return Flag([name, option.name], help=text, metavar=option.metavar, section=option.section, **details)


def flags(options: Any, *names: str) -> list[click.Parameter]:
    """The flags of an `Options` class: those with these names, or else all."""
    return [flag(option) for name, option in declared(options).items() if name in names or not names]


def with_flags(options: Any, *names: str) -> Callable[[Command], Command]:
    """A decorator that adds declared flags to a command, which gets each value as an argument."""
    return lambda command: _adding(command, command, flags(options, *names))


def bundle(
    name: str, build: Callable[..., Any], added: Sequence[click.Parameter]
) -> Callable[[Command], Command]:
    """A decorator that adds flags to a command, and passes it `name=build(**their values)`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def bundled(**values: Any) -> Any:
            built = build(**{each.name: values.pop(each.name) for each in added if each.name})
            return command(**values, **{name: built})

        return _adding(bundled, command, added)

    return decorate


def _adding(wrapper: Command, command: Command, added: Sequence[click.Parameter]) -> Command:
    wrapper.__dict__["__click_params__"] = [*getattr(command, "__click_params__", ()), *reversed(added)]
    return wrapper


def run_options(command: Command) -> Command:
    """Adds the flags of a federated command, and passes `run`. It also gives the plan of a dry run."""

    @functools.wraps(command)
    def running(**values: Any) -> Any:
        run, page = values["run"], values.get("output")
        if not (run.dry_run and page and page.lower().endswith(".html")):
            page = None
        try:
            with TemporaryDirectory() if page else nullcontext() as unused:
                # The job checks that it could write its output, which the page is not.
                return command(**values | ({"output": os.path.join(unused, "out.html")} if unused else {}))
        except DryRun as ended:
            review = ended.review.to_json()
            if ended.leads:
                if page:
                    api.write_plan(page, ended.review, run, values.get("sources"))
                emit(review, plan_text(review, page), values["as_json"])
            return 0 if review["allowed"] else InputError.status

    quiet = Flag(
        ["--quiet"],
        is_flag=True,
        help="Show no progress, and no summary of a file that is written. Warnings still appear.",
        section="Running",
    )
    return bundle("run", RunOptions, [*flags(RunOptions), quiet])(running)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
model_argument = click.argument("model", metavar="MODEL.h5")
