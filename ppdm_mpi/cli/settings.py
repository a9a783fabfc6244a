"""The flags of training, for the commands that take them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

from ppdm_mpi.cli.options import Command, bundle, flags
from ppdm_mpi.options import declared
from ppdm_mpi.study.settings import Settings, method_for


def settings_options(command: Command) -> Command:
    """A decorator that adds the flags, and passes the command their `settings`."""
    return bundle("settings", _settings_from, flags(Settings))(command)


def _settings_from(**values: Any) -> Settings:
    """A flag of one method implies that method even if it is given with its default value."""
    settings, context = Settings(**values), click.get_current_context()
    if values["method"] or settings.method != "blend":
        return settings
    given = [
        each
        for name, each in declared(Settings).items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    ]
    implied = "committee" if context.params.get("basis") else method_for(given)
    return replace(settings, method=implied) if implied else settings
