"""The flags of training, for the commands that take them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

from ppdm_mpi.cli.options import Command, bundle, flags
from ppdm_mpi.study.settings import Settings


def settings_options(command: Command) -> Command:
    """A decorator that adds the flags, and passes the command their `settings`."""
    return bundle("settings", _settings_from, flags(Settings))(command)


def _settings_from(**values: Any) -> Settings:
    context = click.get_current_context()
    given = [name for name in values if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]
    settings = Settings(**values).as_given(given)
    # --basis is a flag of the kernel too, though no setting.
    for_basis = context.params.get("basis") and not values["method"] and settings.method == "blend"
    return replace(settings, method="committee") if for_basis else settings
