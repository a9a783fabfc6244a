"""The `ppdm` command."""

import sys

from ppdm_mpi.network import stop


def main() -> None:
    # Before the slow imports: a scheduler's warning signal can come at any moment.
    stop.listen()
    from ppdm_mpi.cli.main import run

    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
