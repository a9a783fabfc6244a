"""Standard streams that are closed, full, or have lost their reader."""

from __future__ import annotations

import io
import os
import sys

from ppdm_mpi.errors import InputError, PpdmError


class _ClosedOutput(io.TextIOBase):
    def write(self, text: str) -> int:
        if text:
            raise InputError("standard output is closed; open it, or name a file with -o")
        return 0


def replace_closed() -> None:
    """Give closed streams a stand-in. Otherwise the next file to be opened would take their place."""
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:
            os.open(os.devnull, os.O_RDWR)  # takes the lowest free number, which is this one
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    if sys.stdout is None:
        # A command whose results go to a file prints only a summary, which it can do without.
        to_file = any(word.startswith(("-o", "--output")) for word in sys.argv[1:])
        sys.stdout = os.fdopen(1, "w", closefd=False) if to_file else _ClosedOutput()
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)


def discard_output() -> None:
    """Drop what is left to print, since Python would try again at exit and print a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def output_failure() -> PpdmError | None:
    """After an error: the message to give if standard output is what cannot be written."""
    try:
        sys.stdout.flush()
    except OSError as error:
        discard_output()
        return PpdmError(f"cannot write to standard output: {error.strerror}")
    return None
