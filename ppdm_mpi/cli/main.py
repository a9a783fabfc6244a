"""The table of commands, and how a failure becomes one message and an exit status."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

import click

from ppdm_mpi import __version__, api
from ppdm_mpi.errors import PpdmError, explained
from ppdm_mpi.network import world

#: Command: the module of `cli` that defines it under the same name. In the order of `ppdm --help`.
COMMANDS: dict[str, str] = {
    "demo": "demo",
    "split": "data",
    "check": "data",
    "stats": "data",
    "train": "train",
    "predict": "model",
    "evaluate": "model",
    "inspect": "model",
    "dictionary": "dictionary",
    "audit": "audit",
}

#: Commands that involve no other site. Under a launcher, rank 0 alone runs them.
SOLO = (
    ("split",),
    ("predict",),
    ("inspect",),
    ("audit",),
    ("report",),
    ("dictionary", "score"),
    ("dictionary", "join"),
    ("dictionary", "show"),
    ("dictionary", "demo"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"ppdm_mpi.cli.{COMMANDS[cmd_name]}"), cmd_name
        )
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="ppdm")
def ppdm() -> None:
    """Train one classifier or density model across sites that may not pool their rows.

    Give one file per site. Under mpiexec or srun the sites are dealt to the ranks; without a launcher they
    all run in this process.
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    first_rank = world.launcher()[1] == 0
    solo = any(tuple(arguments[: len(words)]) == words for words in SOLO)
    if not first_rank and (solo or {"-h", "--help", "--version"} & set(arguments)):
        return 0
    try:
        status = ppdm.main(list(arguments), prog_name="ppdm", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except click.ClickException as error:
        # Every rank has the same arguments, so all of them end here.
        if first_rank:
            error.show()
        return error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except click.Abort:
        return _report(PpdmError("interrupted"), solo=True)
    except Exception as error:
        return _report(explained(error), solo)


def _report(error: PpdmError, solo: bool) -> int:
    if error.speaks is None and not solo and not world.started():
        error = api.fail_together(error)
    if error.speaks is not False:
        if os.environ.get("PPDM_DEBUG"):
            traceback.print_exception(error)
        sys.stderr.write(f"{'Stopped' if error.status == 75 else 'Error'}: {error}\n")
        sys.stderr.flush()
    return error.status
