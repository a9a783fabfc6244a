"""What one cell of text means: a missing value, a number or a word."""

from __future__ import annotations

import math
import re
import string
import unicodedata
from collections.abc import Iterable

from ppdm_mpi.data.limits import MAX_MAGNITUDE

#: What programs commonly write for a missing value.
COMMON_MISSING = frozenset(
    {"", "?", "NA", "N/A", "n/a", "<NA>", "#N/A", "NaN", "nan", "NAN", "NaT", "NULL", "null", "\\N", "#NULL!"}
)
#: Stata and SAS write a dot, and add a letter to say why the value is missing.
DOTTED_MISSING = frozenset({".", *(f".{letter}" for letter in string.ascii_letters + "_")})
#: What a spreadsheet shows for a formula that failed.
FORMULA_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"})
#: Stands for a workbook's formula whose value was never saved. It is refused where its column is used.
UNSAVED_FORMULA = "#UNSAVED!"
#: Missing in any column, unless the schema file or the model lists it among that column's values.
MISSING = COMMON_MISSING | DOTTED_MISSING | FORMULA_ERRORS | {UNSAVED_FORMULA}
#: Missing in a column of numbers, in any letter case. Among words they are categories like any other.
PLACEHOLDERS = frozenset(
    {"-", "--", "–", "—", "..", "...", "na", "n/a", "n.a.", "none", "null", "missing", "unknown"}
)

#: In any letter case, these are the same values as 0 and 1.
TRUTHS = {"false": "0", "true": "1"}

#: Text that a spreadsheet would run as a formula, unless it is a number.
FORMULA = re.compile(r"[=@]|[-+].*[\w(]", re.DOTALL)

_PLAIN = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
#: 1,234 or 1.234: a decimal fraction in one country and a thousand times as much in the next.
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_LIMIT = re.compile(r"(?:[<>]=?|=[<>]|[≤≥]) ?(.+)|([0-9]+) ?\+")
_INVISIBLE = re.compile("[\x00\u200b\ufeff]")
_JOINERS = re.compile(r"(?<=[^\W\d_])[\s_.-]+(?=\w)|(?<=\d)[\s_.-]+(?=[^\W\d_])|(?<=\w)\.$")


#: What people call a column of classes.
LABEL_NAMES = frozenset({"class", "label", "target"})


def clean(text: str) -> str:
    """Text without stray spaces, in one Unicode form, and without the apostrophe that guards a formula."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    text = " ".join(text.split())
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def fold(word: str) -> str:
    """A key that is equal for spellings which differ only in case and in how their parts are joined."""
    if _PLAIN.fullmatch(word):
        return word
    return _JOINERS.sub("", unicodedata.normalize("NFKC", word).casefold())


def read_cell(text: str, decimal: str | None = None) -> float | str:
    """The cell's number (NaN if it is missing), or else its cleaned text.

    `decimal` is the file's decimal mark, if known. It matters only to numbers like 1,234: without it, a point
    is taken for a decimal point, and a number with such a comma stays text.
    """
    if decimal != "," and _PLAIN.fullmatch(text):
        return float(text)
    text = clean(text)
    if text in MISSING:
        return math.nan
    number = text.replace("−", "-")
    if ambiguous := AMBIGUOUS_NUMBER.fullmatch(number):
        mark = ambiguous[1]
        if decimal is None and mark == ",":
            return text
        return float(number.replace(mark, "." if mark == (decimal or ".") else ""))
    if _PLAIN.fullmatch(number):
        return float(number)
    if _COMMA.fullmatch(number):
        return float(number.replace(",", "."))
    if grouped := _GROUPED.fullmatch(number):
        return float(number.replace(grouped[1], "").replace(",", "."))
    return text


def read_limit(word: str, decimal: str | None = None) -> float | None:
    """The limit in a word such as <5, >= 89 or 90+, or None for any other word."""
    found = _LIMIT.fullmatch(word)
    limit = found and read_cell(found[1] or found[2], decimal)
    return limit if isinstance(limit, float) and abs(limit) <= MAX_MAGNITUDE else None


def number_text(value: float) -> str:
    """A number's plainest spelling: 1 for 1.0, and otherwise the shortest that is exact."""
    return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)


def is_number(word: str) -> bool:
    return _PLAIN.fullmatch(word) is not None and not word.lower().endswith("nan")


def in_order(words: Iterable[str]) -> list[str]:
    """Numbers by value, then words by a key that does not depend on their letter case."""
    return sorted(words, key=lambda w: (0, float(w), "", w) if is_number(w) else (1, 0.0, fold(w), w))


def quote(word: str) -> str:
    """A name or value for a message: short, and with control characters escaped."""
    return repr(word if len(word) <= 60 else word[:57] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(words: Iterable[str], most: int = 8) -> str:
    """A few quoted names or values for a message."""
    words = list(words)
    shown = ", ".join(quote(word) for word in words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most:,} more"
