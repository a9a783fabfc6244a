"""The request to stop with a checkpoint: SIGUSR1, which every launcher forwards to every rank."""

import signal
import threading

_asked = threading.Event()


def listen() -> None:
    """Take over SIGUSR1, which would otherwise kill the process."""
    signal.signal(signal.SIGUSR1, lambda number, frame: _asked.set())


def requested() -> bool:
    return _asked.is_set()
