"""Warnings and progress lines on standard error.

Under a launcher standard error is never a terminal, so progress comes as plain lines, at growing intervals.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ppdm_mpi.network.site import Site

MOST_WARNINGS = 20


def print_warning(text: str) -> None:
    sys.stderr.write(f"Warning: {text}\n")


def print_notice(text: str) -> None:
    """For what the user must see even with --quiet, such as whom a site is waiting for."""
    sys.stderr.write(f"{text}\n")


def without_repeats(warn: Callable[[str], None]) -> Callable[[str], None]:
    """Pass each warning on once, and stop before a thousand sites fill the screen."""
    seen: set[str] = set()

    def filtered(text: str) -> None:
        if text not in seen and len(seen) <= MOST_WARNINGS:
            seen.add(text)
            warn(text if len(seen) <= MOST_WARNINGS else "further warnings from this rank are left out")

    return filtered


@contextmanager
def showing_progress(current: Callable[[], Site | None], layout: str | None = None) -> Iterator[None]:
    """Report the current site's phase from a thread, so that one long LAPACK call is no silence.

    `layout` describes the ranks, and is printed once however many runs a process makes.
    """
    if layout:
        _print_once(f"Running on {layout}")
    finished, began = threading.Event(), time.monotonic()

    def report() -> None:
        while not finished.wait(min(60.0, 2.0 + (time.monotonic() - began) / 8)):
            if site := current():
                share = "" if site.done_share is None else f", {site.done_share:.0%}"
                sys.stderr.write(f"[{time.monotonic() - began:4.0f} s] {site.phase}{share}\n")

    thread = threading.Thread(target=report, name="ppdm progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


_print_once = functools.cache(print_notice)
