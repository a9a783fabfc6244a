"""Declaring an option once.

An option is a field of an `Options` dataclass, made by `option`. Its flag and help (`cli/options.py`), its
estimator parameter (`estimators/parameters.py`) and the check of its value all come from that field.
"""

from __future__ import annotations

import functools
import math
import os
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Protocol, TypeVar

from ppdm_mpi.errors import FederationError

T = TypeVar("T")


class Values(Protocol):
    """The values that an option takes."""

    def checked(self, value: Any) -> Any:
        """The value as a plain Python type. Raises ValueError with a description of what is allowed."""


class Choice:
    """One of a few words."""

    def __init__(self, *words: str) -> None:
        self._words = words

    @property
    def words(self) -> tuple[str, ...]:
        return self._words

    def checked(self, value: Any) -> str:
        if not (isinstance(value, str) and value in self.words):
            raise ValueError(f"one of {', '.join(self.words)}")
        return str(value)


@dataclass(frozen=True)
class Number:
    """A number strictly between two limits."""

    above: float = 0.0
    below: float = math.inf

    def checked(self, value: Any) -> float:
        if isinstance(value, bool) or not (
            isinstance(value, Real) and self.above < float(value) < self.below
        ):
            lower = "above zero" if self.above == 0 else f"above {self.above:g}"
            raise ValueError(f"a number {lower}" + (f" and below {self.below:g}" * (self.below < math.inf)))
        return float(value)


@dataclass(frozen=True)
class Whole:
    """A whole number that fits 64 bits. A flag may spell None as `automatic`."""

    least: int = 1
    automatic: str | None = None

    def checked(self, value: Any) -> int:
        if isinstance(value, bool) or not (
            isinstance(value, Integral) and self.least <= int(value) < 1 << 64
        ):
            raise ValueError(f"a whole number from {self.least} up")
        return int(value)


class Switch:
    """On or off."""

    def checked(self, value: Any) -> bool:
        if value not in (True, False):
            raise ValueError("True or False")
        return bool(value)


class Text:
    """Any text, or a path."""

    def checked(self, value: Any) -> Any:
        if not isinstance(value, str | os.PathLike):
            raise ValueError("a string or a path")
        return os.fspath(value)


class Unchecked:
    """A value that the options' own `__post_init__` checks. Its flag takes text."""

    def checked(self, value: Any) -> Any:
        return value


@dataclass(frozen=True)
class Option:
    """A declaration. See `option` for the fields."""

    default: Any
    help: str
    values: Values
    metavar: str | None = None
    section: str | None = None
    flag: str | None = None
    parameter: str | bool = True
    repeatable: bool = False
    only_for: tuple[str, ...] = ()
    name: str = ""

    @property
    def flag_name(self) -> str:
        return self.flag or f"--{self.name.replace('_', '-')}"

    @property
    def parameter_name(self) -> str | None:
        return self.parameter if isinstance(self.parameter, str) else self.name if self.parameter else None

    def checked(self, value: Any) -> Any:
        """The value in its plain form. None is allowed where it is the default."""
        if value is None and self.default is None:
            return None
        try:
            return self.values.checked(value)
        except ValueError as allowed:
            name = self.parameter_name or self.name
            raise FederationError(f"{name} must be {allowed}, not {value!r}") from None


def option(default: T, help: str, values: Values, metavar: str | None = None, **details: Any) -> T:
    """A dataclass field that declares an option. The `details` are:

    section     the heading in `--help`, if not that of its class
    flag        the flag, if it is not the field's name
    parameter   the estimators' parameter, if it is not the field's name; False for none
    repeatable  the flag may be given several times
    only_for    the methods that it applies to, if not all
    """
    return field(default=default, metadata={"option": Option(default, help, values, metavar, **details)})


class Options:
    """The base of a frozen dataclass whose fields are options. Their values are checked when it is made."""

    #: The heading of its flags in `--help`.
    section = "Options"

    def __post_init__(self) -> None:
        for name, declaration in declared(type(self)).items():
            object.__setattr__(self, name, declaration.checked(getattr(self, name)))


def declared(options: Any) -> dict[str, Option]:
    """The declarations of an `Options` class, by field name."""
    return dict(_declared(options if isinstance(options, type) else type(options)))


@functools.cache
def _declared(options: Any) -> dict[str, Option]:
    """Cached, since each of a thousand sites checks its settings many times."""
    return {
        each.name: replace(found, name=each.name, section=found.section or options.section)
        for each in fields(options)
        if (found := each.metadata.get("option"))
    }


def changed(options: Any) -> dict[str, Any]:
    """The fields of a dataclass that differ from their defaults."""
    return {
        each.name: value for each in fields(options) if (value := getattr(options, each.name)) != each.default
    }


def all_declared(base: type = Options) -> list[Option]:
    """The declarations of every `Options` class that has been imported."""
    classes: list[type] = base.__subclasses__()
    return [each for cls in classes for each in (*declared(cls).values(), *all_declared(cls))]
