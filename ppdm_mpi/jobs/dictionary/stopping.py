"""Ending a stream at SIGINT or SIGTERM, as if its input had ended."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


class _Signalled(BaseException):
    """No `Exception`, which a reader would report as a damaged file."""


@contextmanager
def until_signal(items: Iterator[T]) -> Iterator[Iterator[T]]:
    """The items up to the first signal. It breaks off the wait for an item, and never the work on one."""
    waiting = stopped = False

    def stop(*_: object) -> None:
        nonlocal waiting, stopped
        stopped = True
        if waiting:
            waiting = False
            raise _Signalled

    def following() -> Iterator[T]:
        nonlocal waiting
        with suppress(_Signalled, StopIteration):
            while True:
                try:
                    waiting = True
                    if stopped:
                        return
                    item = next(items)
                finally:
                    waiting = False
                yield item

    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield following()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
