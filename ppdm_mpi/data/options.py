"""What the user says about the files: which columns to use, and how to read them where that is unclear."""

from __future__ import annotations

import codecs
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ppdm_mpi.data.declared import Declared, read_declared
from ppdm_mpi.errors import InputError

_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}


@dataclass(frozen=True)
class ColumnOptions:
    """A column is a name or a 0-based position. Whatever is None is found out from the file."""

    label: str | int | None = None
    drop: Sequence[str | int] = ()
    categorical: Sequence[str | int] = ()
    #: A JSON file that fixes columns, categories and classes beforehand.
    schema: str | os.PathLike[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    #: Further values that stand for a missing one.
    missing: Sequence[str] = ()
    #: The sheet of a workbook, or the array of an HDF5 or npz file.
    table: str | None = None

    @cached_property
    def declared(self) -> Declared:
        """What the schema file says."""
        return read_declared(self.schema)

    def __post_init__(self) -> None:
        for name in ("drop", "categorical", "missing"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str | int) else tuple(value))
        if self.delimiter is not None:
            delimiter = _DELIMITERS.get(self.delimiter, self.delimiter)
            if (
                len(delimiter) != 1
                or not delimiter.isascii()
                or delimiter.isalnum()
                or delimiter in '"\r\n\0'
            ):
                raise InputError("--delimiter takes one punctuation mark, or comma, semicolon, tab or space")
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal is not None:
            if self.decimal not in _DECIMALS:
                raise InputError(f"--decimal takes point or comma, not {self.decimal!r}")
            object.__setattr__(self, "decimal", _DECIMALS[self.decimal])
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                codecs.getincrementaldecoder(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f"--encoding: {self.encoding!r} is not a known text encoding") from None
        if self.skip_lines < 0:
            raise InputError("--skip-lines cannot be negative")
