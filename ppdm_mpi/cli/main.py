"""The table of commands, and how a failure becomes one message and an exit status."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

import click

from ppdm_mpi import __version__
from ppdm_mpi.cli import streams
from ppdm_mpi.errors import InputError, PpdmError, Stopped, explained
from ppdm_mpi.network.mpi.launchers import launcher

#: Command: the module of `cli` that defines it under the same name. In the order of `ppdm --help`.
COMMANDS: dict[str, str] = {
    "demo": "demo",
    "split": "data",
    "schema": "schema",
    "check": "data",
    "stats": "stats",
    "train": "train",
    "predict": "predict",
    "evaluate": "evaluate",
    "validate": "evaluate",
    "run": "run",
    "inspect": "inspect",
    "report": "report",
    "export": "export",
    "dictionary": "dictionary",
    "keygen": "keys",
    "roster": "keys",
    "audit": "audit",
    "reproduce": "reproduce",
}

#: Commands for which the ranks of a launcher meet. Any other does its work in whichever process runs it.
FEDERATED = [
    ("demo",),
    ("check",),
    ("stats",),
    ("train",),
    ("evaluate",),
    ("validate",),
    ("run",),
    ("dictionary", "fit"),
    ("reproduce",),
]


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
    if launcher().size == 1:
        return _conclude(*_attempt(arguments))
    if _needs_no_mpi(arguments):
        from ppdm_mpi.network.mpi import twins

        if twins.lower_rank_does_it():
            return 0
        status = _conclude(*_attempt(arguments))
        twins.wait_for_twins()
        return status
    status, failure = _attempt(arguments)
    if failure is None or failure.prints_here is None:
        from ppdm_mpi.network.mpi.meeting import end_command

        failure = end_command(failure)
    return _conclude(status, failure)


def _needs_no_mpi(arguments: Sequence[str]) -> bool:
    if {"-h", "--help", "--version", "--broker"} & {word.partition("=")[0] for word in arguments}:
        return True
    # A mistyped command meets the other ranks too, which may be waiting for it.
    known = bool(arguments) and arguments[0] in COMMANDS
    return known and not any(tuple(arguments[: len(words)]) == words for words in FEDERATED)


def _conclude(status: int, failure: PpdmError | None) -> int:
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
        streams.discard_output()
        return 1, None
    except (click.Abort, KeyboardInterrupt):
        return 1, PpdmError("interrupted")
    except Exception as error:
        return 1, streams.output_failure() or explained(error)


def _report(error: PpdmError) -> None:
    if os.environ.get("PPDM_DEBUG"):
        traceback.print_exception(error)
    if isinstance(error.__cause__, click.ClickException):
        error.__cause__.show()
    else:
        sys.stderr.write(f"{'Stopped' if isinstance(error, Stopped) else 'Error'}: {error}\n")
    sys.stderr.flush()
