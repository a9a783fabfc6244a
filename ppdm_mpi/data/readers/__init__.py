"""Reading a file of any supported format, which is known by its first bytes and not by its name."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import bytestream
from ppdm_mpi.data.readers.joining import concatenate
from ppdm_mpi.data.table import Header, Table
from ppdm_mpi.errors import InputError

#: Chooses, from a file's header, the positions of the columns that are also wanted as typed.
Keep = Callable[[Header], Iterable[int]]

_HDF5, _ZIP, _PARQUET, _NPY = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04", b"PAR1", b"\x93NUMPY"
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old Excel or an encrypted Office file",
    b"%PDF-": "a PDF",
    b"SQLite format 3": "a database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"version https://git-lfs": "a Git LFS pointer, not the data itself",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
}
_JSON = re.compile(rb'\s*(\[\s*[\[{]|\{\s*"[^"]*"\s*:)')
_ARFF = re.compile(rb"(\s*%[^\n]*\n)*\s*@relation\b", re.IGNORECASE)
_LIBSVM = re.compile(
    rb"(#[^\n]*\n|[^\s,;:]*[ \t]*\n){0,50}[^\s,;:\"]+[ \t]+(qid:\d+ +)?\d+:[-+.\deE]+(\s+\d+:|[ \t]*[\n#])"
)


def read_table(path: str | os.PathLike[str], options: ColumnOptions | None = None) -> Table:
    """The whole file."""
    blocks = os.path.getsize(path) / bytestream.BLOCK_BYTES if os.path.isfile(path) else 1
    return concatenate(read_batches(path, options or ColumnOptions()), blocks)


def read_batches(
    path: str | os.PathLike[str], options: ColumnOptions, keep: Keep = lambda header: ()
) -> Iterator[Table]:
    """The file's rows in order, a few megabytes at a time where its format allows. "-" is standard input."""
    file = os.fspath(path)
    rows = 0
    with bytestream.opened(file) as stream:
        head = stream.read(bytestream.HEAD_BYTES)
        for batch in _reader(file, head, bytestream.chunks(head, stream), options, keep):
            if len(batch):
                rows += len(batch)
                yield batch.without(options.missing)
    if not rows:
        raise InputError("the file has a header but no rows", file=file)


def _reader(
    file: str, head: bytes, chunks: Iterator[bytes], options: ColumnOptions, keep: Keep
) -> Iterator[Table]:
    if head.startswith((_HDF5, _ZIP, _PARQUET, _NPY)):
        return _binary_reader(file, head, options, keep)
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise InputError(f"this is {what}; export the table as CSV", file=file)
    blocks = bytestream.text_blocks(file, head, chunks, options)
    first = next(blocks, None)
    if first is None:
        raise InputError("the file is empty", file=file)
    blocks = chain([first], blocks)
    if _JSON.match(first.data):
        raise InputError("this is JSON; export the table as CSV", file=file)
    if _ARFF.match(first.data):
        from ppdm_mpi.data.readers.arff import read_arff

        return read_arff(file, blocks, keep)
    if options.delimiter is None and _LIBSVM.match(first.data):
        from ppdm_mpi.data.readers.libsvm import read_libsvm

        return read_libsvm(file, blocks)
    from ppdm_mpi.data.readers.delimited import read_delimited
    from ppdm_mpi.data.readers.sniffing import sniff

    return read_delimited(file, blocks, sniff(file, first, options), keep)


def _binary_reader(file: str, head: bytes, options: ColumnOptions, keep: Keep) -> Iterator[Table]:
    if not bytestream.is_plain_file(file, head):
        raise InputError("this format cannot be read compressed or from a pipe; give a plain file", file=file)
    if head.startswith(_PARQUET):
        from ppdm_mpi.data.readers.parquet import read_parquet

        return read_parquet(file, keep)
    if head.startswith(_ZIP) and _is_workbook(file):
        from ppdm_mpi.data.readers.workbook import read_workbook

        return read_workbook(file, options, keep)
    from ppdm_mpi.data.readers.arrays import read_arrays
    from ppdm_mpi.data.readers.containers import hdf5_arrays, numpy_arrays

    arrays = hdf5_arrays(file) if head.startswith(_HDF5) else numpy_arrays(file, head.startswith(_ZIP))
    return read_arrays(file, arrays, options)


def _is_workbook(file: str) -> bool:
    import zipfile

    with bytestream.reading(file, "zip file", Exception), zipfile.ZipFile(file) as archive:
        return any(name.startswith("xl/") for name in archive.namelist())
