"""Labels and categories that look like numbers, such as 0414, 250.10 and 1.0.

They keep their spelling, because 042 and 0042 may be different diagnoses. Programs also respell numbers,
as when one writes 1.0 for another's 1, so two keys say which spellings may be the same value.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from ppdm_mpi.data.cells import TRUTHS, clean, fold, is_number, number_text, read_cell

#: A signed exponent is left out: only a program writes one, and then it means a number.
_CODE = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[0-9]+)?|inf|infinity)", re.IGNORECASE)
_WHOLE = re.compile(r"\+?(-?(?:0|[1-9][0-9]*))(\.0*)?")
_PADDED = re.compile(r"[-+]?(0[0-9]+)(\.[0-9]*)?")


def code_text(text: str, value: float) -> str:
    """How a cell that holds `text`, and reads as the number `value`, is spelled as a label or category."""
    typed = clean(text).replace("−", "-").replace(",", ".")
    return typed if _CODE.fullmatch(typed) and float(typed) == value else number_text(value)


def spelling(value: object) -> str:
    """A label or category as a user gave it, spelled as it is after reading a file."""
    cell = read_cell(str(value))
    if isinstance(cell, str):
        return cell
    if math.isnan(cell):
        return clean(str(value))
    return code_text(value, cell) if isinstance(value, str) else value_key(code_text(str(value), cell))


def padding(word: str) -> str | None:
    """The digits before the point, if they begin with a zero that a number would not have."""
    padded = _PADDED.fullmatch(word)
    return padded[1] if padded else None


@lru_cache(1 << 17)  # the agreement asks about each level several times
def value_key(word: str) -> str:
    """Equal for all spellings of one number, and for words that differ only in case or punctuation.

    True is a spelling of 1, and False of 0.
    """
    if not is_number(word):
        return TRUTHS.get(key := fold(word), key)
    if word.isdigit():  # exact, where a float would round
        return word.lstrip("0") or "0"
    return whole[1] if (whole := _WHOLE.fullmatch(word)) and float(word) else number_text(float(word))


def code_key(word: str) -> str:
    """Like `value_key`, but of numbers only the likes of 1, +1 and 1.0 are equal."""
    return value_key(word) if _WHOLE.fullmatch(word) or not is_number(word) else word


def has_fractions(words: Iterable[str]) -> bool:
    return any(is_number(word) and 0 < float(word) % 1 < 1 for word in words)


def mixes_words_and_fractions(words: Collection[str]) -> bool:
    """Fractions among words, as in 250.1 and V57, are codes and not measurements."""
    return has_fractions(words) and not all(map(is_number, words))


def share_a_value(words: Collection[str]) -> bool:
    """Whether two of the words are different spellings of one number."""
    numbers = [word for word in words if is_number(word)]
    return len(set(map(value_key, numbers))) < len(numbers)
