"""Finding the table among a file's arrays: a matrix with its labels, records, or a vector for each column."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.header import TARGET, Header
from ppdm_mpi.data.limits import check_bytes, check_size
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers.containers import NAME_LISTS, Array
from ppdm_mpi.data.table import Table, batch_rows
from ppdm_mpi.errors import InputError

_FEATURES = {"x", "data", "features"}
_LABELS = {"y", "label", "labels", "target", "targets", "class"}


def read_arrays(
    file: str, container: AbstractContextManager[dict[str, Array]], options: ColumnOptions
) -> Iterator[Table]:
    with container as arrays:
        if not arrays:
            raise InputError("there is no array in this file; if it is an archive, unpack it", file=file)
        main = _main_array(file, arrays, options.table)
        if main is None:
            header, chosen, notes = _vectors(file, arrays, options)
        else:
            header, chosen, notes = _matrix(file, arrays, main)
        rows = arrays[chosen[0]].shape[0]
        check_size(rows, len(header.names), file)
        check_bytes(
            sum(math.prod(arrays[n].shape) * arrays[n].dtype.itemsize for n in chosen), "its arrays", file
        )
        yield Table(header, np.empty((0, len(header.names))), file=file)
        step = batch_rows(len(header.names))
        for at, parts in enumerate(zip(*(arrays[name].batches(step) for name in chosen), strict=True)):
            try:
                table = Table.from_columns(header, [column for part in parts for column in _columns(part)])
            except InputError as error:
                raise InputError(error.cause, file=file) from None
            yield replace(table, file=file, notes=notes, first_row=at * step)


def _columns(part: NDArray[Any]) -> list[NDArray[Any]]:
    if part.dtype.names:
        return [part[name].reshape(len(part)) for name in part.dtype.names]
    return list(part.reshape(len(part), -1).T)


def _is_vector(array: Array) -> bool:
    return not array.dtype.names and math.prod(array.shape[1:]) == 1


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def _main_array(file: str, arrays: Mapping[str, Array], wanted: str | None) -> str | None:
    """The name of the matrix or records, or None if there are only vectors."""
    if wanted is not None:
        if wanted.lstrip("/") not in arrays:
            raise InputError(f"--table: there is no array {quote(wanted)}, only {listing(arrays)}", file=file)
        return wanted.lstrip("/")
    tables = [name for name, array in arrays.items() if not _is_vector(array)]
    if len(tables) > 1:
        usual = [name for name in tables if name.lower() in _FEATURES]
        if len(usual) != 1:
            raise InputError(
                f"there are several tables, {listing(tables)}; choose one with --table", file=file
            )
        return usual[0]
    return tables[0] if tables else None


def _matrix(file: str, arrays: Mapping[str, Array], main: str) -> tuple[Header, list[str], tuple[str, ...]]:
    """The header, the arrays that make up its columns, and warnings."""
    shape, fields = arrays[main].shape, arrays[main].dtype.names
    width = len(fields) if fields else math.prod(shape[1:])
    check_size(shape[0], width, file)
    if not width:
        raise InputError(f"the array {quote(main)} has no columns", file=file)
    if fields:
        return Header.of(fields, file), [main], ()
    folder = main[: main.rfind("/") + 1]
    header = Header.numbered(width)
    lists = [folder + key for key in NAME_LISTS if folder + key in arrays]
    for name in lists:
        if arrays[name].shape == (width,):
            check_bytes(width * arrays[name].dtype.itemsize, "its column names", file)
            names = next(arrays[name].batches(width)).tolist()
            header = Header.of(
                (n.decode(errors="replace") if isinstance(n, bytes) else n for n in names), file
            )

    # X goes with y, X_train with y_train, and test with test_label.
    vectors = [name for name, array in arrays.items() if _is_vector(array) and name not in (main, *lists)]
    fitting = [name for name in vectors if arrays[name].shape[0] == shape[0]]
    named = [n for n in vectors if _words(n) & _LABELS and _words(n) - _LABELS == _words(main) - _FEATURES]
    alone = sum(not _is_vector(array) for array in arrays.values()) == 1
    labels = named or (fitting if alone else [])
    if len(labels) > 1:
        raise InputError(
            f"any of {listing(labels)} may hold the labels; call the right one y, and no other", file=file
        )
    if not labels:
        return header, [main], ()
    if labels[0] not in fitting:
        cause = (
            f"{quote(main)} has {shape[0]:,} rows, but {quote(labels[0])} has {arrays[labels[0]].shape[0]:,}"
        )
        raise InputError(cause, file=file)
    name = labels[0].rpartition("/")[2] if named else TARGET
    notes = () if named else (f"the array {quote(labels[0])} is taken to hold the labels",)
    return header.with_target(name), [main, labels[0]], notes


def _vectors(
    file: str, arrays: Mapping[str, Array], options: ColumnOptions
) -> tuple[Header, list[str], tuple[str, ...]]:
    if len({array.shape[0] for array in arrays.values()}) > 1:
        raise InputError(
            f"the arrays {listing(arrays)} differ in length, so they are not one table", file=file
        )
    # HDF5 keeps arrays in alphabetical order, so being last means nothing.
    chosen = sorted(arrays, key=lambda name: name.rpartition("/")[2].lower() in _LABELS - {"y"})
    header = Header.of((name.rpartition("/")[2] for name in chosen), file)
    clear = options.label is not None or header.names[-1].lower() in _LABELS
    note = f"each array is a column, and {quote(header.names[-1])} comes last; name any label with --label"
    return header, chosen, () if clear else (note,)
