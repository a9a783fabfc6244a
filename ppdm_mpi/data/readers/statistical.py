"""The files of SPSS, Stata and SAS, read by pyreadstat, which applies their declared missing values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.header import Header
from ppdm_mpi.data.limits import check_size
from ppdm_mpi.data.readers.bytestream import reading
from ppdm_mpi.data.readers.request import Request
from ppdm_mpi.data.table import Table, batch_rows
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


def statistical_format(head: bytes) -> tuple[str, str] | None:
    """The program that wrote a file which begins so, and pyreadstat's function for it."""
    return next((found for magic, found in _FORMATS.items() if re.match(magic, head, re.DOTALL)), None)


def read_statistical(file: str, program: str, function: str, request: Request) -> Iterator[Table]:
    try:
        import pyreadstat
    except ImportError:
        cause = f"a file of {program} needs the `stats` extra: run `pip install pyreadstat`, or export CSV"
        raise InputError(cause, file=file) from None
    encoding = request.options.encoding if function != "read_por" else None
    flags: dict[str, Any] = {"output_format": "dict"} | ({"encoding": encoding} if encoding else {})
    read = getattr(pyreadstat, function)
    with reading(file, f"{program} file", Exception):
        _, about = read(file, metadataonly=True, **flags)
        header = Header.of(about.column_names, file)
        check_size(about.number_rows or 0, len(header.names), file)
        notes = _notes(header, about, request)
        yield Table(header, np.empty((0, len(header.names))), file=file)
        step = _BATCHES_A_CALL * batch_rows(len(header.names))
        for start in count(0, step):
            columns, _ = read(file, row_offset=start, row_limit=step, **flags)
            vectors = [_vector(columns[name], about.readstat_variable_types[name]) for name in columns]
            table = Table.from_columns(header, vectors)
            yield replace(table, file=file, notes=notes, first_row=start)
            if len(table) < step or start + step == about.number_rows:
                return


def _vector(values: Any, stored_as: str) -> NDArray[Any]:
    """A column as floats, unless it holds text or dates."""
    if not all(value is None or isinstance(value, int | float | np.number) for value in values):
        return np.array(values, dtype=object)
    return np.array(values, dtype=np.float32 if stored_as == "float" else np.float64)


def _notes(header: Header, about: Any, request: Request) -> tuple[str, ...]:
    """Values are read as their codes, as in a CSV export. Three or more with labels may be categories."""
    chosen = request.spelled(header)
    labelled = [
        header.names[j]
        for j, name in enumerate(about.column_names)
        if j not in chosen
        and len(about.variable_value_labels.get(name, ())) > 2
        and about.readstat_variable_types[name] != "string"
    ]
    note = f"the labelled values of {listing(labelled)} are read as numbers; use --categorical for codes"
    return (note,) if labelled else ()
