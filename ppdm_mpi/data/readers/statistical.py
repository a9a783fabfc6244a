"""The files of SPSS, Stata and SAS, read by pyreadstat, which applies their declared missing values."""

from __future__ import annotations

import codecs
import io
import mmap
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.matching import match_names
from ppdm_mpi.data.readers.bytestream import reading
from ppdm_mpi.data.readers.joining import concatenate
from ppdm_mpi.data.readers.request import Request
from ppdm_mpi.data.table import Table, batch_rows
from ppdm_mpi.data.value_labels import with_labels
from ppdm_mpi.errors import InputError

#: Each format's first bytes, and its program and reader.
_FORMATS = {
    rb"\$FL[23]": ("SPSS", "read_sav"),
    rb".{40}ASCII SPSS PORT FILE": ("SPSS", "read_por"),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00": ("Stata", "read_dta"),
    rb"\x00{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS", "read_xport"),
}
#: Each call passes over the rows before its own, so it reads many batches' worth.
_BATCHES_A_CALL = 16
#: The records that begin a data set in a transport file of version 5 or 8, with the set's name.
_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(?:ER.{134}SAS {5}(.{8})|V8.{134}SAS {5}(.{32}))", re.DOTALL)
#: The library takes iconv's names for encodings, which are mostly Python's own.
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh", "shift_jis": "shift_jis"}


def statistical_format(head: bytes) -> tuple[str, str] | None:
    """The program that wrote a file which begins so, and pyreadstat's function for it."""
    return next((found for magic, found in _FORMATS.items() if re.match(magic, head, re.DOTALL)), None)


def read_statistical(file: str, program: str, function: str, request: Request) -> Iterator[Table]:
    """The file as one batch, since all of a column's values decide whether its labels are categories."""
    try:
        import pyreadstat
    except ImportError:
        cause = f"a file of {program} needs the `stats` extra: run `pip install pyreadstat`, or export CSV"
        raise InputError(cause, file=file) from None
    flags: dict[str, Any] = {"output_format": "dict"}
    if request.options.encoding and function != "read_por":
        name = codecs.lookup(request.options.encoding).name
        flags["encoding"] = _ICONV_NAMES.get(name, name.replace("_", "-"))
    with reading(file, f"{program} file", Exception):
        member = _data_set(file, request.options.table) if function == "read_xport" else None

        def read(**part: Any) -> Any:
            source = file if member is None else io.BytesIO(member)
            return getattr(pyreadstat, function)(source, **part, **flags)

        _, about = read(metadataonly=True)
        header = Header.of(about.column_names, file)
        check_size(about.number_rows or 0, len(header.names), file)
        yield Table(header, np.empty((0, len(header.names))), file=file)
        table = concatenate(_batches(file, header, about, read))
    labels = {
        j: {float(code): text for code, text in given.items() if not isinstance(code, str)}
        for j, name in enumerate(about.column_names)
        if (given := about.variable_value_labels.get(name)) and j not in table.words
    }
    yield with_labels(table, labels, request.options)


def _batches(file: str, header: Header, about: Any, read: Callable[..., Any]) -> Iterator[Table]:
    step = _BATCHES_A_CALL * batch_rows(len(header.names))
    for start in count(0, step):
        columns, _ = read(row_offset=start, row_limit=step)
        vectors = [_vector(columns[name], about.readstat_variable_types[name]) for name in columns]
        yield (table := replace(Table.from_columns(header, vectors), file=file))
        if len(table) < step or start + step == about.number_rows:
            return


def _data_set(file: str, wanted: str | None) -> bytes | None:
    """A transport file of the wanted data set alone, or None if `file` holds no other.

    The library would read the sets that follow the first as more of its rows.
    """
    with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = [(m.start(), (m[1] or m[2]).decode("latin-1").strip()) for m in _MEMBER.finditer(data)]
        starts, names = [start for start, _ in found] + [len(data)], [name for _, name in found]
        if len(names) < 2:
            return None
        if wanted is None:
            cause = f"there are several data sets, {listing(names)}; choose one with --table"
            raise InputError(cause, file=file)
        if (at := match_names(names, [wanted]).get(wanted)) is None:
            raise InputError(
                f"--table: there is no data set {quote(wanted)}, only {listing(names)}", file=file
            )
        return data[: starts[0]] + data[starts[at] : starts[at + 1]]


def _vector(values: Any, stored_as: str) -> NDArray[Any]:
    """A column as floats, unless it holds text or dates."""
    if not all(value is None or isinstance(value, int | float | np.number) for value in values):
        return np.array(values, dtype=object)
    return np.array(values, dtype=np.float32 if stored_as == "float" else np.float64)
