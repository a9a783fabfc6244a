"""The table of commands, and how a failure becomes one message and an exit status."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

import click

from ppdm_mpi import __version__
from ppdm_mpi.errors import InputError, PpdmError, Stopped, explained
from ppdm_mpi.network.mpi.launchers import launcher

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
    "report": "report",
    "dictionary": "dictionary",
    "audit": "audit",
    "reproduce": "reproduce",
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
    solo = any(tuple(arguments[: len(words)]) == words for words in SOLO)
    solo = solo or bool({"-h", "--help", "--version"} & set(arguments))
    if solo and launcher().rank != 0:
        return 0
    status, failure = _attempt(arguments)
    if not solo and launcher().size != 1 and (failure is None or failure.prints_here is None):
        from ppdm_mpi.network.mpi.meeting import end_command

        failure = end_command(failure)
    if failure is None:
        return status
    if failure.prints_here is not False:
        _report(failure)
    return failure.status


def _attempt(arguments: Sequence[str]) -> tuple[int, PpdmError | None]:
    try:
        status = ppdm.main(list(arguments), prog_name="ppdm", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0, None
    except click.ClickException as error:
        failure = (InputError if error.exit_code == InputError.status else PpdmError)(error.format_message())
        failure.__cause__ = error
        return failure.status, failure
    except SystemExit as end:
        # click exits by itself when the reader has gone, as after `| head`.
        return end.code if isinstance(end.code, int) else 1, None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1, None
    except (click.Abort, KeyboardInterrupt):
        return 1, PpdmError("interrupted")
    except Exception as error:
        return 1, explained(error)


def _report(error: PpdmError) -> None:
    if os.environ.get("PPDM_DEBUG"):
        traceback.print_exception(error)
    if isinstance(error.__cause__, click.ClickException):
        error.__cause__.show()
    else:
        sys.stderr.write(f"{'Stopped' if isinstance(error, Stopped) else 'Error'}: {error}\n")
    sys.stderr.flush()
