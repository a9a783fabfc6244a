"""The language of `--where`. A filter is only ever parsed into these tuples, and is never run as code.

    age >= 18        sex == female        stage not in (III, IV)        chol is not missing

`and` joins conditions, and binds more tightly than `or`. Quotes protect a name or a value.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ppdm_mpi.data.cells import clean, quote
from ppdm_mpi.errors import InputError

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|`[^`]*`|[<>=!]=|[^\s"'`<>=!(),&|][^\s<>=!(),&|]*|\S""")
_MARKS = {"and", "or", "in", "not", "is", "missing", "==", "!=", "<=", ">=", *"<>=!(),&|\"'`"}
#: A condition, in which each name or value has become a `w`.
_CONDITION = re.compile(
    r"w (?:(?P<one>[<>=!]=|[<>=]) w|(?P<many>(?:not )?in) \( w(?: , w)* \)|(?P<none>is(?: not)?) missing)"
)
_SAME = {"=": "in", "==": "in", "!=": "not in"}


class Condition(NamedTuple):
    column: str
    #: One of <, <=, >, >=, in and not in; or `is` and `is not`, which ask for a missing value.
    test: str
    values: tuple[str, ...]


def parse(text: str) -> list[list[Condition]]:
    """The filter's alternatives. A row passes if it meets every condition of one of them."""
    alternatives: list[list[Condition]] = [[]]
    shape: list[str] = []
    words: list[str] = []
    for token in [*_TOKEN.findall(text), "and"]:
        mark = token.lower()
        if mark in ("and", "or"):
            if not (found := _CONDITION.fullmatch(" ".join(shape))):
                raise InputError(
                    f"--where: cannot read {quote(text)}. Write a column, a test and a value, as in age >= "
                    "18, sex == female, stage in (I, II) or chol is not missing, and join them with `and` "
                    "or `or`. Put quotes around a name or a value that has marks or such words in it"
                )
            test = found[str(found.lastgroup)]
            alternatives[-1].append(Condition(words[0], _SAME.get(test, test), tuple(words[1:])))
            alternatives += [[]] * (mark == "or")
            shape, words = [], []
        elif mark in _MARKS:
            shape.append(mark)
        else:
            word = clean(token[1:-1] if token[0] in "\"'`" else token)
            if shape[-1:] == ["w"]:
                words[-1] += f" {word}"
            else:
                shape.append("w")
                words.append(word)
    return alternatives
