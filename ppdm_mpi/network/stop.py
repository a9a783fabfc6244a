"""The request to stop with a checkpoint: SIGUSR1, which every launcher forwards to every rank."""

import signal

_asked = False
_listening = False


def listen() -> None:
    """Take over SIGUSR1, which would otherwise kill the process."""
    global _listening
    _listening = True
    signal.signal(signal.SIGUSR1, _ask)
    # System calls inside MPI and HDF5 are restarted, and so never see the signal.
    signal.siginterrupt(signal.SIGUSR1, False)


def interrupt_on_termination() -> None:
    """Have SIGTERM, and SIGHUP but under `nohup`, act as SIGINT does, so that the other sites are told."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if _listening and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)


def ignore() -> None:
    """For a process that is done, so that no signal replaces its exit status.

    The interpreter drops its handlers some time before it exits, and a launcher sends SIGTERM to all ranks
    as soon as one has exited with an error.
    """
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def listening() -> bool:
    """Whether this process is the `ppdm` command, and not someone's script or notebook."""
    return _listening


def requested() -> bool:
    return _asked


def _ask(number: int, frame: object) -> None:
    global _asked
    _asked = True


def _interrupt(number: int, frame: object) -> None:
    # `timeout` and others send it twice, and the second must not cut the farewell short.
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
