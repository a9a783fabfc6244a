"""The `ppdm` command."""

import gc
import sys

from ppdm_mpi.cli import streams
from ppdm_mpi.errors import InputError
from ppdm_mpi.network import stop
from ppdm_mpi.network.mpi.launchers import launcher
from ppdm_mpi.numerics.memory import fit_under_ulimits


def main() -> None:
    # Before the slow imports: a scheduler's warning signal can come at any moment.
    stop.listen()
    streams.replace_closed()
    try:
        fit_under_ulimits()
    except InputError as error:
        sys.stderr.write(f"Error: {error}\n")
        sys.exit(error.status)
    from ppdm_mpi.cli.main import run

    status = run(sys.argv[1:])
    stop.ignore()
    if launcher().size != 1:
        from ppdm_mpi.network.mpi.meeting import leave

        leave(status)
    gc.freeze()  # spares the interpreter a last search for garbage, a tenth of a short command's time
    sys.exit(status)


if __name__ == "__main__":
    main()
