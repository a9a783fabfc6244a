"""Printing results."""

from __future__ import annotations

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import click


def emit(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print a command's result, for a program or for a person."""
    click.echo(json.dumps(_plain(result), allow_nan=False) if as_json else printable(text))


def percent(share: float | None) -> str | None:
    return None if share is None or math.isnan(share) else f"{100 * share:.1f}%"


def statement(disclosure: Sequence[str]) -> str:
    """The closing statement of what a run disclosed."""
    lines = [textwrap.fill(text, 100, initial_indent="  - ", subsequent_indent="    ") for text in disclosure]
    return "\n".join(["What this run disclosed:", *lines]) if lines else "This run disclosed nothing."


def shared(gist: str, where: str) -> str:
    """The gist of that statement, and where to find all of it."""
    return textwrap.fill(
        f"{gist} The full statement: {where}", 100, break_on_hyphens=False, break_long_words=False
    )


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _plain(value: Any) -> Any:
    """Strict JSON: arrays become lists, and NaN and infinity null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
